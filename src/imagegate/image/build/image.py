"""From a pinned variant to its image."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.connect import find_running
from imagegate.errors import Drift
from imagegate.image.base.resolve import find_base
from imagegate.image.build.assembly import Assembly, assemble
from imagegate.image.build.context import Context
from imagegate.image.build.store import build_context, name_of
from imagegate.image.inputs import inputs_of
from imagegate.image.inspect.baseline import survey_base
from imagegate.image.labels import BuildLabels
from imagegate.image.variant import Variant
from imagegate.kernels.pins import check_pins
from imagegate.overlay.stack import Patched
from imagegate.reference import Reference


@dataclass(frozen=True)
class BuiltImage:
    image: Image
    # Its name in the engine.
    reference: Reference
    assembly: Assembly
    patched: Patched

    @property
    def base(self) -> Image:
        return self.assembly.base.image

    @property
    def variant(self) -> Variant:
        return self.assembly.variant

    @property
    def engine(self) -> Engine:
        return self.assembly.engine

    @property
    def originals(self) -> Mapping[str, bytes | None]:
        return self.assembly.originals

    def packages(self) -> dict[str, str]:
        return self.assembly.packages()


def labels_of(variant: Variant) -> BuildLabels:
    return BuildLabels(
        variant=variant.name,
        pins=variant.pins.build_hash(variant.enabled),
        inputs=inputs_of(variant).hash,
        enabled=variant.enabled,
        stand_in=variant.pins.base.stand_in,
        diagnostic=variant.pins.diagnostic_overlays(variant.enabled),
    )


def announce(variant: Variant) -> None:
    """Say so if this image can never be more than a rehearsal."""
    if variant.pins.base.stand_in:
        console.warn(
            f"{variant.name} is pinned to its stand-in ({variant.pins.base}), not to {variant.config.base}. "
            "Only a rehearsal channel takes this image."
        )
    if diagnostic := variant.pins.diagnostic_overlays(variant.enabled):
        console.warn(f"{', '.join(diagnostic)} is diagnostic, so only a rehearsal channel takes this image.")


def engine_with_base(variant: Variant) -> Engine | None:
    """For `--dry`: the engine, if the context can be worked out without starting, pulling or building."""
    engine = find_running(variant.config.runs_on)
    if engine is None or find_base(variant.repository, engine, variant.pins.base, variant.name) is None:
        return None
    return None if assemble(variant, engine).skeleton.changes_base else engine


def render_context(variant: Variant, engine: Engine) -> tuple[Context, Patched]:
    """The build context, after every pin has been checked."""
    assembly = assemble(variant, engine)
    check_pins(assembly.kernels, variant.pins.kernels, variant.name)
    patched = assembly.patched(variant.overlays_on, pinned=True)
    _check_locations(assembly)
    labels = replace(labels_of(variant), baseline=survey_base(engine, assembly.base.image, variant.config))
    return assembly.context(patched, labels), patched


@cache
def build_image(variant: Variant, engine: Engine) -> BuiltImage:
    announce(variant)
    assembly = assemble(variant, engine)
    context, patched = render_context(variant, engine)
    image = build_context(engine, variant, context, assembly.base.image)
    return BuiltImage(image, name_of(variant, image), assembly, patched)


def _check_locations(assembly: Assembly) -> None:
    variant = assembly.variant
    moved = [
        f"{path}: pinned at {', '.join(pinned)}, found at {', '.join(found)}"
        for path, found in assembly.locations.items()
        if (pinned := variant.pins.locations.get(path, ())) != found
    ]
    if moved:
        raise Drift(
            "the image's Python no longer finds the patched files where they were pinned",
            details=moved,
            remedy=f"If the change of `env`, `python` or template is meant, run: invoke pin --variant={variant.name}",
        )
