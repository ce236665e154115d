"""Reading a channel's signed moves, with as many requests after three hundred releases as after ten."""

from collections.abc import Collection, Iterable

from imagegate.attest.entries import MOVES, RecordEntry
from imagegate.attest.keys import Keyring
from imagegate.attest.reading import read_entries
from imagegate.attest.records import ChannelMove
from imagegate.attest.store import AttestationStore
from imagegate.gate.channel_log import ChannelLog
from imagegate.hashing import sha256


def move_note(sequence: int, channel: str) -> str:
    """Returns the end of a move's tag, by which it is found without reading it."""
    return f"{sequence}.{channel}"


def source_key(source: str) -> str:
    """Returns the key under which rollbacks of a `Version.source` are filed."""
    return sha256(source.encode())


def concerned_keys(move: ChannelMove) -> tuple[str, ...]:
    """Returns what a rollback keeps out, as the keys that it is filed under."""
    return (*move.withdrawn, *(ban.inputs for ban in move.bans), *map(source_key, move.withdrawn_sources))


def move_entries(store: AttestationStore, channel: str) -> dict[RecordEntry, int]:
    """Returns the entries of the channel's moves, each with its number in the channel's sequence."""
    return _numbered(store.tagged(MOVES), channel)


def read_newest(
    store: AttestationStore, channel: str, keyring: Keyring, count: int | None
) -> tuple[ChannelLog, bool]:
    """Returns the channel's newest `count` moves, or all, and whether those are all that it has."""
    entries = move_entries(store, channel)
    numbers = sorted(set(entries.values()))
    first = numbers[-count] if count and count < len(numbers) else 0
    return _read(store, channel, keyring, [entry for entry in entries if entries[entry] >= first]), first == 0


def read_log(
    store: AttestationStore, channel: str, keyring: Keyring, digest: str | None, keys: Collection[str] = ()
) -> ChannelLog:
    """Returns the moves that bear on one image: its own, the one after each, the head, and its withdrawals.

    `keys` are what else a rollback may have withdrawn it by, such as its inputs' hash.
    """
    entries = move_entries(store, channel)
    own = _numbered(store.filed_under(digest), channel) if digest else {}
    later = (min((n for n in entries.values() if n > number), default=0) for number in own.values())
    numbers = {*own.values(), *later, newest := max(entries.values(), default=0)}
    # A rollback with no kept copy, as the first release wrote them, is filed under nothing that it withdrew.
    copies = {(entry.key, entry.mark) for entry in store.every_entry() if entry.is_copy}
    wanted = [
        *own,
        *(
            e
            for e in entries
            if entries[e] in numbers or (e.kind == "rollback" and (e.key, e.mark) not in copies)
        ),
        *(e for key in keys for e in _numbered(store.filed_under(key), channel)),
    ]
    log = _read(store, channel, keyring, wanted)
    if not entries or (log.head and log.head.value.sequence >= newest):
        return log
    return _read(store, channel, keyring, [*entries, *wanted])


def _numbered(entries: Iterable[RecordEntry], channel: str) -> dict[RecordEntry, int]:
    notes = {entry: entry.note.partition(".") for entry in entries if entry.kind in MOVES}
    return {entry: int(note[0]) for entry, note in notes.items() if note[2] == channel and note[0].isdigit()}


def _read(
    store: AttestationStore, channel: str, keyring: Keyring, entries: Collection[RecordEntry]
) -> ChannelLog:
    found = read_entries(store, {entry.mark: entry for entry in entries}.values(), keyring)
    # A record that was tagged again, to pass for a newer one or another channel's, is passed over.
    places = {(entry.kind, entry.note) for entry in entries}
    moves = {
        move.record: move
        for move in found.of(ChannelMove)
        if move.value.channel == channel
        and (move.value.action, move_note(move.value.sequence, channel)) in places
    }
    return ChannelLog.of(moves.values(), store.client.resolve(channel), found.damaged)
