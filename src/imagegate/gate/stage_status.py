"""Which of a stage's results counts. The gate, rollback, `release`, `status` and `report` all ask here. No I/O.

Invariants:

1. A conclusive failure, from any key that the repository knows, stands until a dismissal names it or a
   running waiver covers it. No pass undoes it, and no clock orders it.
2. A failure belongs to one definition of the stage, and counts only if the image's own inputs judged it.
3. Any other failure, such as a timeout, blocks until a later pass. So does a failure that the first release
   recorded, which did not say whether it was conclusive, and so does a record that was altered.
4. Good news (a pass, a dismissal, a waiver) needs a trusted key that is accepted for the stage.
5. Each platform of an index needs a pass of its own.
6. A comparison with a channel's release concerns entry into that channel alone. There it is stale once the
   channel holds another release, and a difference blocks like a timeout. Elsewhere both are passes.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from imagegate.attest.records import Attestation, Attestations, Dismissal, Waiver, record_id
from imagegate.verify.evidence import Evidence

# A pass dated further ahead than this would never grow too old.
CLOCK_SKEW = timedelta(minutes=5)
_LONGEST_RELEASE = timedelta(hours=1)

State = Literal[
    "passed",
    "waived",
    "failed",
    "no-evidence",
    "not-run",
    "stale",
    "untrusted",
    "key-not-accepted",
    "postdated",
    "too-old",
    "dismissed",
]


@dataclass(frozen=True, kw_only=True)
class StageRule:
    """What counts for one stage of one image. None stands for "any"."""

    stage: str
    # The hashes of the definitions under which a pass counts.
    definitions: Collection[str] | None = None
    # More definitions under which a failure counts, such as the committed one beside an edited one.
    upheld: Collection[str] = ()
    # The pins that a pass may have been judged by.
    pins: Collection[str] | None = None
    # What the image's labels say that it was built from. Empty where they do not say.
    own_pins: str = ""
    own_inputs: str = ""
    keys: Collection[str] | None = None
    waivers: bool = True
    max_age: timedelta | None = None
    # Each platform, with the digests that an engine may know its image by.
    platforms: Mapping[str, Collection[str]] = field(default_factory=dict)
    # Failures that are left aside, by `record_id`: those that a rollback's promotion knew.
    known: Collection[str] = ()
    # The channel that the image is to enter, and the other release that it holds.
    channel: str | None = None
    held: str | None = None
    accepts_difference: bool = False


@dataclass(frozen=True, kw_only=True)
class StageStatus:
    """Where one stage stands for one image, and the records that put it there."""

    stage: str
    state: State
    # The result that decided, or the one that came nearest.
    evidence: Attestation[Evidence] | None = None
    # Whether the state is a standing failure, which bars even the channels that do not require the stage.
    is_standing: bool = False
    # The platform that lacks a pass.
    platform: str | None = None
    # The newest that counts, running or expired.
    waiver: Attestation[Waiver] | None = None
    # Those that set aside a failure which would otherwise count.
    dismissals: tuple[Attestation[Dismissal], ...] = ()
    # Failures under a definition that has changed since.
    superseded: tuple[Attestation[Evidence], ...] = ()
    # For an index: the result that decided on each platform.
    by_platform: Mapping[str, Attestation[Evidence]] = field(default_factory=dict)


def stage_status(rule: StageRule, records: Attestations, now: datetime) -> StageStatus:
    """Returns where the stage stands, by everything that is on record about the image."""
    results = [e for e in records.evidence if e.value.stage == rule.stage]
    current = counted_failures(rule, records)
    dismissals = [
        d
        for d in records.dismissals
        if _is_accepted(d, rule) and any(record_id(e.value) in d.value.failures for e in current)
    ]
    dismissed = {failure for d in dismissals for failure in d.value.failures}
    unanswered = [e for e in current if record_id(e.value) not in dismissed]
    waivers = [w for w in records.waivers if rule.waivers and _is_accepted(w, rule)]
    waiver = max(waivers, key=lambda w: w.value.at, default=None)
    running = waiver.value if waiver and waiver.value.expires > now else None
    status = StageStatus(
        stage=rule.stage,
        state="no-evidence",
        waiver=waiver,
        dismissals=tuple(dismissals),
        superseded=tuple(
            e
            for e in sorted(results, key=lambda e: e.value.finished)
            if e.value.result == "failed" and _is_failure(e, rule) and not _is_upheld(e.value, rule)
        ),
    )

    conclusive = [e for e in unanswered if _is_conclusive(e)]
    if standing := [e for e in conclusive if not (running and _covers(running, e.value, results))]:
        return replace(status, state="failed", evidence=_newest(standing), is_standing=True)
    if conclusive:
        return replace(status, state="waived", evidence=_newest(conclusive))
    by_platform = [
        _by_passes(replace(status, platform=name), _on(name, results, rule), unanswered, rule, now)
        for name in (rule.platforms if len(rule.platforms) > 1 else (None,))
    ]
    found = min(by_platform, key=lambda each: (each.state != "failed", each.state == "passed"))
    found = replace(
        found, by_platform={s.platform: s.evidence for s in by_platform if s.platform and s.evidence}
    )
    return replace(found, state="waived") if running and found.state != "passed" else found


def counted_failures(rule: StageRule, records: Attestations) -> list[Attestation[Evidence]]:
    """Returns the stage's failures that count unless a pass, a dismissal or a waiver answers them."""
    return [
        e
        for e in records.evidence
        if e.value.stage == rule.stage
        and _is_failure(e, rule)
        and _is_upheld(e.value, rule)
        and record_id(e.value) not in rule.known
    ]


def is_worth_reusing(
    earlier: Evidence, rules: Sequence[StageRule], records: Attestations, now: datetime
) -> bool:
    """Returns False if a new pass would count under one of these rules, and this earlier one would not."""
    own = [rule for rule in rules if rule.stage == earlier.stage]
    # A release takes time, so a pass that is about to be too old is.
    limits = [
        rule.max_age - min(rule.max_age / 2, _LONGEST_RELEASE) for rule in own if rule.max_age is not None
    ]
    failures = (e.value for rule in own for e in counted_failures(rule, records) if not _is_conclusive(e))
    dismissals = (d.value for d in records.dismissals if d.value.stage == earlier.stage)
    return (
        all(now - earlier.finished <= limit for limit in limits)
        and earlier.finished <= now + CLOCK_SKEW
        and all(_follows(earlier, failure) for failure in failures)
        and (all(rule.waivers for rule in own) or all(_follows_dismissal(earlier, d) for d in dismissals))
    )


def ids_by_stage(records: Attestations) -> dict[str, tuple[str, ...]]:
    """Returns what a result that is made now follows: each stage's results and dismissals, by `record_id`."""
    found: dict[str, tuple[str, ...]] = {}
    values: list[Evidence | Dismissal] = [e.value for e in records.evidence if e.value.result != "not-run"]
    for value in (*values, *(d.value for d in records.dismissals)):
        found[value.stage] = (*found.get(value.stage, ()), record_id(value))
    return found


def is_difference(evidence: Evidence) -> bool:
    """Returns whether the stage failed for a difference from a channel's release, and for nothing else."""
    return evidence.against is not None and evidence.against.differs


def concerns_entry(evidence: Evidence, rule: StageRule) -> bool:
    """Returns whether the stage compares with the channel that is to be entered, which holds another release."""
    return evidence.against is not None and evidence.against.channel == rule.channel and rule.held is not None


def _is_against_held(evidence: Evidence, rule: StageRule) -> bool:
    return (
        concerns_entry(evidence, rule)
        and evidence.against is not None
        and evidence.against.digest == rule.held
    )


def _by_passes(
    status: StageStatus,
    results: Sequence[Attestation[Evidence]],
    unanswered: Sequence[Attestation[Evidence]],
    rule: StageRule,
    now: datetime,
) -> StageStatus:
    """For one platform, where no conclusive failure is left."""
    passes = [e for e in results if _objection(e, rule, now) is None]
    blocking = [
        failure
        for failure in unanswered
        if failure in results and not any(_follows(e.value, failure.value) for e in passes)
    ]
    if blocking:
        newest = _newest(blocking)
        return replace(status, state="untrusted" if newest.trust == "altered" else "failed", evidence=newest)
    if status.dismissals and not rule.waivers:
        passes = [e for e in passes if all(_follows_dismissal(e.value, d.value) for d in status.dismissals)]
    if passes:
        newest = _newest(passes)
        is_old = rule.max_age is not None and now - newest.value.finished > rule.max_age
        return replace(status, state="too-old" if is_old else "passed", evidence=newest)
    nearest = max(
        results,
        key=lambda e: (_is_current(e.value, rule), e.value.result != "not-run", e.value.finished),
        default=None,
    )
    if nearest is None:
        return status
    return replace(status, state=_objection(nearest, rule, now) or "dismissed", evidence=nearest)


def _objection(result: Attestation[Evidence], rule: StageRule, now: datetime) -> State | None:
    """Why this result is no pass that counts."""
    evidence = result.value
    if not result.trusted:
        return "untrusted"
    is_pass = evidence.result == "passed" or (is_difference(evidence) and not _is_failure(result, rule))
    is_outdated = concerns_entry(evidence, rule) and not _is_against_held(evidence, rule)
    if not _is_current(evidence, rule) or is_outdated:
        return "stale"
    if not is_pass and evidence.result == "failed" and not _is_failure(result, rule):
        return "stale"
    if not is_pass:
        return "not-run" if evidence.result == "not-run" else "dismissed"
    if not _is_accepted(result, rule):
        return "key-not-accepted"
    return "postdated" if evidence.finished > now + CLOCK_SKEW else None


def _is_failure(result: Attestation[Evidence], rule: StageRule) -> bool:
    evidence = result.value
    pairs = ((evidence.pins, rule.own_pins), (evidence.inputs, rule.own_inputs))
    is_judged_by_own_inputs = all(used == own for used, own in pairs if used and own)
    # What was altered may have been a failure.
    is_failure = evidence.result == "failed" and (
        not is_difference(evidence) or (_is_against_held(evidence, rule) and not rule.accepts_difference)
    )
    is_bad_news = result.trust == "altered" or (result.from_known_key and is_failure)
    return is_bad_news and is_judged_by_own_inputs


def _is_conclusive(failure: Attestation[Evidence]) -> bool:
    return bool(failure.value.conclusive) and not is_difference(failure.value) and failure.trust != "altered"


def _is_upheld(evidence: Evidence, rule: StageRule) -> bool:
    return rule.definitions is None or evidence.definition in (*rule.definitions, *rule.upheld)


def _is_current(evidence: Evidence, rule: StageRule) -> bool:
    has_definition = rule.definitions is None or evidence.definition in rule.definitions
    return has_definition and (rule.pins is None or evidence.pins in rule.pins)


def _is_accepted(record: Attestation[Evidence | Waiver | Dismissal], rule: StageRule) -> bool:
    is_of_stage = record.value.stage == rule.stage
    return is_of_stage and record.trusted and (rule.keys is None or record.key in rule.keys)


def _covers(waiver: Waiver, failure: Evidence, results: Sequence[Attestation[Evidence]]) -> bool:
    if waiver.covers is not None:
        return failure.definition in waiver.covers
    # The first release's waivers do not say what they were signed over, so only the dates can.
    earlier = (e.value for e in results if e.from_known_key and e.value.conclusive is None)
    return any(e.result == "failed" and e.finished <= waiver.at for e in earlier)


def _follows(one: Evidence, other: Evidence) -> bool:
    """By what each knew of the other, and by the clocks only where neither knew. A tie goes to `other`."""
    if record_id(other) in one.follows:
        return True
    return record_id(one) not in other.follows and one.finished > other.finished


def _follows_dismissal(evidence: Evidence, dismissal: Dismissal) -> bool:
    if record_id(dismissal) in evidence.follows:
        return True
    return record_id(evidence) not in dismissal.passes and evidence.finished > dismissal.at


def _on(
    platform: str | None, results: Sequence[Attestation[Evidence]], rule: StageRule
) -> list[Attestation[Evidence]]:
    if platform is None:
        return list(results)
    return [e for e in results if e.value.platform == platform or e.value.image in rule.platforms[platform]]


def _newest(results: Sequence[Attestation[Evidence]]) -> Attestation[Evidence]:
    return max(results, key=lambda e: (e.value.finished, e.record))
