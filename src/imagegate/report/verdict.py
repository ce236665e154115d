"""The first line of a report. It sums up what the gate and the records say, and decides nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from imagegate.attest.records import shown_time
from imagegate.channels.events import ChannelStatus, Event
from imagegate.errors import Reason
from imagegate.report.stage_results import StageResult, State

Code = Literal[
    "rejected",
    "failed",
    "ungated",
    "rolled-back",
    "released",
    "superseded",
    "ready",
    "held",
    "pushed",
    "local",
]
Tone = Literal["good", "warning", "bad", "neutral"]
# Where one image stands with one channel. `unknown`: the gate could not be asked.
Place = Literal["here", "ungated", "rolled-back", "superseded", "ready", "held", "unknown"]

_LONGEST_CAUSE = 200
_COUNTED: dict[State, str] = {
    "failed": "failed",
    "untrusted": "untrusted",
    "not-run": "not run",
    "stale": "stale",
    "waived": "waived",
}


@dataclass(frozen=True)
class ChannelView:
    """Where one image stands with one channel."""

    status: ChannelStatus
    place: Place
    # Why the gate would refuse this image today.
    reasons: tuple[Reason, ...] = ()

    @property
    def name(self) -> str:
        """The channel's name."""
        return self.status.channel


@dataclass(frozen=True)
class Headline:
    """The first line of a report."""

    code: Code
    tone: Tone
    headline: str
    detail: str


def channel_view(
    status: ChannelStatus, digest: str, history: Sequence[Event], reasons: Sequence[Reason] | None
) -> ChannelView:
    """Returns where the digest stands. `history` is newest first, and `reasons` is None if the gate was not asked."""
    moves = (e for e in history if e.channel == status.channel and e.standing == "trusted")
    last = next((e for e in moves if digest in (e.digest, *e.withdrawn)), None)
    place: Place
    if status.digest == digest:
        place = "here" if status.state == "released" else "ungated"
    elif last and digest in last.withdrawn:
        place = "rolled-back"
    elif last and status.recorded != digest:
        place = "superseded"
    else:
        place = "unknown" if reasons is None else "held" if reasons else "ready"
    return ChannelView(status, place, tuple(reasons or ()))


def local_verdict(stages: Sequence[StageResult]) -> Headline:
    """Returns the headline for an image that is not pushed."""
    if failure := _failure(stages, ""):
        return failure
    is_whole = bool(stages) and all(stage.state == "passed" for stage in stages)
    headline = "Verified on this machine" if is_whole else "Not fully verified"
    return Headline("local", "good" if is_whole else "warning", headline, tally(stages))


def pushed_verdict(
    stages: Sequence[StageResult], channels: Sequence[ChannelView], rejections: Sequence[Event]
) -> Headline:
    """Returns the headline for a pushed image, which is the worst news about it."""

    def named(*places: Place) -> str:
        return _joined([channel.name for channel in channels if channel.place in places])

    still = f", and still in {holders}" if (holders := named("here", "ungated")) else ""
    if rejections:
        ban = rejections[0]
        return Headline(
            "rejected", "bad", f"Rejected{still}", f"{ban.by}, {shown_time(ban.at)}: {ban.reason}"
        )
    if failure := _failure(stages, still):
        return failure
    counts = tally(stages)
    if ungated := named("ungated"):
        return Headline("ungated", "bad", f"In {ungated} with no trusted promotion", counts)
    if withdrawn := named("rolled-back"):
        return Headline("rolled-back", "bad", f"Rolled back from {withdrawn}{still}", counts)

    following = next((c for c in channels if c.place in ("ready", "held")), None)
    is_ready = following is not None and following.place == "ready"
    tone: Tone = "good" if stages and all(stage.state == "passed" for stage in stages) else "warning"
    if holders:
        outlook = (
            f" It is {'ready for' if is_ready else 'held back from'} {following.name}." if following else ""
        )
        is_held = following is not None and not is_ready
        return Headline(
            "released", "warning" if is_held else tone, f"Released to {holders}", counts + outlook
        )
    if earlier := named("superseded"):
        return Headline("superseded", "neutral", f"Superseded in {earlier}", counts)
    if following and is_ready:
        return Headline("ready", tone, f"Ready for {following.name}", counts)
    if following:
        return Headline("held", "warning", f"Held back from {following.name}", counts)
    return Headline("pushed", "neutral", "Pushed, and in no channel", counts)


def _failure(stages: Sequence[StageResult], still: str) -> Headline | None:
    if not (failed := [stage for stage in stages if stage.state == "failed"]):
        return None
    what = _joined([stage.name for stage in failed]) if len(failed) <= 3 else f"{len(failed)} stages"
    cause = failed[0].summary.partition("\n")[0][:_LONGEST_CAUSE]
    return Headline("failed", "bad", f"Failed {what}{still}", f"{tally(stages)} {failed[0].name}: {cause}")


def tally(stages: Sequence[StageResult]) -> str:
    """Returns a sentence that counts the stages by their states."""
    counts = Counter(stage.state for stage in stages)
    if not stages:
        return "It has no stages."
    if counts["passed"] == len(stages):
        return f"All {len(stages)} stages passed." if len(stages) > 1 else "Its one stage passed."
    others = ", ".join(f"{counts[state]} {words}" for state, words in _COUNTED.items() if counts[state])
    return f"{counts['passed']} of {len(stages)} stage{'s' * (len(stages) > 1)} passed; {others}."


def _joined(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
