"""From a stage's finding to its evidence on this machine, and which earlier evidence still stands."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone

from msgspec import UNSET
from msgspec.structs import replace

from imagegate.engine.client import Image
from imagegate.image.inputs import Inputs, is_built_from
from imagegate.image.labels import BuildLabels
from imagegate.image.variant import Variant
from imagegate.verify import results
from imagegate.verify.evidence import LONGEST_LOG, BaseRecord, Evidence, Finding, missed_speed
from imagegate.verify.planning import PlannedStage

_LONGEST_SUMMARY = 16_000


@dataclass(frozen=True)
class Recorder:
    """The results of one variant's stages on one image."""

    variant: Variant
    image: Image
    # The inputs of the tree that the image is judged by.
    inputs: Inputs
    # For each stage: see `Evidence.follows`.
    follows: Mapping[str, tuple[str, ...]]

    def earlier_pass(self, plan: PlannedStage) -> Evidence | None:
        """Returns the stage's last result, if it is a pass of the same check, pins, device, mounts and release."""
        last = results.newest(self.image.id, self.variant.name, plan.stage.name)
        if last and plan.release and not plan.release.accepts(last.against):
            return None
        then = last and (last.result, last.definition, last.pins, last.device, last.reuse_key)
        pins = self.variant.pins.build_hash(self.variant.enabled)
        return (
            last
            if then == ("passed", plan.definition, pins, plan.device.description, plan.reuse_key)
            else None
        )

    def record(
        self, plan: PlannedStage, finding: Finding, seconds: float, base: BaseRecord | None
    ) -> tuple[Evidence, bool]:
        """Returns the finding as evidence, and whether that was stored."""
        if self._is_slow_again(plan, finding):
            finding = replace(finding, summary=f"{finding.summary}, as in an earlier run", conclusive=True)
        variant, labels = self.variant, BuildLabels.read(self.image.labels)
        evidence = Evidence(
            variant=variant.name,
            stage=plan.stage.name,
            definition=plan.definition,
            image=self.image.id,
            pins=variant.pins.build_hash(variant.enabled),
            inputs=self.inputs.hash,
            mounted=plan.mounted,
            reuse_key="unseen" if plan.reuse_key is None else plan.reuse_key,
            enabled=variant.enabled,
            stand_in=variant.pins.base.stand_in or labels.stand_in,
            diagnostic=tuple(
                dict.fromkeys([*variant.pins.diagnostic_overlays(variant.enabled), *labels.diagnostic])
            ),
            base=base,
            result=finding.result,
            conclusive=finding.conclusive,
            summary=finding.summary[:_LONGEST_SUMMARY]
            + (" ... (cut)" if finding.summary[_LONGEST_SUMMARY:] else ""),
            measurements=finding.measurements,
            device=plan.device.description if plan.device.available else "none",
            pods=finding.pods or UNSET,
            platform=f"linux/{self.image.architecture}",
            emulated=plan.device.emulated or UNSET,
            follows=self.follows.get(plan.stage.name, ()),
            against=finding.against or (plan.release.against if plan.release else None),
            finished=datetime.now(timezone.utc),
            seconds=round(seconds, 2),
            log=finding.log[-LONGEST_LOG:],
        )
        # A failure under other inputs than the image's own says nothing against the image.
        if stored := finding.result != "failed" or is_built_from(labels, self.inputs):
            results.record(evidence)
        return evidence, stored

    def _is_slow_again(self, plan: PlannedStage, finding: Finding) -> bool:
        """A speed limit that is missed in a second run is no longer the machine's bad moment."""
        check = (self.variant.name, plan.definition, plan.mounted, plan.device.description)
        return (
            not finding.conclusive
            # Being slower than a channel's release is no fault of the image, however often it shows.
            and not (finding.against and finding.against.differs)
            and missed_speed(finding.measurements)
            and any(
                (each.variant, each.definition, each.mounted, each.device) == check
                and not (each.against and each.against.differs)
                and missed_speed(each.measurements)
                for each in results.stored(self.image.id)
            )
        )
