"""Verifying an image: choose the stages, plan them, run those with no earlier pass, and record their evidence."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from imagegate.config.stages import BaseStage
from imagegate.engine.client import Engine, Image
from imagegate.errors import BadInput, suggest
from imagegate.image.build.controls import control_images
from imagegate.image.build.image import BuiltImage
from imagegate.image.inputs import Inputs, inputs_of
from imagegate.image.oci.image import OciImage
from imagegate.image.variant import Variant
from imagegate.verify.checks.protocol import check_of
from imagegate.verify.evidence import BaseRecord, Evidence, Finding
from imagegate.verify.executors.docker import DockerExecutor
from imagegate.verify.executors.protocol import ImageSources
from imagegate.verify.planning import PlannedStage, plan_stages
from imagegate.verify.recording import Recorder
from imagegate.verify.scheduling import Scheduler
from imagegate.verify.subject import Compared, Subject


@dataclass(frozen=True)
class ImageToVerify:
    """An image, and what else its stages need to know."""

    image: Image
    # What names exactly this image to another program.
    name: str
    # The controls with these keys. Called only if a stage that needs them has to run.
    controls: Callable[[Collection[str]], Mapping[str, Image]]
    base: Callable[[], BaseRecord | None] = lambda: None
    # The tree's inputs, where they take more to work out than `inputs_of`.
    inputs: Inputs | None = None
    # For each stage, what the registry has of it: see `Evidence.follows`.
    follows: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # What each channel holds that a stage compares with.
    releases: Mapping[str, Compared] = field(default_factory=dict)

    @classmethod
    def of(cls, built: BuiltImage, ready: Callable[[OciImage], Image]) -> "ImageToVerify":
        """Returns an image that was built here. `ready` brings it, and later its controls, to where they run."""

        def controls(keys: Collection[str]) -> dict[str, Image]:
            return {key: ready(each) for key, each in control_images(built.plan.surveyed, keys).items()}

        return cls(image := ready(built.stack), image.handle, controls, lambda: base_record(built))


def base_record(built: BuiltImage) -> BaseRecord:
    """Returns what the image's base pin resulted in."""
    return BaseRecord(pinned=str(built.variant.pins.base), id=built.base.id, packages=built.packages())


@dataclass(frozen=True)
class StageRun:
    """A stage's evidence, and whether it is an earlier pass."""

    evidence: Evidence
    cached: bool
    # False for a failure under other inputs than the image's own, which says nothing against the image.
    recorded: bool = True


def select_stages(variant: Variant, names: Collection[str]) -> tuple[BaseStage, ...]:
    """Returns the named stages, or all, in the variant's order. Raises BadInput for an unknown name, or for none."""
    known = [stage.name for stage in variant.stages]
    for name in names:
        if name not in known:
            waiting = next((s.with_overlay for s in variant.config.stages if s.name == name), None)
            raise BadInput(
                f"the variant {variant.name} has no stage '{name}'"
                + (" with these overlays" if waiting else ""),
                remedy=f"Add --enable={waiting}." if waiting else suggest(name, known),
            )
    if not known:
        raise BadInput(
            f"{variant.described_in} lists no stage, so there is nothing to verify",
            remedy="Add one under `stages:`, such as {name: files, check: files}.",
        )
    return tuple(stage for stage in variant.stages if not names or stage.name in names)


def verify(
    variant: Variant,
    sources: ImageSources,
    candidate: ImageToVerify,
    names: Collection[str] = (),
    force: bool = False,
    reusable: Callable[[Evidence], bool] = lambda _: True,
) -> list[StageRun]:
    """Returns the result of each named stage, or of every stage, in the variant's order.

    An earlier pass of the same check, image, device, mounted files and compared release stands, unless forced
    or `reusable` refuses it. A host stage always runs.
    """
    stages, image = select_stages(variant, names), candidate.image
    recorder = Recorder(variant, image, candidate.inputs or inputs_of(variant), candidate.follows)
    plans = list(plan_stages(variant, sources, image, stages, candidate.releases))
    passes = () if force else filter(None, map(recorder.earlier_pass, plans))
    runs = {earlier.stage: StageRun(earlier, cached=True) for earlier in passes if reusable(earlier)}
    if pending := [plan for plan in plans if plan.stage.name not in runs]:
        base = candidate.base()

        def record(plan: PlannedStage, finding: Finding, seconds: float) -> None:
            evidence, stored = recorder.record(plan, finding, seconds, base)
            runs[plan.stage.name] = StageRun(evidence, cached=False, recorded=stored)

        Scheduler(variant, image, candidate.name, candidate.controls, force).run(pending, record)
    return [runs[stage.name] for stage in stages]


def try_stage(variant: Variant, engine: Engine, image: Image, stage: BaseStage) -> Finding:
    """Returns what one stage finds on any image of the engine, with no GPU and no controls. Nothing is recorded."""
    return check_of(stage, variant).run(Subject(DockerExecutor(variant, engine, None), image, image.id))
