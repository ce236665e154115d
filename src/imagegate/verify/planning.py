"""What each stage will meet on this machine, noted before any of them runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from imagegate.config.reading.checkout import refuse_lfs_pointer
from imagegate.config.stages import BaseStage
from imagegate.engine.client import Image
from imagegate.hashing import fingerprint
from imagegate.image.proofs import compared_channel
from imagegate.image.variant import Variant
from imagegate.verify.checks.protocol import check_of
from imagegate.verify.definition import definitions, stage_files
from imagegate.verify.executors.lookup import executor_for
from imagegate.verify.executors.protocol import Allocation, Executor, ImageSources
from imagegate.verify.mounts import mounted_files, reuse_key
from imagegate.verify.subject import Compared


@dataclass(frozen=True)
class PlannedStage:
    """A stage, with where it runs and all that its result depends on besides the image."""

    stage: BaseStage
    executor: Executor
    device: Allocation
    definition: str
    mounted: str
    # None if the stage reads what cannot be seen from here, so that no earlier result stands for it.
    reuse_key: str | None
    # What the channel holds, for a stage that compares with one.
    release: Compared | None = None


def plan_stages(
    variant: Variant,
    sources: ImageSources,
    image: Image,
    stages: Sequence[BaseStage],
    releases: Mapping[str, Compared],
) -> Iterator[PlannedStage]:
    """Yields the plan of each stage, in order. Stages with the same `runs_on` share an executor."""
    hashes, executor_at = definitions(variant), cache(partial(executor_for, variant, sources))
    for stage in stages:
        for name, data in stage_files(variant, stage).items():
            refuse_lfs_pointer(name, data)
        executor = executor_at(stage.runs_on)
        device, mounted = executor.allocate(stage, image), mounted_files(variant, stage)
        mounts_unseen = stage.mounts and device.available and not executor.shares_files()
        key = reuse_key(variant, stage) if check_of(stage, variant).reusable and not mounts_unseen else None
        key = fingerprint(key, device.placement) if device.placement and key is not None else key
        release = releases[channel] if (channel := compared_channel(stage)) else None
        yield PlannedStage(stage, executor, device, hashes[stage.name], mounted, key, release)
