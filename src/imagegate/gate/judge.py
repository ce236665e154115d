"""The gate: a pure function of a channel's policy, an image, what is signed about it, and the time.

Invariants:

1. Every required stage has a pass or a waiver, and no stage at all has a standing failure. `stage_status`
   says which results count.
2. The image was built from the repository's inputs, on every platform that the variant declares, and it
   loses no platform that the channel has unless the variant dropped it.
3. Bad news (a failure, a rejection, a rollback) is heeded from any key that the repository knows, even a
   revoked one. A record that cannot be read may be bad news, and refuses.
4. Only a rehearsal channel takes a stand-in or a diagnostic image, and no channel takes a control.
5. A channel goes back only when asked: not to an older release, and not to one that was rolled back or
   rejected, even if that has been built again.
6. An image is no worse than the channel's release, and does not differ from it, unless the promoter signs that.
7. All reasons that hold are given, and no others.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from imagegate.attest.records import (
    AcceptedRecord,
    Attestation,
    Attestations,
    ChannelMove,
    Rejection,
    Version,
    record_id,
)
from imagegate.config.channels import SIZE, Channel, parse_duration
from imagegate.errors import Reason
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.reasons import ReasonWriter, failure_line
from imagegate.gate.regression import Measurements, Regression, measurements_of, regressions
from imagegate.gate.stage_status import StageRule, StageStatus, concerns_entry, is_difference, stage_status
from imagegate.gate.versions import why_older
from imagegate.image.labels import BuildLabels
from imagegate.verify.evidence import Evidence, Measurement


@dataclass(frozen=True)
class Policy:
    """What the release repository asks of an image."""

    variant: str
    # The stages that apply to this image, each with the hashes of the definitions under which a pass counts.
    definitions: Mapping[str, tuple[str, ...]]
    # `Pins.build_hash` and `Inputs.hash`, and what an image of those is.
    pins: str
    inputs: str = ""
    stand_in: bool = False
    diagnostic: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    # Other definitions under which a failure stands, since no commit has replaced them.
    upheld: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    # Until it is put to one channel, the terms are those of one that takes any trusted key and requires nothing.
    channel_name: str = ""
    channel: Channel = field(default_factory=lambda: Channel(requires=()))

    @property
    def required(self) -> tuple[str, ...]:
        """The stages that the channel requires."""
        return tuple(
            self.definitions if self.channel.requires == "all" else dict.fromkeys(self.channel.requires)
        )

    @property
    def live(self) -> dict[str, tuple[str, ...]]:
        """For each stage, the definitions under which a failure counts."""
        stages = {*self.definitions, *self.upheld}
        return {stage: (*self.definitions.get(stage, ()), *self.upheld.get(stage, ())) for stage in stages}


@dataclass(frozen=True)
class GateInput:
    """What the registry says of an image, and what is asked for it."""

    reference: str
    digest: str
    version: Version
    # One for each platform.
    labels: tuple[BuildLabels, ...]
    records: Attestations
    log: ChannelLog
    # Of the channel that `after` names.
    earlier_log: ChannelLog
    # Each platform, with the digests that an engine may know its image by.
    platforms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Those of the image that the channel holds.
    held_platforms: tuple[str, ...] = ()
    # Of other digests that were built from the same inputs.
    related_rejections: tuple[Attestation[Rejection], ...] = ()
    # This digest's own, in whatever channel.
    promotions: tuple[ChannelMove, ...] = ()
    # The tag that it was asked for by, and the digests that signed records give that tag.
    tag: str | None = None
    tag_recorded_for: tuple[str, ...] = ()
    reinstate: bool = False
    allow_older: bool = False
    # For `no_worse`: the image's size in bytes, and what was measured of each platform of the channel's release.
    size: int | None = None
    held_measurements: Mapping[str, Measurements] = field(default_factory=dict)
    # The stages and measurements whose difference from that release is meant.
    accepted_changes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """The gate's answer. With no `reasons` the image may enter, on the records that were accepted."""

    reasons: tuple[Reason, ...]
    accepted: tuple[AcceptedRecord, ...]
    dismissals: tuple[AcceptedRecord, ...] = ()
    stages: tuple[StageStatus, ...] = ()
    # Whether a rollback or a rejection would have kept the image out, but for `reinstate`.
    reinstates: bool = False
    # What `accepted_changes` let through, in words.
    changes: tuple[str, ...] = ()
    measurements: Mapping[str, tuple[Measurement, ...]] = field(default_factory=dict)


def judge(policy: Policy, given: GateInput, now: datetime) -> Verdict:
    """Returns every reason for which the image may not enter the channel, and what was accepted for it."""
    say = ReasonWriter(policy.variant, policy.channel_name, given.reference, given.digest)
    held = given.log.tag if given.log.tag != given.digest else None
    rules = [
        replace(
            rule,
            channel=policy.channel_name,
            held=held,
            accepts_difference=rule.stage in given.accepted_changes,
        )
        for rule in stage_rules(policy, given.labels, given.platforms, given.records)
    ]
    stages = [stage_status(rule, given.records, now) for rule in rules]
    required = {*policy.required} & {*policy.definitions}
    relied_on = [s for s in stages if s.stage in required or (s.state == "waived" and _has_failed(s))]
    # Only what counts is measured, and a failure that is waived counts.
    counted = [s for s in stages if s.state == "passed" or (s.state == "waived" and _has_failed(s))]
    measured = {s.stage: s.evidence.value.measurements for s in counted if s.evidence and s.evidence.trusted}
    worse = list(dict.fromkeys(_regressions(policy, given, counted)))
    is_meant = {each: not each.names.isdisjoint(given.accepted_changes) for each in worse}
    bans = list(_bans(policy, given, say))
    reasons = [
        *_against_image(policy, given, say),
        *([say.no_stages()] if policy.channel.requires == "all" and not policy.required else []),
        *(say.stage_absent(stage) for stage in policy.required if stage not in required),
        *(
            say.stage(status, rule, now)
            for rule, status in zip(rules, stages, strict=True)
            if status.is_standing
            or (status.stage in required and status.state not in ("passed", "waived"))
            or (status.state == "failed" and _differs(status, rule))
        ),
        *(say.worse(each) for each in worse if not is_meant[each]),
        *([] if given.reinstate else bans),
        *_against_move(policy, given, now, say),
    ]
    return Verdict(
        tuple(dict.fromkeys(reasons)),
        tuple(filter(None, map(accepted_record, relied_on))),
        dismissals_of(stages),
        tuple(stages),
        reinstates=bool(bans),
        changes=(
            *(
                failure_line(status.evidence.value)
                for rule, status in zip(rules, stages, strict=True)
                if status.evidence and status.state == "passed" and _differs(status, rule)
            ),
            *(f"{each.key} {each.finding}" for each in worse if is_meant[each]),
        ),
        measurements={stage: values for stage, values in measured.items() if values},
    )


def _regressions(policy: Policy, given: GateInput, counted: Sequence[StageStatus]) -> Iterator[Regression]:
    """Each platform is compared with its own kind. One that the channel's release lacks has nothing to lose."""
    for platform, held in given.held_measurements.items():
        if platform in given.platforms:
            decided = ((s.stage, s.by_platform.get(platform, s.evidence)) for s in counted)
            measured = {stage: e.value.measurements for stage, e in decided if e and e.trusted}
            found = regressions(policy.channel.no_worse, held, measurements_of(measured, given.size))
            where = f" on {platform}" if len(given.platforms) > 1 else ""
            yield from (replace(each, finding=each.finding + where * (each.key != SIZE)) for each in found)


def stage_rules(
    policy: Policy,
    labels: Sequence[BuildLabels],
    platforms: Mapping[str, tuple[str, ...]],
    records: Attestations,
) -> list[StageRule]:
    """Returns what counts in this channel for each stage that is defined or on record, the required ones first."""
    own = labels[0] if labels else BuildLabels()
    on_record = sorted(e.value.stage for e in records.evidence if e.from_known_key)
    names = [
        *(name for name in policy.required if name in policy.definitions),
        *policy.definitions,
        *on_record,
    ]
    rules = (
        StageRule(
            stage=stage,
            definitions=policy.definitions.get(stage, ()),
            upheld=policy.upheld.get(stage, ()),
            # An image of other pins is refused for that, once, and not again for each stage.
            pins={policy.pins, *(each.pins for each in labels)},
            own_pins=own.pins,
            own_inputs=own.inputs,
            platforms=platforms,
        )
        for stage in dict.fromkeys(names)
    )
    return [in_channel(rule, policy.channel) for rule in rules]


def in_channel(rule: StageRule, channel: Channel) -> StageRule:
    """Returns the rule with the channel's keys, waivers and limit on age."""
    max_age = parse_duration(channel.max_age or "")
    return replace(rule, keys=channel.keys_for(rule.stage), waivers=channel.waivers, max_age=max_age)


def judge_rollback(
    promotion: ChannelMove,
    rules: Sequence[StageRule],
    records: Attestations,
    say: ReasonWriter,
    now: datetime,
) -> Verdict:
    """Returns the failures that bar a return to this promotion: those that it did not know, and nobody answered."""
    required = {record.stage for record in promotion.accepted}
    rules = [replace(rule, waivers=True, known=_known_to(promotion, records)) for rule in rules]
    stages = [stage_status(rule, records, now) for rule in rules]
    reasons = (
        say.failed_since(status.evidence.value)
        for status in stages
        if status.evidence and status.state == "failed" and (status.is_standing or status.stage in required)
    )
    waived = (
        accepted_record(status) for status in stages if status.state == "waived" and _has_failed(status)
    )
    return Verdict(tuple(reasons), tuple(filter(None, waived)), dismissals_of(stages), tuple(stages))


def accepted_record(status: StageStatus) -> AcceptedRecord | None:
    """Returns the pass or the waiver that lets this stage through, if there is one."""
    if status.state == "passed" and (result := status.evidence):
        return AcceptedRecord.of(result)
    return AcceptedRecord.of(status.waiver) if status.state == "waived" and status.waiver else None


def dismissals_of(stages: Sequence[StageStatus]) -> tuple[AcceptedRecord, ...]:
    """Returns the dismissals that these stages rest on."""
    return tuple(AcceptedRecord.of(dismissal) for status in stages for dismissal in status.dismissals)


def failure_ids(records: Attestations) -> tuple[str, ...]:
    """Returns the `record_id` of each failure on record, which a promotion keeps as those that it knew."""
    failures = (e.value for e in records.evidence if e.from_known_key and e.value.result == "failed")
    return tuple(sorted(set(map(record_id, failures))))


def _known_to(promotion: ChannelMove, records: Attestations) -> set[str]:
    if promotion.known_failures is not None:
        return set(promotion.known_failures)
    # The first release's promotions do not say, so among its own records the dates must.
    results = (e.value for e in records.evidence if e.value.conclusive is None)
    return {record_id(evidence) for evidence in results if evidence.finished <= promotion.at}


def _differs(status: StageStatus, rule: StageRule) -> bool:
    return (
        status.evidence is not None
        and is_difference(status.evidence.value)
        and concerns_entry(status.evidence.value, rule)
    )


def _has_failed(status: StageStatus) -> bool:
    return status.evidence is not None and status.evidence.value.result == "failed"


def _against_image(policy: Policy, given: GateInput, say: ReasonWriter) -> Iterator[Reason]:
    yield from map(say.damaged, (*given.records.damaged, *given.log.damaged, *given.earlier_log.damaged))
    yield from (say.rejected(rejection) for rejection in given.records.rejections if rejection.from_known_key)
    if given.tag and given.tag_recorded_for and given.digest not in given.tag_recorded_for:
        yield say.tag_moved(given.tag, given.tag_recorded_for[-1])
    for labels in given.labels or (BuildLabels(),):
        if labels.without:
            yield say.control(labels.without)
        elif labels.variant and labels.variant != policy.variant:
            yield say.other_variant(labels.variant)
        elif labels.pins != policy.pins:
            yield say.other_pins(labels, given.records.builds)
        elif labels.inputs not in ("", policy.inputs):
            yield say.other_inputs(given.records.builds)
    wanted = policy.platforms or given.held_platforms
    if lost := [platform for platform in wanted if platform not in given.platforms]:
        yield say.platform_lost(lost, is_declared=bool(policy.platforms))
    if not policy.channel.rehearsal:
        own_pins = {policy.pins, *(labels.pins for labels in given.labels)}
        witnesses: list[BuildLabels | Evidence | Policy] = [
            *given.labels,
            *(e.value for e in given.records.evidence if e.from_known_key and e.value.pins in own_pins),
            *([policy] if any(labels.pins == policy.pins for labels in given.labels) else []),
        ]
        if any(witness.stand_in for witness in witnesses):
            yield say.stand_in()
        if overlays := {name for witness in witnesses for name in witness.diagnostic}:
            yield say.diagnostic(sorted(overlays))


def _bans(policy: Policy, given: GateInput, say: ReasonWriter) -> Iterator[Reason]:
    """What `--reinstate` sets aside."""
    if rollback := given.log.withdrawal(given.digest, given.version, given.promotions):
        yield say.withdrawn(rollback)
    # One that has been in this channel came before the rejection, or was reinstated.
    if not any(promotion.channel == policy.channel_name for promotion in given.promotions):
        for rejection in given.related_rejections:
            ban = rejection.value.ban
            if rejection.from_known_key and ban and ban.reaches(given.version, given.promotions):
                yield say.rejected_inputs(rejection)


def _against_move(policy: Policy, given: GateInput, now: datetime, say: ReasonWriter) -> Iterator[Reason]:
    head = given.log.head
    is_newcomer = head is not None and head.value.digest != given.digest
    if (
        head
        and is_newcomer
        and not given.allow_older
        and (why := why_older(given.version, head.value.version))
    ):
        yield say.older(why, head.value)
    if earlier := policy.channel.after:
        stay, soak = (
            given.earlier_log.longest_stay(given.digest, now),
            parse_duration(policy.channel.soak or ""),
        )
        if rollback := given.earlier_log.withdrawal(given.digest, given.version, given.promotions):
            yield say.withdrawn(rollback)
        elif stay is None:
            yield say.not_after(earlier)
        elif soak and stay < soak:
            yield say.too_soon(earlier, stay, soak, is_there=given.earlier_log.tag == given.digest)
