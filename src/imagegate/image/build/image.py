"""From a pinned variant to its image, by a chain of steps that each return a frozen value.

    kernels -> base -> prepared image -> surveyed files -> patched files -> plan -> layers -> image

Nothing is kept in memory between calls. A step that costs time keeps its result on disk, keyed by its inputs.
"""

from dataclasses import dataclass

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.store.difference import first_difference
from imagegate.errors import Reason, Refused
from imagegate.hashing import fingerprint
from imagegate.host.blobs import Contents
from imagegate.image.base.opening import open_base
from imagegate.image.build.assemble import assemble
from imagegate.image.build.kernel_target import kernel_target
from imagegate.image.build.placement import SurveyedFiles, apply_overlays
from imagegate.image.build.plan import BuildPlan, make_plan
from imagegate.image.build.prepare import check_kit, prepare_image
from imagegate.image.inputs import inputs_of
from imagegate.image.inspect.baseline import survey_base
from imagegate.image.labels import BuildLabels
from imagegate.image.oci.stacked import StackedImage
from imagegate.image.scripts.overlays import survey_overlays
from imagegate.image.template_patches import check_template
from imagegate.image.variant import Variant
from imagegate.kernels.build import build_kernels
from imagegate.kernels.pins import check_pins
from imagegate.overlay.stack import Patched
from imagegate.reference import Reference


@dataclass(frozen=True)
class BuiltImage:
    """A variant's image, with the values that it was built from. No engine has it until `in_engine` is called."""

    variant: Variant
    stack: StackedImage
    plan: BuildPlan

    @property
    def image(self) -> Image:
        """Returns its ID and settings."""
        return self.stack.summary

    @property
    def base(self) -> Image:
        """Returns the ID and settings of its base."""
        return self.plan.prepared.base.summary

    @property
    def engine(self) -> Engine:
        """Returns the variant's engine, which is started if none runs."""
        return self.stack.engine

    @property
    def reference(self) -> Reference:
        """Returns the name that it has in that engine."""
        return self.stack.reference

    def in_engine(self) -> Image:
        """Returns it as that engine has it, which gets the layers that it lacks."""
        return self.stack.in_engine()

    @property
    def originals(self) -> Contents:
        """Returns each file that an overlay touches, as the first overlay finds it."""
        return self.plan.surveyed.originals

    @property
    def patched(self) -> Patched:
        """Returns the files that the overlays changed."""
        return self.plan.patched

    def packages(self) -> dict[str, str]:
        """Returns the version of each package that the image has before its overlays."""
        return self.plan.prepared.surveyor.survey(packages=True).packages


@dataclass(frozen=True)
class BuiltVariant:
    """What one push holds: an image for each platform, which an index joins if there are several."""

    variant: Variant
    images: tuple[BuiltImage, ...]

    @property
    def id(self) -> str:
        """Returns the ID of the one image, or else a hash of all their IDs."""
        ids = [built.image.id for built in self.images]
        return f"sha256:{fingerprint(ids)}" if ids[1:] else ids[0]


def survey_variant(variant: Variant, pinned: bool = False, afresh: bool = False) -> SurveyedFiles:
    """Returns the files that the variant touches. With `pinned`, raises Drift for a kernel that is not as pinned."""
    # The repository's own files come first, so that a mistake in them is found before a base is pulled.
    check_kit(variant := variant.per_platform()[0])
    kernels = build_kernels(variant.repository, variant.config, kernel_target(variant))
    if pinned:
        check_pins(kernels, variant.pins.kernels, variant.name)
    overlays = variant.overlays
    return survey_overlays(prepare_image(variant, open_base(variant), afresh), overlays, kernels)


def plan_image(variant: Variant, afresh: bool = False) -> BuildPlan:
    """Returns the plan of the variant's image. Raises Drift unless every pin holds."""
    surveyed = survey_variant(variant, pinned=True, afresh=afresh)
    variant = surveyed.prepared.variant
    check_template(surveyed.prepared)
    patched = apply_overlays(surveyed, variant.overlays_on, pinned=True)
    labels = BuildLabels(
        variant=variant.name,
        pins=variant.pins.build_hash(variant.enabled),
        inputs=inputs_of(variant).hash,
        enabled=variant.enabled,
        stand_in=variant.pins.base.stand_in,
        diagnostic=variant.pins.diagnostic_overlays(variant.enabled),
        baseline=survey_base(surveyed.prepared.base, variant.config),
    )
    return make_plan(surveyed, patched, labels)


def build_image(variant: Variant) -> BuiltImage:
    """Returns the image of the variant's first platform. An engine is needed only for what has not run before."""
    plan = plan_image(variant)
    return BuiltImage(plan.prepared.variant, assemble(plan), plan)


def build_variant(variant: Variant, platform: str = "") -> BuiltVariant:
    """Returns the variant's image for each of its platforms, or for that one."""
    announce(variant)
    return BuiltVariant(variant, tuple(map(build_image, variant.per_platform(platform))))


def announce(variant: Variant) -> None:
    """Warns if only a rehearsal channel would take the variant's image."""
    if variant.pins.base.stand_in:
        console.warn(
            f"{variant.name} is pinned to its stand-in ({variant.pins.base}), not to {variant.config.base}. "
            "Only a rehearsal channel takes this image."
        )
    if diagnostic := variant.pins.diagnostic_overlays(variant.enabled):
        console.warn(f"{', '.join(diagnostic)} is diagnostic, so only a rehearsal channel takes this image.")


def check_reproducible(built: BuiltImage) -> str:
    """Returns the image ID that two more builds with no cache both give. Raises Refused if they differ."""
    variant = built.variant
    first, second = (assemble(plan_image(variant, afresh=True), "rebuilt", afresh=True) for _ in range(2))
    if first.summary.id == second.summary.id:
        return first.summary.id
    try:
        difference = first_difference(built.engine, first.in_engine(), second.in_engine())
    finally:
        for image in (first, second):
            built.engine.remove(image.name)
    raise Refused(
        f"two clean builds of {variant.name} gave two images: {first.summary.short_id} and {second.summary.short_id}",
        [Reason("not-reproducible", None, difference or "the config differs")],
        remedy="The times of what a template's steps write are fixed only by Podman, by a `builder:` with BuildKit "
        "0.13 or later, or on Docker's containerd store by the line `ARG SOURCE_DATE_EPOCH` in the template. "
        "Any other difference comes from such a step itself.",
    )
