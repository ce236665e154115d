"""From a pinned variant to its image, by a chain of steps that each return a frozen value.

    kernels -> base -> prepared image -> surveyed files -> patched files -> plan -> context -> image

Nothing is kept in memory between calls. A step that costs time keeps its result on disk, keyed by its inputs.
"""

from dataclasses import dataclass

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.difference import first_difference
from imagegate.errors import Reason, Refused
from imagegate.host.blobs import Contents
from imagegate.image.base.resolve import obtain_base
from imagegate.image.build.kernel_target import kernel_target
from imagegate.image.build.placement import SurveyedFiles, apply_overlays
from imagegate.image.build.plan import BuildPlan, make_plan
from imagegate.image.build.prepare import check_kit, prepare_image
from imagegate.image.build.render import render_context
from imagegate.image.build.store import build_afresh, build_context, name_of
from imagegate.image.inputs import inputs_of
from imagegate.image.inspect.baseline import survey_base
from imagegate.image.labels import BuildLabels
from imagegate.image.scripts.overlays import survey_overlays
from imagegate.image.template_patches import check_template
from imagegate.image.variant import Variant
from imagegate.kernels.build import build_kernels
from imagegate.kernels.pins import check_pins
from imagegate.overlay.stack import Patched
from imagegate.reference import Reference


@dataclass(frozen=True)
class BuiltImage:
    """A variant's image in an engine, with the values that it was built from."""

    variant: Variant
    engine: Engine
    image: Image
    # Its name in the engine.
    reference: Reference
    base: Image
    plan: BuildPlan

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


def survey_variant(variant: Variant, engine: Engine, pinned: bool = False) -> SurveyedFiles:
    """Returns the files that the variant touches. With `pinned`, raises Drift for a kernel that is not as pinned."""
    # The repository's own files come first, so that a mistake in them is found before a base is pulled.
    check_kit(variant)
    kernels = build_kernels(variant.repository, variant.config, kernel_target(variant, engine))
    if pinned:
        check_pins(kernels, variant.pins.kernels, variant.name)
    overlays = variant.overlays
    base = obtain_base(variant.repository, engine, variant.pins.base, variant.name)
    return survey_overlays(prepare_image(variant, engine, base), overlays, kernels)


def plan_image(variant: Variant, engine: Engine) -> BuildPlan:
    """Returns the plan of the variant's image. Raises Drift unless every pin holds."""
    surveyed = survey_variant(variant, engine, pinned=True)
    check_template(surveyed.prepared)
    patched = apply_overlays(surveyed, variant.overlays_on, pinned=True)
    labels = BuildLabels(
        variant=variant.name,
        pins=variant.pins.build_hash(variant.enabled),
        inputs=inputs_of(variant).hash,
        enabled=variant.enabled,
        stand_in=variant.pins.base.stand_in,
        diagnostic=variant.pins.diagnostic_overlays(variant.enabled),
        baseline=survey_base(engine, surveyed.prepared.base.image, variant.config),
    )
    return make_plan(surveyed, patched, labels)


def build_image(variant: Variant, engine: Engine) -> BuiltImage:
    """Returns the variant's image. The builder is started only if no earlier build had the same context."""
    announce(variant)
    plan = plan_image(variant, engine)
    base = plan.prepared.base.image
    image = build_context(engine, variant, render_context(plan), base)
    return BuiltImage(variant, engine, image, name_of(variant, image), base, plan)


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
    variant, engine, context, role = built.variant, built.engine, render_context(built.plan), "rebuilt"
    first, second = (
        build_afresh(engine, variant, context, built.base, role, no_cache=True) for _ in range(2)
    )
    try:
        if first.id == second.id:
            return first.id
        difference = first_difference(engine, first, second) or "the config differs, as in its build times"
        raise Refused(
            f"two clean builds of {variant.name} gave two images: {first.short_id} and {second.short_id}",
            [Reason("not-reproducible", None, difference)],
            remedy="Times are fixed only by Podman, by a `builder:` with BuildKit 0.13 or later, or on Docker's "
            "containerd store by the line `ARG SOURCE_DATE_EPOCH` in the template. "
            "Any other difference comes from a step of the template.",
        )
    finally:
        for image in (first, second):
            engine.remove(str(name_of(variant, image, role)))
