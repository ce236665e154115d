"""Working out a variant's pins. Only `pin` writes them."""

from dataclasses import dataclass

from msgspec.structs import replace

from imagegate.config.pins import BasePin, Pins
from imagegate.config.repository import Repository
from imagegate.config.text import shown
from imagegate.config.variant import Variant
from imagegate.config.yaml_file import NEWEST_FORMAT
from imagegate.engine.client import Engine
from imagegate.errors import BadInput
from imagegate.image.assembly import Assembly
from imagegate.image.bases import find_base, needs_pull, pin_base
from imagegate.image.context import repository_files
from imagegate.image.proofs import check_proofs
from imagegate.image.target import Target, base_text, pin_follows
from imagegate.image.template import render_template
from imagegate.overlay.stack import pin_stack


@dataclass(frozen=True)
class BaseChoice:
    """The flags of `pin`. With none, the pinned base stays."""

    update: bool = False
    reference: str = ""
    stand_in: bool = False


def choose_base(
    repository: Repository,
    name: str,
    variant: Variant,
    earlier: Pins | None,
    choice: BaseChoice,
    engine: Engine,
    dry: bool,
) -> BasePin | None:
    """None if `dry`, and the base would first have to be pulled or built."""
    pin = _choose_base(repository, name, variant, earlier.base if earlier else None, choice, engine, dry)
    return None if dry and pin and not find_base(repository, engine, pin, name) else pin


def _choose_base(
    repository: Repository,
    name: str,
    variant: Variant,
    pinned: BasePin | None,
    choice: BaseChoice,
    engine: Engine,
    dry: bool,
) -> BasePin | None:
    kept = pinned if pinned and pin_follows(pinned, variant) else None
    stays_on_stand_in = (
        pinned and pinned.stand_in and variant.stand_in and not (choice.update or choice.reference)
    )
    if choice.stand_in or stays_on_stand_in:
        if variant.stand_in is None:
            raise BadInput(
                f"{shown(repository.variant_path(name))} names no stand-in",
                remedy="Add `stand_in: {recipe: NAME}`, or leave out --stand-in.",
            )
        return replace(pin_base(repository, engine, variant.stand_in, refresh=False), stand_in=True)
    if kept and not kept.recipe and not (choice.update or choice.reference):
        return kept
    named = choice.reference or (kept.reference if kept and kept.instead_of else None) or variant.base
    if dry and needs_pull(engine, named, choice.update):
        return None
    pin = pin_base(repository, engine, named, refresh=choice.update)
    return pin if named == variant.base else replace(pin, instead_of=base_text(variant.base))


def assemble_on(
    repository: Repository, name: str, variant: Variant, base: BasePin, engine: Engine
) -> Assembly:
    """The variant on a base that nothing has been pinned against yet."""
    target = Target(repository, name, variant, Pins(format=NEWEST_FORMAT, variant=name, base=base))
    check_proofs(target)
    return Assembly(target, engine)


def make_pins(assembly: Assembly) -> Pins:
    """Returns the variant's pins on the assembly's base. It refuses what a build would refuse of its inputs."""
    target = assembly.target
    repository_files(target.repository, target.variant.context, target.described_in)
    render_template(target.repository, target.name, target.variant, assembly.base.name)
    overlays = pin_stack(target.overlays, assembly.originals, target.name, remember=True)
    # Finds a file that has no place in the image, in an overlay that is off as well.
    assembly.patched(target.overlays_on, pinned=False)
    for overlay in target.overlays:
        if overlay.name not in target.overlays_on:
            assembly.patched({*target.overlays_on, overlay.name}, pinned=False)
    return replace(
        target.pins,
        requirements=target.requirement_pins,
        overlays=overlays,
        locations=assembly.locations,
        kernels=tuple(kernel.pin for kernel in assembly.kernels),
        stages=target.variant.stage_names,
    )
