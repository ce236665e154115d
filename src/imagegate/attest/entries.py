"""The tags and manifests under which records lie in a registry. No I/O.

A record is a referrer of its image, which is where cosign looks. It also has a tag of its own that is never
written again: registries have no compare-and-swap, so a shared index can lose one of two writers.

Some registries delete referrers with their subject. So bad news and history also have *kept copies*, which
name no subject: one for each key that they concern, such as a withdrawn digest or the hash of rejected inputs.
"""

import re
from dataclasses import dataclass
from datetime import datetime

import msgspec

from imagegate.attest import attestation, bundle
from imagegate.errors import BadInput
from imagegate.registry.manifests import OCI_MANIFEST, Descriptor, Manifest, ManifestContent

TAG_PREFIX = "_gate."
MOVES = ("promotion", "rollback")
DECISIONS = ("rejection", "waiver", "dismissal")
# The note of evidence that says a stage failed.
FAILED = "failed"
EMPTY = b"{}"
EMPTY_BLOB = Descriptor.of("application/vnd.oci.empty.v1+json", EMPTY)

_TAG = re.compile(r"_gate\.([a-z]+)\.([0-9a-f]{12})\.([0-9a-f]{16})(?:\.(.+))?")
_KEPT = "kept"
_PREDICATE_ANNOTATION = "dev.sigstore.bundle.predicateType"
_LOCATION_ANNOTATION = "dev.imagegate.record"
_KINDS = {predicate: kind for kind, predicate in attestation.PREDICATE_TYPES.items()}


def mark_of(digest: str) -> str:
    """Returns the start of a record's own digest, which tells it from the others."""
    return digest.removeprefix("sha256:")[:16]


class Location(msgspec.Struct, frozen=True, array_like=True):
    """All that a record's manifest says, so that its bundle can be read without a counted pull."""

    subject: Descriptor
    bundle: Descriptor
    # When it was written, for choosing the newest without reading all. Nothing is judged by it.
    at: datetime | None = None

    @classmethod
    def of(cls, manifest: Manifest) -> "Location":
        """Returns the location that a record's manifest, or a kept copy, holds. Raises ValueError if none does."""
        if text := (manifest.content.annotations or {}).get(_LOCATION_ANNOTATION):
            try:
                return msgspec.json.decode(text, type=cls)
            except BadInput as error:
                raise ValueError(error.problem) from error
        if len(manifest.layers) != 1 or manifest.content.subject is None:
            raise ValueError("it does not hold one bundle about one image")
        return cls(manifest.content.subject, manifest.layers[0])

    def manifest(self, kind: str) -> Manifest:
        """Returns the record's manifest. Its digest proves that a location is that of a given record."""
        annotations = {
            "dev.sigstore.bundle.content": "dsse-envelope",
            _PREDICATE_ANNOTATION: attestation.PREDICATE_TYPES[kind],
        }
        return artifact(bundle.MEDIA_TYPE, self.bundle, annotations, self.subject)

    def kept_copy(self) -> Manifest:
        """Returns a manifest that holds the same bundle, and is no referrer."""
        text = msgspec.json.encode(Location(self.subject, self.bundle)).decode()
        return artifact("application/vnd.imagegate.kept.v1", self.bundle, {_LOCATION_ANNOTATION: text})


@dataclass(frozen=True)
class RecordEntry:
    """A stored record, not yet read. Its fields only say where to look: the signed content decides."""

    kind: str
    # What it is filed under: the start of its image's digest or, for a kept copy, of any key that it concerns.
    key: str
    mark: str
    # What lets a record be found without reading all of its kind.
    note: str = ""
    is_copy: bool = False
    # For a referrer that has no tag.
    digest: str | None = None

    @classmethod
    def parse(cls, tag: str) -> "RecordEntry | None":
        """Returns the entry that this tag stands for, or None if it is no record's."""
        if not (found := _TAG.fullmatch(tag)):
            return None
        is_copy = found[1] == _KEPT
        kind, _, note = (found[4] or "").partition(".") if is_copy else (found[1], "", found[4] or "")
        return cls(kind, found[2], found[3], note, is_copy) if kind in attestation.PREDICATE_TYPES else None

    @classmethod
    def of_referrer(cls, key: str, referrer: Descriptor) -> "RecordEntry":
        """Returns the entry of a referrer. Another tool's is of the kind "other"."""
        kind = _KINDS.get(referrer.annotation(_PREDICATE_ANNOTATION), "other")
        return cls(kind, key, mark_of(referrer.digest), digest=referrer.digest)

    @property
    def name(self) -> str:
        """Its tag or, for a referrer that has none, its digest."""
        parts = (_KEPT, self.key, self.mark, self.kind) if self.is_copy else (self.kind, self.key, self.mark)
        return self.digest or TAG_PREFIX + ".".join(filter(None, [*parts, self.note]))

    @property
    def outlives_its_image(self) -> bool:
        """Whether it is bad news or history."""
        return self.kind in (*MOVES, *DECISIONS) or self.note == FAILED


def artifact(
    kind: str, layer: Descriptor, annotations: dict[str, str], subject: Descriptor | None = None
) -> Manifest:
    """Returns the manifest of an OCI artifact of one layer."""
    content = ManifestContent(
        schema_version=2,
        media_type=OCI_MANIFEST,
        artifact_type=kind,
        config=EMPTY_BLOB,
        layers=(layer,),
        subject=subject,
        annotations=annotations,
    )
    return Manifest.of(content)
