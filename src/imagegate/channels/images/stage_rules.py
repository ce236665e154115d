"""Where each stage of a pushed image stands, for commands that must work whatever state the working tree is in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from imagegate.attest.records import Attestations, ChannelMove
from imagegate.channels import policy
from imagegate.channels.images import unsigned
from imagegate.channels.images.pushed import PushedImage
from imagegate.channels.session import RegistrySession
from imagegate.config.channels import Channel
from imagegate.errors import BadInput, Drift
from imagegate.gate import judge
from imagegate.gate.stage_status import StageRule
from imagegate.image.variant import Variant
from imagegate.verify.definition import definitions


@dataclass(frozen=True)
class Rules:
    """What counts for each stage in no channel in particular, and the records to judge."""

    stages: Sequence[StageRule]
    # With this machine's failures that have not lapsed.
    records: Attestations
    # Why the working tree could not say what its stages are, or "" if it could.
    problem: str = ""

    def in_channel(self, channel: Channel) -> list[StageRule]:
        """Returns the rules with this channel's keys, waivers and limit on age."""
        return [judge.in_channel(rule, channel) for rule in self.stages]


def rules_today(session: RegistrySession, image: PushedImage, promotions: Sequence[ChannelMove]) -> Rules:
    """Returns the rules by today's definitions, as the gate has them.

    Where the tree has moved on to other pins, or cannot be read, those of the image's promotions count too.
    """
    try:
        variant = policy.variant_with(session.repository, session.variant, image.own_labels.enabled)
        asked = policy.policy_of(variant, image)
    except (Drift, BadInput) as error:
        return replace(
            _by_definitions(image, _rested_on(promotions, image.records), None), problem=error.problem
        )
    if asked.pins != image.own_labels.pins:
        rested_on = _rested_on(promotions, image.records) or {}
        upheld = {stage: (*asked.upheld.get(stage, ()), *hashes) for stage, hashes in rested_on.items()}
        asked = replace(asked, upheld={**asked.upheld, **upheld})
    records = policy.with_local_failures(image, asked, variant)
    return Rules(judge.stage_rules(asked, image.labels, image.platforms, records), records)


def rules_of_promotion(session: RegistrySession, image: PushedImage, promotion: ChannelMove) -> Rules:
    """Returns the rules by the definitions that this promotion rested on."""
    rested_on = _rested_on([promotion], image.records) or {}
    try:
        variant = policy.variant_with(session.repository, session.variant, image.own_labels.enabled)
        today = definitions(variant)
        # A check that has only learnt to see more since then is still the stage that it rested on.
        for version in range(1, max((stage.version for stage in variant.stages), default=1)):
            for stage, earlier in definitions(variant, version).items():
                if earlier in rested_on.get(stage, ()):
                    rested_on[stage] = (*rested_on[stage], today[stage])
    except (Drift, BadInput):
        return _by_definitions(image, rested_on, None)
    return _by_definitions(image, rested_on, variant)


def _by_definitions(
    image: PushedImage, hashes: Mapping[str, tuple[str, ...]] | None, variant: Variant | None
) -> Rules:
    """With no `hashes`, a result of any definition counts."""
    own = image.own_labels
    on_record = (*(e.value for e in image.records.evidence if e.from_known_key), *image.local_failures)
    rules = [
        StageRule(
            stage=stage,
            definitions=None if hashes is None else hashes.get(stage, ()),
            own_pins=own.pins,
            own_inputs=own.inputs,
            platforms=image.platforms,
        )
        for stage in dict.fromkeys([*(hashes or ()), *sorted(evidence.stage for evidence in on_record)])
    ]
    failures = unsigned.unlapsed(image.local_failures, {r.stage: r.definitions for r in rules}, variant)
    return Rules(rules, unsigned.with_unsigned(image.records, failures))


def _rested_on(promotions: Iterable[ChannelMove], records: Attestations) -> dict[str, tuple[str, ...]] | None:
    """None if there is no promotion."""
    found: dict[str, tuple[str, ...]] | None = None
    for promotion in promotions:
        found = found or {}
        recorded = (
            _of_first_release(promotion, records) if promotion.definitions is None else promotion.definitions
        )
        for stage, hashes in recorded.items():
            found[stage] = (*found.get(stage, ()), *hashes)
    return found


def _of_first_release(promotion: ChannelMove, records: Attestations) -> dict[str, tuple[str, ...]]:
    """It did not list them: they are those of its accepted and, for other stages, of the newest results by then."""
    accepted = {record.record for record in promotion.accepted}
    results = [
        e
        for e in records.evidence
        if e.record in accepted or (e.from_known_key and e.value.finished <= promotion.at)
    ]
    results.sort(key=lambda e: (e.record in accepted, e.value.finished))
    return {e.value.stage: (e.value.definition,) for e in results}
