"""From a pinned variant to its image."""

from dataclasses import dataclass, replace
from functools import cache

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.connect import find_running
from imagegate.errors import Drift
from imagegate.image.assembly import Assembly, assemble
from imagegate.image.baseline import survey_base
from imagegate.image.bases import find_base
from imagegate.image.context import Context
from imagegate.image.inputs import inputs_of
from imagegate.image.labels import BuildLabels
from imagegate.image.store import build_context, name_of
from imagegate.image.target import Target
from imagegate.kernels.pins import check_pins
from imagegate.overlay.stack import Patched
from imagegate.reference import Reference


@dataclass(frozen=True)
class Built:
    image: Image
    # Its name in the engine.
    reference: Reference
    assembly: Assembly
    patched: Patched

    @property
    def base(self) -> Image:
        return self.assembly.base.image


def labels_of(target: Target) -> BuildLabels:
    return BuildLabels(
        variant=target.name,
        pins=target.pins.build_hash(target.enabled),
        inputs=inputs_of(target).hash,
        enabled=target.enabled,
        stand_in=target.pins.base.stand_in,
        diagnostic=target.pins.diagnostic_overlays(target.enabled),
    )


def announce(target: Target) -> None:
    """Say so if this image can never be more than a rehearsal."""
    if target.pins.base.stand_in:
        console.warn(
            f"{target.name} is pinned to its stand-in ({target.pins.base}), not to {target.variant.base}. "
            "Only a rehearsal channel takes this image."
        )
    if diagnostic := target.pins.diagnostic_overlays(target.enabled):
        console.warn(f"{', '.join(diagnostic)} is diagnostic, so only a rehearsal channel takes this image.")


def engine_with_base(target: Target) -> Engine | None:
    """For `--dry`: the engine, if the context can be worked out without starting, pulling or building."""
    engine = find_running(target.variant.runs_on)
    if engine is None or find_base(target.repository, engine, target.pins.base, target.name) is None:
        return None
    return None if assemble(target, engine).skeleton.changes_base else engine


def render_context(target: Target, engine: Engine) -> tuple[Context, Patched]:
    """The build context, after every pin has been checked."""
    assembly = assemble(target, engine)
    check_pins(assembly.kernels, target.pins.kernels, target.name)
    patched = assembly.patched(target.overlays_on, pinned=True)
    _check_locations(assembly)
    labels = replace(labels_of(target), baseline=survey_base(engine, assembly.base.image, target.variant))
    return assembly.context(patched, labels), patched


@cache
def build_image(target: Target, engine: Engine) -> Built:
    announce(target)
    assembly = assemble(target, engine)
    context, patched = render_context(target, engine)
    image = build_context(engine, target, context, assembly.base.image)
    return Built(image, name_of(target, image), assembly, patched)


def _check_locations(assembly: Assembly) -> None:
    target = assembly.target
    moved = [
        f"{path}: pinned at {', '.join(pinned)}, found at {', '.join(found)}"
        for path, found in assembly.locations.items()
        if (pinned := target.pins.locations.get(path, ())) != found
    ]
    if moved:
        raise Drift(
            "the image's Python no longer finds the patched files where they were pinned",
            details=moved,
            remedy=f"If the change of `env`, `python` or template is meant, run: invoke pin --variant={target.name}",
        )
