"""Reading records and channels from stores, with few requests however long the history is."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from imagegate.hashing import sha256
from imagegate.registry.client import in_parallel
from imagegate.release.channel_log import ChannelLog
from imagegate.release.keys import Keyring
from imagegate.release.records import (
    Build,
    Damaged,
    Dismissal,
    Move,
    Record,
    Records,
    Rejection,
    Signed,
    Waiver,
    short,
)
from imagegate.release.store import MOVES, Entry, Store
from imagegate.verify.evidence import Evidence

T = TypeVar("T")

ABOUT_AN_IMAGE = ("evidence", "build", "rejection", "waiver", "dismissal")


@dataclass(frozen=True)
class _Found:
    records: Sequence[Signed[Record] | Damaged | None]

    def of(self, kind: type[T]) -> tuple[Signed[T], ...]:
        return tuple(r for r in self.records if isinstance(r, Signed) and isinstance(r.value, kind))  # type: ignore[misc]

    @property
    def damaged(self) -> tuple[Damaged, ...]:
        return tuple(record for record in self.records if isinstance(record, Damaged))

    def sorted_by_kind(self) -> Records:
        return Records(
            self.of(Evidence),
            self.of(Build),
            self.of(Rejection),
            self.of(Waiver),
            self.of(Dismissal),
            self.damaged,
        )


def _read(store: Store, entries: Iterable[Entry], keyring: Keyring, subject: str | None = None) -> _Found:
    return _Found(in_parallel(lambda entry: store.read(entry, keyring, subject), entries))


def read_records(
    stores: Iterable[Store], digest: str, keyring: Keyring, kinds: Collection[str] = ABOUT_AN_IMAGE
) -> Records:
    """What all these stores hold about one image. A record that was copied is read once."""
    seen: set[str] = set()
    found: list[Signed[Record] | Damaged | None] = []
    for store in dict.fromkeys(stores):
        entries = [entry for entry in store.about(digest) if entry.kind in kinds and entry.mark not in seen]
        seen.update(entry.mark for entry in entries)
        found += _read(store, entries, keyring, digest).records
    return _Found(found).sorted_by_kind()


def read_decisions(store: Store, keyring: Keyring) -> Records:
    """Every rejection, waiver and dismissal, of whatever image."""
    return _read(store, store.tagged(("rejection", "waiver", "dismissal")), keyring).sorted_by_kind()


def rejections_of_inputs(store: Store, inputs: str, keyring: Keyring) -> Records:
    """Returns the rejections of images that were built from these inputs. Their tags end in the hash's start."""
    entries = [entry for entry in store.tagged(["rejection"]) if entry.note == short(inputs)]
    return _read(store, entries, keyring).sorted_by_kind()


def promotions_of(stores: Iterable[Store], digest: str, keyring: Keyring) -> tuple[Move, ...]:
    """Returns the trusted promotions of this digest, into whatever channel."""
    return tuple(
        move.value
        for store in dict.fromkeys(stores)
        for move in _read(
            store, [e for e in store.tagged(["promotion"]) if e.subject == short(digest)], keyring, digest
        ).of(Move)
        if move.trusted
    )


def build_note(tag: str, image: str) -> str:
    """A version tag may be too long to be part of another tag."""
    return f"{_tag_mark(tag)}.{short(image)}"


def _tag_mark(tag: str) -> str:
    return sha256(tag.encode())[:12]


def builds_tagged(store: Store, tag: str, keyring: Keyring) -> list[Build]:
    entries = [entry for entry in store.tagged(["build"]) if entry.note.startswith(_tag_mark(tag))]
    return [build for build in _trusted_builds(store, entries, keyring) if build.tag == tag]


def builds_of_image(store: Store, image: str, keyring: Keyring) -> list[Build]:
    entries = [entry for entry in store.tagged(["build"]) if entry.note.endswith(short(image))]
    return [build for build in _trusted_builds(store, entries, keyring) if build.image.startswith(image)]


def _trusted_builds(store: Store, entries: Iterable[Entry], keyring: Keyring) -> list[Build]:
    builds = (build.value for build in _read(store, entries, keyring).of(Build) if build.trusted)
    return sorted(builds, key=lambda build: build.at)


def move_note(sequence: int, channel: str) -> str:
    return f"{sequence}.{channel}"


def move_entries(store: Store, channel: str) -> dict[Entry, int]:
    """Each with its number in the channel's sequence."""
    notes = {entry: entry.note.partition(".") for entry in store.tagged(MOVES)}
    return {entry: int(note[0]) for entry, note in notes.items() if note[2] == channel and note[0].isdigit()}


def read_log(store: Store, channel: str, keyring: Keyring, since: str | None = None) -> ChannelLog:
    """With `since`, only what bears on that digest: the rollbacks, the head, and all from its first move on."""
    entries = move_entries(store, channel)
    tag = store.client.resolve(channel)

    def read_from(first: int) -> ChannelLog:
        wanted = [entry for entry, number in entries.items() if number >= first or entry.kind == "rollback"]
        found = _read(store, wanted, keyring)
        # A record that was tagged again, to pass for a newer one or another channel's, is passed over.
        places = {(entry.kind, entry.note) for entry in wanted}
        moves = {
            move.record: move
            for move in found.of(Move)
            if move.value.channel == channel
            and (move.value.action, move_note(move.value.sequence, channel)) in places
        }
        return ChannelLog.of(moves.values(), tag, found.damaged)

    if since is None or not entries:
        return read_from(0)
    newest = max(entries.values())
    log = read_from(min([newest, *(number for e, number in entries.items() if e.subject == short(since))]))
    return log if log.head and log.head.value.sequence == newest else read_from(0)
