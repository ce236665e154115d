"""Reading a channel's signed moves, with few requests however long its history is."""

from imagegate.attest.keys import Keyring
from imagegate.attest.reading import read_entries
from imagegate.attest.records import ChannelMove, short
from imagegate.attest.store import MOVES, AttestationStore, RecordEntry
from imagegate.gate.channel_log import ChannelLog


def move_note(sequence: int, channel: str) -> str:
    """Returns the end of a move's tag, by which it is found without reading it."""
    return f"{sequence}.{channel}"


def move_entries(store: AttestationStore, channel: str) -> dict[RecordEntry, int]:
    """Returns the entries of the channel's moves, each with its number in the channel's sequence."""
    notes = {entry: entry.note.partition(".") for entry in store.tagged(MOVES)}
    return {entry: int(note[0]) for entry, note in notes.items() if note[2] == channel and note[0].isdigit()}


def read_log(store: AttestationStore, channel: str, keyring: Keyring, since: str | None = None) -> ChannelLog:
    """Returns the channel's log.

    With `since`, only its rollbacks, its head, and all from that digest's first move on.
    """
    entries = move_entries(store, channel)
    tag = store.client.resolve(channel)

    def read_from(first: int) -> ChannelLog:
        wanted = [entry for entry, number in entries.items() if number >= first or entry.kind == "rollback"]
        found = read_entries(store, wanted, keyring)
        # A record that was tagged again, to pass for a newer one or another channel's, is passed over.
        places = {(entry.kind, entry.note) for entry in wanted}
        moves = {
            move.record: move
            for move in found.of(ChannelMove)
            if move.value.channel == channel
            and (move.value.action, move_note(move.value.sequence, channel)) in places
        }
        return ChannelLog.of(moves.values(), tag, found.damaged)

    if since is None or not entries:
        return read_from(0)
    newest = max(entries.values())
    log = read_from(min([newest, *(number for e, number in entries.items() if e.subject == short(since))]))
    return log if log.head and log.head.value.sequence == newest else read_from(0)
