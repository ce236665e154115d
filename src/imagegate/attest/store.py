"""Where records lie in a registry.

Each is a referrer of its image, which is where cosign looks. Each also has a tag of its own that is never
written again: registries have no compare-and-swap, so a shared index can lose one of two writers, and a
lost failure or ban would let an image through. The tags also keep records from garbage collection.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from imagegate import console
from imagegate.attest import attestation, bundle
from imagegate.attest.keys import Keyring, Signer
from imagegate.attest.records import Attestation, DamagedRecord, Predicate, short
from imagegate.errors import Unavailable
from imagegate.reference import Reference
from imagegate.registry import copying
from imagegate.registry.client import Client, in_parallel
from imagegate.registry.manifests import OCI_MANIFEST, Corrupt, Descriptor, Manifest, ManifestContent

TAG_PREFIX = "_gate."
MOVES = ("promotion", "rollback")

_RECORD_TAG = re.compile(r"_gate\.([a-z]+)\.([0-9a-f]{12})\.([0-9a-f]{16})(?:\.(.+))?")
_EMPTY = b"{}"
_EMPTY_CONFIG = Descriptor.of("application/vnd.oci.empty.v1+json", _EMPTY)
_PREDICATE_ANNOTATION = "dev.sigstore.bundle.predicateType"
_KINDS = {predicate: kind for kind, predicate in attestation.PREDICATE_TYPES.items()}
_INDEX_ROUNDS = 20


def _mark(digest: str) -> str:
    return digest.removeprefix("sha256:")[:16]


@dataclass(frozen=True)
class RecordEntry:
    """A stored record, not yet read. Its fields only say where to look: the signed content decides."""

    kind: str
    # The start of the image's digest, and of the record's own.
    subject: str
    mark: str
    # What lets a record be found without reading all of its kind.
    note: str
    # Its tag or, for a referrer that has none, its digest.
    name: str

    @property
    def tag(self) -> str | None:
        """The record's own tag, or None for a referrer that has none."""
        return None if ":" in self.name else self.name


@dataclass(frozen=True)
class UnsignedRecord:
    """A predicate that is to be signed and stored.

    `note` ends its tag, so that it can be found without reading it.
    """

    kind: str
    predicate: object
    note: str = ""


class AttestationStore:
    """One variant's repository in one registry. Listings are kept until `refresh`."""

    def __init__(self, repository: Reference, variant: str) -> None:
        self.repository = repository
        self.variant = variant
        self.client = Client(repository)
        self._referrers: dict[str, list[Descriptor]] = {}
        self._has_referrers_api: bool | None = None
        self._fetched: dict[str, tuple[Manifest, bytes]] = {}

    @cached_property
    def tags(self) -> list[str]:
        """Every tag of the repository."""
        return self.client.tags()

    def refresh(self) -> None:
        """Forgets the listings, so that the next read asks the registry again."""
        self.__dict__.pop("tags", None)
        self._referrers.clear()

    def tagged(self, kinds: Collection[str]) -> list[RecordEntry]:
        """Returns the entries of these kinds, of whatever image."""
        found = filter(None, map(_RECORD_TAG.fullmatch, self.tags))
        return [RecordEntry(tag[1], tag[2], tag[3], tag[4] or "", tag[0]) for tag in found if tag[1] in kinds]

    def subjects_starting(self, start: str) -> list[str]:
        """Returns the digests that begin so, of the images that have a record."""
        entries = [
            entry for entry in self.tagged(attestation.PREDICATE_TYPES) if entry.subject == short(start)
        ]
        subjects = (m.content.subject for m in in_parallel(self._manifest, entries) if m)
        return sorted({s.digest for s in subjects if s and s.digest.startswith(start)})

    def about(self, digest: str) -> list[RecordEntry]:
        """Returns the entries about one image, with the referrers that have no tag.

        Other tools' are of the kind "other".
        """
        subject = short(digest)
        entries = {e.mark: e for e in self.tagged(attestation.PREDICATE_TYPES) if e.subject == subject}
        for referrer in self._referrers_of(digest):
            kind, mark = (
                _KINDS.get(referrer.annotation(_PREDICATE_ANNOTATION), "other"),
                _mark(referrer.digest),
            )
            entries.setdefault(mark, RecordEntry(kind, subject, mark, "", referrer.digest))
        return list(entries.values())

    def read(
        self, entry: RecordEntry, keyring: Keyring, subject: str | None = None
    ) -> Attestation[Predicate] | DamagedRecord | None:
        """Returns the record, or None if it was deleted. With no `subject`, it is the one that the manifest names."""
        try:
            if entry.name not in self._fetched:
                if (manifest := self.client.manifest(entry.name)) is None:
                    return None
                if len(manifest.layers) != 1:
                    raise ValueError("it does not hold one bundle")
                self._fetched[entry.name] = manifest, self.client.document(manifest.layers[0])
            manifest, data = self._fetched[entry.name]
            named = manifest.content.subject.digest if manifest.content.subject else ""
            return attestation.read(
                data,
                entry.kind,
                keyring,
                variant=self.variant,
                subject=subject or named,
                record=manifest.digest,
            )
        except (ValueError, Corrupt) as error:
            where = f"{self.repository}{':' if entry.tag else '@'}{entry.name}"
            return DamagedRecord(entry.kind, where, str(error).splitlines()[0][:300])

    def write(self, subject: Manifest, drafts: Sequence[UnsignedRecord], signer: Signer) -> None:
        """Signs and stores these records. With none, it still finishes what an interrupted command left undone."""
        if drafts and not self.client.has_blob(_EMPTY_CONFIG.digest):
            self.client.put_blob(_EMPTY_CONFIG.digest, _EMPTY)
        in_parallel(lambda draft: self._write(subject, draft, signer), drafts)
        if drafts:
            self.refresh()
        self.complete_index(subject.digest)

    def _write(self, subject: Manifest, draft: UnsignedRecord, signer: Signer) -> None:
        predicate_type = attestation.PREDICATE_TYPES[draft.kind]
        data = bundle.seal(str(self.repository), subject.digest, predicate_type, draft.predicate, signer)
        layer = Descriptor.of(bundle.MEDIA_TYPE, data)
        manifest = Manifest.of(
            ManifestContent(
                schema_version=2,
                media_type=OCI_MANIFEST,
                artifact_type=bundle.MEDIA_TYPE,
                config=_EMPTY_CONFIG,
                layers=(layer,),
                subject=subject.descriptor,
                annotations={
                    "dev.sigstore.bundle.content": "dsse-envelope",
                    _PREDICATE_ANNOTATION: predicate_type,
                },
            )
        )
        parts = (draft.kind, short(subject.digest), _mark(manifest.digest), draft.note)
        tag = TAG_PREFIX + ".".join(filter(None, parts))
        self.client.put_blob(layer.digest, data)
        self.client.put_manifest(manifest, tag)
        self._fetched[tag] = manifest, data

    def receive(self, source: "AttestationStore", subject: Manifest) -> None:
        """Copies an image and what is attached to it from `source`, but for the moves of that store's own channels."""
        here = {entry.mark for entry in self.about(subject.digest)}
        lacking = [e for e in source.about(subject.digest) if e.mark not in here and e.kind not in MOVES]
        with console.step(f"Copying to {self.repository}") as step:
            copying.copy(source.client, self.client, subject, progress=step.progress)

        def carry(entry: RecordEntry) -> Descriptor | None:
            """What the index must be told of, since no tag will lead to it."""
            if (manifest := source._manifest(entry)) is None:
                return None
            copying.copy(source.client, self.client, manifest, entry.tag)
            return None if entry.tag else manifest.as_referrer

        # The first brings the config that all records share, and two uploads of one blob can collide.
        untagged = [*map(carry, lacking[:1]), *in_parallel(carry, lacking[1:])]
        self.refresh()
        self.complete_index(subject.digest, list(filter(None, untagged)))
        # A listing may lag behind a write, so what it lacks is asked for by name.
        listed = {entry.mark for entry in self.about(subject.digest)}
        for entry in (entry for entry in lacking if entry.mark not in listed):
            if self.client.manifest(entry.name) is None and source._manifest(entry):
                raise Corrupt(f"{self.repository} did not keep the {entry.kind} record {entry.name}")

    def complete_index(self, digest: str, untagged: Sequence[Descriptor] = ()) -> None:
        """Brings the index up to date that stands in for the referrers API, where the registry lacks that.

        Whoever writes it last looks once more, and finds by their tags the records that a race dropped.
        """
        for _ in range(_INDEX_ROUNDS):
            listed = self._referrers_of(digest)
            if self._has_referrers_api:
                return
            marks = {_mark(referrer.digest) for referrer in listed}
            manifests = in_parallel(self._manifest, [e for e in self.about(digest) if e.mark not in marks])
            found = [*untagged, *(manifest.as_referrer for manifest in manifests if manifest)]
            if not (lacking := [referrer for referrer in found if _mark(referrer.digest) not in marks]):
                return
            # A registry refuses an index that names a manifest which has been deleted.
            tagged = {entry.mark for entry in self.about(digest) if entry.tag}
            kept = [r for r in listed if _mark(r.digest) in tagged or self.client.manifest(r.digest)]
            self.client.put_manifest(Manifest.index_of([*kept, *lacking]), _index_tag(digest))
            self.refresh()
        raise Unavailable(
            f"{self.repository}:{_index_tag(digest)} does not keep what is written to it",
            remedy="Let that tag be overwritten, and run the command again.",
        )

    def _manifest(self, entry: RecordEntry) -> Manifest | None:
        known = self._fetched.get(entry.name)
        return known[0] if known else self.client.manifest(entry.name)

    def _referrers_of(self, digest: str) -> list[Descriptor]:
        if digest not in self._referrers:
            listed = None if self._has_referrers_api is False else self.client.referrers(digest)
            self._has_referrers_api = listed is not None
            # A registry that has gained the API may still have the index of before.
            index = self.client.manifest(_index_tag(digest)) if _index_tag(digest) in self.tags else None
            self._referrers[digest] = [*(listed or ()), *(index.children if index else ())]
        return self._referrers[digest]


def _index_tag(digest: str) -> str:
    return digest.replace(":", "-")
