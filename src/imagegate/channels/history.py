"""What has happened to a variant's releases, newest first."""

from collections.abc import Sequence
from datetime import datetime

from imagegate.attest import reading
from imagegate.attest.entries import DECISIONS, MOVES, RecordEntry
from imagegate.attest.records import ChannelMove, Dismissal, Rejection, Waiver
from imagegate.attest.store import AttestationStore
from imagegate.attest.tag_index import MOST_RECENT, RECENT
from imagegate.channels import moves
from imagegate.channels.events import Event
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.gate.channel_log import ChannelLog

NEWEST = 20
_DECISIONS = (Rejection, Waiver, Dismissal)


def read_history(
    session: RegistrySession, channels: Sequence[str], limit: int | None = NEWEST
) -> list[Event]:
    """Returns the newest of these channels' moves and of all decisions, newest first. With no `limit`, all."""
    wanted: dict[str | None, tuple[AttestationStore, list[RecordEntry]]] = {}
    for channel in (None, *channels):
        try:
            store = session.store(channel)
        except NothingPushed:
            continue
        numbers = moves.move_entries(store, channel) if channel else {}
        newest = sorted(numbers, key=numbers.__getitem__)[-(limit or len(numbers)) :]
        wanted[channel] = store, [*newest, *store.tagged(DECISIONS)]
    marks = _newest_marks(list(wanted.values()), limit)

    events: list[tuple[datetime, Event]] = []
    decisions: dict[str, Event] = {}
    for channel, (store, entries) in wanted.items():
        chosen = [entry for entry in entries if marks is None or entry.mark in marks]
        found = reading.read_entries(store, chosen, session.keyring(channel))
        decisions |= _events(found, *_DECISIONS)
        own = {move.record: move for move in found.of(ChannelMove) if move.value.channel == channel}
        # Clocks differ between machines, and must not reorder a channel's own moves.
        latest = None
        for move in ChannelLog.of(own.values(), None).moves:
            latest = max(latest or move.value.at, move.value.at)
            events.append((latest, Event.of(move)))
    events += [(event.at, event) for event in decisions.values()]
    return [event for _, event in sorted(events, key=lambda pair: pair[0])][::-1][:limit]


def image_events(session: RegistrySession, digest: str) -> list[Event]:
    """Returns the moves and decisions that concern one image, newest first."""
    events: dict[str, Event] = {}
    for store in session.stores_in_reach():
        entries = [entry for entry in store.filed_under(digest) if entry.kind in (*MOVES, *DECISIONS)]
        events |= _events(
            reading.read_entries(store, entries, session.keyring(None)), ChannelMove, *_DECISIONS
        )
    return sorted(events.values(), key=lambda event: event.at, reverse=True)


def _events(
    found: reading.Found, *kinds: type[ChannelMove | Rejection | Waiver | Dismissal]
) -> dict[str, Event]:
    return {signed.record: Event.of(signed) for kind in kinds for signed in found.of(kind)}


def _newest_marks(
    wanted: Sequence[tuple[AttestationStore, Sequence[RecordEntry]]], limit: int | None
) -> set[str] | None:
    """The records to read, where the indexes of recent records date enough of them. None stands for all."""
    times: dict[str, datetime] = {}
    for store, entries in wanted:
        recent = store.index(RECENT)
        times |= {entry.mark: at.at for entry in entries if (at := recent.get(entry)) and at.at}
    if limit is None or not limit <= min(len(times), MOST_RECENT):
        return None
    return set(sorted(times, key=times.__getitem__)[-limit:])
