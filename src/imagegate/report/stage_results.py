"""Each stage of one image as a report shows it. `stage_status` decides; this only words it. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from imagegate.attest.records import Attestations
from imagegate.config.channels import Channel
from imagegate.gate import judge
from imagegate.gate.reasons import DISTRUST, dismissal_message, superseded_message, waiver_message
from imagegate.gate.stage_status import StageRule, StageStatus, is_difference, stage_status
from imagegate.verify.evidence import Evidence, Measurement

# stale      the check has changed since it ran
# untrusted  its only result is one that the gate would not count
State = Literal["passed", "failed", "not-run", "waived", "stale", "untrusted"]


@dataclass(frozen=True)
class StageResult:
    """One stage as a report shows it."""

    name: str
    state: State
    summary: str
    # What the state alone does not say.
    note: str = ""
    # None where there is none to be believed.
    evidence: Evidence | None = None
    key: str = ""
    # Whether a waiver or a dismissal bears on it. The note quotes them.
    is_excused: bool = False

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        """Those of the result that counts."""
        return self.evidence.measurements if self.evidence else ()

    @property
    def log(self) -> str:
        """The log of the result that counts."""
        return self.evidence.log if self.evidence else ""


def stage_results(
    rules: Iterable[StageRule],
    records: Attestations,
    channels: Collection[Channel],
    accepted: Collection[str],
    now: datetime,
) -> tuple[StageResult, ...]:
    """Returns a result for each rule, which is never a pass where one of the channels sees a failure.

    `accepted` are the records that a promotion rested on.
    """
    found = []
    for rule in rules:
        status = stage_status(rule, records, now)
        stricter = (stage_status(judge.in_channel(rule, channel), records, now) for channel in channels)
        failed = (
            next((s for s in stricter if s.state == "failed"), None) if status.state == "passed" else None
        )
        result = _result(failed or status, accepted, list(_notes(status)))
        found.append(replace(result, is_excused=status.state == "waived" or bool(status.dismissals)))
    return tuple(found)


def _result(status: StageStatus, accepted: Collection[str], notes: Sequence[str]) -> StageResult:
    # A failure never looks better for a change of the check, until the new check has a result.
    is_unanswered = status.state in ("stale", "no-evidence", "not-run") and status.superseded
    signed = status.superseded[-1] if is_unanswered else status.evidence
    state: State
    if status.state == "passed" and signed and signed.value.against and is_difference(signed.value):
        state = "passed" if signed.record in accepted else "failed"
        notes = [
            f"It differs from a release of {signed.value.against.channel}, which concerns that channel alone",
            *notes,
        ]
    elif status.state in ("passed", "failed", "waived", "untrusted"):
        state = status.state
    elif is_unanswered:
        state = "failed"
    elif status.state == "stale" and signed and signed.value.result != "not-run":
        # A release does not look worse for what has happened to the repository since.
        state = "passed" if signed.record in accepted else "stale"
        notes = [f"The check has changed since it {signed.value.result}.", *notes]
    elif status.state == "postdated":
        state, notes = "stale", ["Its pass is dated in the future.", *notes]
    else:
        state = "not-run"
    note = "; ".join(notes)
    if signed is None:
        return StageResult(status.stage, state, "there is no result for this image", note)
    if signed.trust == "altered" or not (
        signed.trusted or (signed.from_known_key and signed.value.result == "failed")
    ):
        words = DISTRUST[signed.trust][1].format(key=signed.key)
        return StageResult(status.stage, state, f"the evidence {words}", note, key=signed.key)
    return StageResult(status.stage, state, signed.value.summary, note, signed.value, signed.key)


def _notes(status: StageStatus) -> Iterator[str]:
    if status.platform and status.state != "passed":
        yield f"on {status.platform}"
    if status.waiver and status.state != "passed":
        yield waiver_message(status.waiver.value)
    yield from (dismissal_message(dismissal.value) for dismissal in status.dismissals)
    yield from (superseded_message(failure.value) for failure in status.superseded[-1:])
