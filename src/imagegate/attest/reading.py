"""Reading records and channels from stores, with few requests however long the history is."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from imagegate.attest.entries import RecordEntry
from imagegate.attest.keys import Keyring
from imagegate.attest.records import (
    Attestation,
    Attestations,
    Build,
    ChannelMove,
    DamagedRecord,
    Dismissal,
    Predicate,
    Rejection,
    Waiver,
    short,
)
from imagegate.attest.store import AttestationStore
from imagegate.attest.tag_index import RECENT
from imagegate.hashing import sha256
from imagegate.registry.client import in_parallel
from imagegate.verify.evidence import Evidence

T = TypeVar("T")

ABOUT_AN_IMAGE = ("evidence", "build", "rejection", "waiver", "dismissal")


@dataclass(frozen=True)
class Found:
    """Records as they were read: each an attestation, a damaged record, or None for one that was deleted."""

    records: Sequence[Attestation[Predicate] | DamagedRecord | None]

    def of(self, kind: type[T]) -> tuple[Attestation[T], ...]:
        """Returns the attestations whose predicate is of this type."""
        return tuple(r for r in self.records if isinstance(r, Attestation) and isinstance(r.value, kind))  # type: ignore[misc]

    @property
    def damaged(self) -> tuple[DamagedRecord, ...]:
        """The records that cannot be read."""
        return tuple(record for record in self.records if isinstance(record, DamagedRecord))

    def by_kind(self) -> Attestations:
        """Returns the records that are about an image, sorted by their kind."""
        return Attestations(
            self.of(Evidence),
            self.of(Build),
            self.of(Rejection),
            self.of(Waiver),
            self.of(Dismissal),
            self.damaged,
        )


def read_entries(
    store: AttestationStore, entries: Iterable[RecordEntry], keyring: Keyring, subject: str | None = None
) -> Found:
    """Reads these entries side by side. `subject` is the digest that they must speak of, if it is known."""
    return Found(in_parallel(lambda entry: store.read(entry, keyring, subject), entries))


def read_records(
    stores: Iterable[AttestationStore], digest: str, keyring: Keyring, kinds: Collection[str] = ABOUT_AN_IMAGE
) -> Attestations:
    """Returns what all these stores hold about one image. A record that was copied is read once."""
    seen: set[str] = set()
    found: list[Attestation[Predicate] | DamagedRecord | None] = []
    for store in dict.fromkeys(stores):
        entries = [entry for entry in store.about(digest) if entry.kind in kinds and entry.mark not in seen]
        seen.update(entry.mark for entry in entries)
        found += read_entries(store, entries, keyring, digest).records
    return Found(found).by_kind()


def rejections_of_inputs(store: AttestationStore, inputs: str, keyring: Keyring) -> Attestations:
    """Returns the rejections of images that were built from these inputs."""
    entries = [entry for entry in store.filed_under(inputs) if entry.kind == "rejection"] if inputs else []
    return read_entries(store, entries, keyring).by_kind()


def promotions_of(
    stores: Iterable[AttestationStore], digest: str, keyring: Keyring
) -> tuple[ChannelMove, ...]:
    """Returns the trusted promotions of this digest, into whatever channel."""
    found = (
        read_entries(store, [e for e in store.filed_under(digest) if e.kind == "promotion"], keyring, digest)
        for store in dict.fromkeys(stores)
    )
    return tuple(move.value for each in found for move in each.of(ChannelMove) if move.trusted)


def build_note(tag: str, image: str, inputs: str = "", base: str = "") -> str:
    """Returns the end of a build record's tag: marks of the version tag, the base, the inputs and the image."""
    return ".".join(filter(None, [_tag_mark(tag), base and _base_mark(base), short(inputs), short(image)]))


def _base_mark(digest: str) -> str:
    return f"b-{short(digest)}"


def _tag_mark(tag: str) -> str:
    return sha256(tag.encode())[:12]


def builds_tagged(store: AttestationStore, tag: str, keyring: Keyring) -> list[Build]:
    """Returns the trusted pushes under this version tag, oldest first."""
    entries = [entry for entry in store.tagged(["build"]) if entry.note.startswith(_tag_mark(tag))]
    return [build for build in _trusted_builds(store, entries, keyring) if build.tag == tag]


def builds_of_image(store: AttestationStore, image: str, keyring: Keyring) -> list[Build]:
    """Returns the trusted pushes of the image whose ID starts so, oldest first."""
    entries = [entry for entry in store.tagged(["build"]) if entry.note.endswith(short(image))]
    return [build for build in _trusted_builds(store, entries, keyring) if build.image.startswith(image)]


def builds_on(store: AttestationStore, base: str, keyring: Keyring) -> Iterator[Build]:
    """Yields trusted pushes that are filed as on the base with this digest, the most recent first."""
    entries = dict.fromkeys([*reversed(list(store.index(RECENT))), *store.tagged(["build"])])
    for entry in (e for e in entries if e.kind == "build" and f".{_base_mark(base)}." in e.note):
        yield from _trusted_builds(store, [entry], keyring)


def digests_built_from(store: AttestationStore, inputs: str) -> list[str]:
    """Returns the digests whose build records are filed as of inputs whose hash starts so. Nothing vouches for it."""
    entries = [entry for entry in store.tagged(["build"]) if f".{short(inputs)}." in entry.note]
    return [
        digest
        for key in dict.fromkeys(e.key for e in entries)
        for digest in store.subjects_starting(f"sha256:{key}")
    ]


def _trusted_builds(store: AttestationStore, entries: Iterable[RecordEntry], keyring: Keyring) -> list[Build]:
    # A build record is in its image's index, which says where its bundle lies.
    entries = list(entries)
    in_parallel(store.index, {entry.key for entry in entries if entry not in store.index(RECENT)})
    builds = (build.value for build in read_entries(store, entries, keyring).of(Build) if build.trusted)
    return sorted(builds, key=lambda build: build.at)
