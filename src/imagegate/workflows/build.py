"""`build-image`: building a variant's image."""

from collections.abc import Collection
from dataclasses import replace

from msgspec import UNSET, UnsetType

from imagegate import console
from imagegate.engine.connect import find_running
from imagegate.image.build.image import announce, build_variant, check_reproducible, plan_image
from imagegate.image.build.plan import BuildPlan
from imagegate.image.build.prepare import is_prepared
from imagegate.image.variant import Variant
from imagegate.verify.contents.additions import largest_additions
from imagegate.verify.contents.sizes import Addition
from imagegate.workflows.results import Result, terminal_only


class BuildResult(Result):
    """The image that `build` made. Under `dry` there is none, and its fields are unset."""

    variant: str
    stand_in: bool
    overlays: tuple[str, ...]
    summary: str = terminal_only()
    reproducible: bool | UnsetType = UNSET
    largest: tuple[Addition, ...] | UnsetType = UNSET
    image: str | UnsetType = UNSET
    id: str | UnsetType = UNSET
    # The name of each one's image, if there are several. The other fields are of the first.
    platforms: dict[str, str] | UnsetType = UNSET
    docker_host: str | UnsetType = UNSET
    in_private_engine: bool = terminal_only(default=False)


def build(name: str, enabled: Collection[str], reproducible: bool, platform: str, dry: bool) -> BuildResult:
    """Builds the variant's image. Under `dry` it only checks the pins, if that takes no pull and no build."""
    variant = Variant.find(name, enabled)
    parts = ", ".join([*variant.overlays_on, *variant.config.kernels]) or "nothing added"
    summary = f"{variant.name} on {variant.pins.base}, with {parts}"
    result = BuildResult(variant.name, variant.pins.base.stand_in, variant.overlays_on, summary)
    if dry:
        for view in variant.per_platform(platform):
            plan_if_at_hand(view)
        return result
    built = build_variant(variant, platform).images
    images = [each.in_engine() for each in built]
    for each in built if reproducible else ():
        console.note(f"Two clean builds gave one image{each.variant.on_platform}: {check_reproducible(each)}")
    return replace(
        result,
        reproducible=reproducible or UNSET,
        largest=largest_additions(built[0]),
        image=str(built[0].reference),
        id=images[0].handle,
        platforms={each.variant.platform: str(each.reference) for each in built} if built[1:] else UNSET,
        docker_host=built[0].engine.host,
        in_private_engine=built[0].engine.private,
    )


def plan_if_at_hand(variant: Variant) -> BuildPlan | None:
    """Returns the image's plan, or None if an engine would first have to be started, or an image pulled or built."""
    announce(variant)
    engine = find_running(variant.config.runs_on)
    return plan_image(variant) if engine and is_prepared(variant, engine) else None
