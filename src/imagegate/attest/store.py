"""Finding, reading and writing the records of one variant in one registry. `entries` says how they lie."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from imagegate import console
from imagegate.attest import attestation, bundle, tag_index
from imagegate.attest.entries import EMPTY, EMPTY_BLOB, FAILED, MOVES, Location, RecordEntry, mark_of
from imagegate.attest.keys import Keyring, Signer
from imagegate.attest.records import Attestation, DamagedRecord, Predicate, now, short
from imagegate.attest.referrers import Referrers
from imagegate.attest.tag_index import RECENT, Lines
from imagegate.reference import Reference
from imagegate.registry import copying
from imagegate.registry.client import Client, in_parallel
from imagegate.registry.manifests import Corrupt, Descriptor, Manifest
from imagegate.verify.evidence import Evidence


@dataclass(frozen=True)
class UnsignedRecord:
    """A predicate that is to be signed and stored."""

    kind: str
    predicate: object
    # Ends its tag, so that it can be found without reading it.
    note: str = ""
    # What it concerns beside its image, as digests or hashes. It is filed under each.
    keys: tuple[str, ...] = ()


class AttestationStore:
    """One variant's repository in one registry. Lists are kept until `refresh`."""

    def __init__(self, repository: Reference, variant: str, client: Client | None = None) -> None:
        self.repository = repository
        self.variant = variant
        self.client = client or Client(repository)
        self.referrers = Referrers(self.client)
        self._indexes: dict[str, Lines] = {}
        # By mark, from whichever index or manifest told of each.
        self._locations: dict[str, Location] = {}
        self._written: set[RecordEntry] = set()
        self._seen: set[RecordEntry] = set()
        self._has_empty_blob = False

    @cached_property
    def tags(self) -> list[str]:
        """Every tag that the registry lists, which may be minutes behind."""
        return self.client.tags()

    @cached_property
    def _listed(self) -> dict[RecordEntry, None]:
        return dict.fromkeys(filter(None, map(RecordEntry.parse, self.tags)))

    def refresh(self) -> None:
        """Forgets the lists, so that the next read asks the registry again."""
        for name in ("tags", "_listed"):
            self.__dict__.pop(name, None)
        self._indexes.clear()
        self.referrers.refresh()

    def index(self, key: str) -> Lines:
        """Returns the lines of a key's index."""
        if key not in self._indexes:
            self._remember(key, tag_index.read_index(self.client, key))
        return self._indexes[key]

    def every_entry(self) -> list[RecordEntry]:
        """Returns the listed and the recent entries, with each kept copy as an entry of its own."""
        return list(dict.fromkeys([*self._listed, *self.index(RECENT)]))

    def tagged(self, kinds: Collection[str]) -> list[RecordEntry]:
        """Returns one entry for each record of these kinds, of whatever image."""
        return _distinct(entry for entry in self.every_entry() if entry.kind in kinds)

    def filed_under(self, key: str, with_copies: bool = False) -> list[RecordEntry]:
        """Returns one entry for each record that concerns this digest or hash, however stale the lists are."""
        found = dict.fromkeys(e for e in (*self._listed, *self.index(short(key))) if e.key == short(key))
        return list(found) if with_copies else _distinct(found)

    def about(self, digest: str) -> list[RecordEntry]:
        """Returns the entries that concern one image, with its referrers that have no tag."""
        untagged = (RecordEntry.of_referrer(short(digest), each) for each in self.referrers.of(digest))
        entries = {entry.mark: entry for entry in self.filed_under(digest)}
        return [*entries.values(), *_distinct(entry for entry in untagged if entry.mark not in entries)]

    def subjects_starting(self, start: str) -> list[str]:
        """Returns the digests that begin so, of the images that have a record."""
        locations = in_parallel(self.locate, self.filed_under(start))
        return sorted({at.subject.digest for at in locations if at and at.subject.digest.startswith(start)})

    def locate(self, entry: RecordEntry, afresh: bool = False) -> Location | None:
        """Returns where the record's bundle lies, or None if it was deleted. Raises ValueError if it is no record."""
        known = self._locations.get(entry.mark)
        # An index may still name a record that has been deleted, so the registry must vouch for its tag.
        if (
            known
            and not afresh
            and (entry in self._listed or entry in self._written or self.client.resolve(entry.name))
        ):
            return known
        indexed = (other for lines in list(self._indexes.values()) for other in lines)
        copies = (other for other in (*self._listed, *indexed) if other.mark == entry.mark and other != entry)
        for each in (entry, *dict.fromkeys(copies)):
            if manifest := self.client.fetch_manifest(each.name):
                return Location.of(manifest)
        return None

    def read(
        self, entry: RecordEntry, keyring: Keyring, subject: str | None = None
    ) -> Attestation[Predicate] | DamagedRecord | None:
        """Returns the record, or None if it was deleted. With no `subject`, it is the one that the manifest names."""
        try:
            location = self.locate(entry)
            try:
                data = self.client.document(location.bundle) if location else None
            except Corrupt:
                if self.locate(entry, afresh=True):
                    raise
                return None
            if location is None or data is None:
                return None
            record = entry.digest or location.manifest(entry.kind).digest
            if mark_of(record) == entry.mark:
                self._locations.setdefault(entry.mark, location)
                self._seen.add(entry)
            about = subject or location.subject.digest
            return attestation.read(
                data, entry.kind, keyring, variant=self.variant, subject=about, record=record
            )
        except (ValueError, Corrupt) as error:
            where = f"{self.repository}{'@' if entry.digest else ':'}{entry.name}"
            return DamagedRecord(entry.kind, where, str(error).splitlines()[0][:300])

    def write(self, subject: Manifest, drafts: Sequence[UnsignedRecord], signer: Signer) -> None:
        """Signs and stores these records. With none, it still finishes what an interrupted command left undone."""
        if drafts:
            self._need_empty_blob()

        def store(draft: UnsignedRecord) -> Lines:
            predicate_type = attestation.PREDICATE_TYPES[draft.kind]
            data = bundle.seal(str(self.repository), subject.digest, predicate_type, draft.predicate, signer)
            location = Location(subject.descriptor, Descriptor.of(bundle.MEDIA_TYPE, data), now())
            self.client.put_document(data)
            has_failed = isinstance(draft.predicate, Evidence) and draft.predicate.result == "failed"
            return self.put(draft.kind, FAILED if has_failed else draft.note, location, draft.keys)

        self.file(subject.digest, {e: at for lines in in_parallel(store, drafts) for e, at in lines.items()})

    def put(self, kind: str, note: str, location: Location, keys: Collection[str] = ()) -> Lines:
        """Stores the manifests of a record whose bundle is there, and returns their lines for `file`."""
        manifest = location.manifest(kind)
        entry = RecordEntry(kind, short(location.subject.digest), mark_of(manifest.digest), note)
        self.client.put_manifest(manifest, entry.name)
        self._written.add(entry)
        self._locations[entry.mark] = location
        return {entry: location, **(self.keep(entry, location, keys) if entry.outlives_its_image else {})}

    def keep(self, entry: RecordEntry, location: Location, keys: Collection[str] = ()) -> Lines:
        """Stores the record's kept copies, and returns their lines for `file`."""
        # The one under its own image comes last, so that it vouches for the others.
        others = sorted({*map(short, keys)} - {entry.key})
        copies = [replace(entry, key=key, is_copy=True, digest=None) for key in (*others, entry.key)]
        for copy in copies:
            self.client.put_manifest(location.kept_copy(), copy.name)
        self._written.update(copies)
        return dict.fromkeys(copies, location)

    def file(self, digest: str, new: Lines, untagged: Sequence[Descriptor] = ()) -> None:
        """Enters these lines into the indexes, and the image's records into its list of referrers."""
        if new:
            self.refresh()
        for key in dict.fromkeys([short(digest), *(entry.key for entry in new)]):
            # With what only the registry's list has: records of the first release, and lines that a race lost.
            listed = dict.fromkeys(entry for entry in self._listed if entry.key == key)
            self._extend(key, listed, {entry: at for entry, at in new.items() if entry.key == key})
        self._extend(RECENT, {}, {entry: at for entry, at in new.items() if tag_index.is_recent_kind(entry)})

        def lacking(marks: Collection[str]) -> list[Descriptor]:
            entries = [e for e in self.filed_under(digest) if e.mark not in marks and not e.is_copy]
            found = [manifest.as_referrer for manifest in in_parallel(self.manifest_of, entries) if manifest]
            return [*(referrer for referrer in untagged if mark_of(referrer.digest) not in marks), *found]

        self.referrers.complete(digest, lacking)

    def manifest_of(self, entry: RecordEntry) -> Manifest | None:
        """Returns the manifest under the entry's own name, or None if it was deleted."""
        if entry in self._written and not entry.is_copy:
            return self._locations[entry.mark].manifest(entry.kind)
        return self.client.manifest(entry.name)

    def receive(self, source: "AttestationStore", subject: Manifest) -> None:
        """Copies an image and what is attached to it from `source`, but for the moves of that store's channels."""
        here = {entry.mark for entry in self.about(subject.digest)}
        lacking = [e for e in source.about(subject.digest) if e.mark not in here and e.kind not in MOVES]
        with console.step(f"Copying to {self.repository}") as step:
            copying.copy(source.client, self.client, subject, progress=step.progress)
        new: dict[RecordEntry, Location | None] = {}
        untagged: list[Descriptor] = []

        def carry(entry: RecordEntry) -> None:
            if (manifest := source.manifest_of(entry)) is None:
                return
            copying.copy(source.client, self.client, manifest, None if entry.digest else entry.name)
            if self.client.resolve(entry.name) is None:
                raise Corrupt(f"{self.repository} did not keep the {entry.kind} record {entry.name}")
            if entry.digest:
                untagged.append(manifest.as_referrer)
                return
            new[entry] = location = source._locations.get(entry.mark)
            if entry.outlives_its_image and (location := location or source.locate(entry)):
                new.update(
                    self.keep(
                        entry, location, [entry.note] if entry.kind == "rejection" and entry.note else []
                    )
                )

        # The first brings the config that all records share, and two uploads of one blob can collide.
        for entries in (lacking[:1], lacking[1:]):
            in_parallel(carry, entries)
        self.file(subject.digest, new, untagged)

    def restore(self, subject: Manifest, tags: Iterable[str]) -> None:
        """Puts back an image that `prune` has just deleted, with these tags and the records that were read of it."""
        for tag in (None, *tags):
            self.client.put_manifest(subject, tag)
        new: dict[RecordEntry, Location | None] = {}
        for entry in (
            entry for entry in self._seen if entry.key == short(subject.digest) and not entry.is_copy
        ):
            location = self._locations[entry.mark]
            self.client.put_manifest(location.manifest(entry.kind), None if entry.digest else entry.name)
            new |= {} if entry.digest else {entry: location}
        self.file(subject.digest, new)

    def _extend(self, key: str, listed: Lines, new: Lines) -> None:
        if new or any(entry not in self.index(key) for entry in listed):
            self._need_empty_blob()
            self._remember(
                key, tag_index.update_index(self.client, key, lambda lines: {**listed, **lines, **new})
            )

    def _remember(self, key: str, lines: Lines) -> None:
        self._indexes[key] = lines
        # Anyone who may write can change an index. A location counts only if it gives the record's own digest.
        for entry, location in lines.items():
            is_new = location is not None and entry.mark not in self._locations
            if location and is_new and mark_of(location.manifest(entry.kind).digest) == entry.mark:
                self._locations[entry.mark] = location

    def _need_empty_blob(self) -> None:
        if not self._has_empty_blob and not self.client.has_blob(EMPTY_BLOB.digest):
            self.client.put_document(EMPTY)
        self._has_empty_blob = True


def _distinct(entries: Iterable[RecordEntry]) -> list[RecordEntry]:
    """One entry for each record, which is not a kept copy where the record itself is there."""
    found: dict[tuple[str, str], RecordEntry] = {}
    for entry in sorted(entries, key=lambda entry: entry.is_copy):
        found.setdefault((entry.kind, entry.mark), entry)
    return list(found.values())
