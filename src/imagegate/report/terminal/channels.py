"""Channels, their history, and the decisions about a release, for a terminal."""

from collections.abc import Sequence

from imagegate import console
from imagegate.attest.records import short, shown_time
from imagegate.channels.events import ChannelStatus, Event, MoveOutcome
from imagegate.gate.reasons import change_message, dismissal_message, failure_line, waiver_message
from imagegate.verify.evidence import Evidence

_PROMOTED = {"moved": "is now", "would move": "would become", "in place": "is already"}
_ROLLED_BACK = {"moved": "is", "would move": "would go", "in place": "is already"}


def print_move(outcome: MoveOutcome) -> None:
    """Prints where a promotion or a rollback left the channel, and each waiver and dismissal that it rests on."""
    move, reference = outcome.move, outcome.reference
    if move.action == "promotion":
        console.say(f"{reference} {_PROMOTED[outcome.state]} {reference.with_digest(move.digest)}", "green")
    else:
        release = move.version.tag or "the release before"
        console.say(f"{reference} {_ROLLED_BACK[outcome.state]} back at {release}: {move.digest}", "green")
    if move.withdrawn:
        console.say(f"Withdrawn from {move.channel}: {', '.join(map(short, move.withdrawn))}")
    for record in (*move.accepted, *move.dismissals):
        if record.waiver:
            console.say(f"  {waiver_message(record.waiver)}", "yellow")
        if record.dismissal:
            console.say(f"  {dismissal_message(record.dismissal)}", "yellow")
    for change in move.changes:
        console.say(f"  {change_message(change, move.reason)}", "yellow")
    if outcome.further:
        console.say(f"To go further back: {outcome.further}")


def print_answer(headline: str, digest: str | None, image_id: str, failures: Sequence[Evidence]) -> None:
    """Prints a waiver or a dismissal, with the failures that it answers for."""
    console.say(f"{headline} {digest or f'{short(image_id)}. Its push from this machine will sign that.'}")
    for line in map(failure_line, failures):
        console.say(f"  {line}")
    if not failures:
        console.say("No conclusive failure of it is known, so the waiver covers none that comes later.")


def print_status(channels: Sequence[ChannelStatus]) -> None:
    """Prints a table of the channels, and then each one's evidence and warnings."""
    console.table(
        ["variant", "channel", "tag", "digest", "since", "by", "state"], [*map(_status_row, channels)]
    )
    for entry in (entry for entry in channels if entry.state != "empty"):
        console.say(f"\n{entry.reference}", "bold")
        passes: dict[str, list[str]] = {}
        for record in entry.release.evidence if entry.release else ():
            if record.waiver is None and record.stage not in entry.failed:
                passes.setdefault(record.key, []).append(record.stage)
        for key, stages in passes.items():
            console.say(f"  passed {', '.join(stages)} (key {key})")
        for warning in entry.warnings:
            console.say(f"  {_one_line(warning)}", "yellow")


def print_history(events: Sequence[Event]) -> None:
    """Prints a table of the events."""
    rows = (
        [
            shown_time(e.at),
            e.variant,
            e.channel or "-",
            e.action,
            e.tag or "-",
            short(e.digest),
            _who(e),
            e.notes,
        ]
        for e in events
    )
    header = ["when", "variant", "channel", "action", "tag", "digest", "by", "notes"]
    console.table(header, [[*map(_one_line, row)] for row in rows])


def _status_row(entry: ChannelStatus) -> list[str]:
    marks = {
        "rejected": entry.rejections,
        "failed": entry.failed,
        "waived": entry.waivers,
        "dismissed": entry.dismissals,
        "dirty": entry.dirty,
        "outside git": entry.outside_git,
        "stand-in": entry.stand_in,
        "diagnostic": entry.diagnostic,
    }
    state = ", ".join([entry.state.replace("-", " "), *(mark for mark in marks if marks[mark])])
    placed = [shown_time(entry.release.at), _one_line(_who(entry.release))] if entry.release else ["-", "-"]
    return [entry.variant, entry.channel, entry.tag or "-", short(entry.digest or "-"), *placed, state]


def _who(event: Event) -> str:
    return f"{event.by} (key {event.key})"


def _one_line(text: str) -> str:
    """History shows records that anyone may have written, and they must not forge a row of it."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
