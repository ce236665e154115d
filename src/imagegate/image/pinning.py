"""Working out a variant's pins. Only `pin` writes them."""

from dataclasses import dataclass

from msgspec.structs import replace

from imagegate.config.pins import BasePin, Pins
from imagegate.config.reading.text import shown
from imagegate.config.reading.yaml_file import NEWEST_FORMAT
from imagegate.config.repository import Repository
from imagegate.config.variant import VariantConfig
from imagegate.engine.client import Engine
from imagegate.errors import BadInput
from imagegate.image.base.resolve import find_base, needs_pull, pin_base
from imagegate.image.build.assembly import Assembly
from imagegate.image.build.context import repository_files
from imagegate.image.build.dockerfile.template import render_template
from imagegate.image.proofs import check_proofs
from imagegate.image.variant import Variant, base_text, pin_follows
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
    config: VariantConfig,
    earlier: Pins | None,
    choice: BaseChoice,
    engine: Engine,
    dry: bool,
) -> BasePin | None:
    """None if `dry`, and the base would first have to be pulled or built."""
    pin = _choose_base(repository, name, config, earlier.base if earlier else None, choice, engine, dry)
    return None if dry and pin and not find_base(repository, engine, pin, name) else pin


def _choose_base(
    repository: Repository,
    name: str,
    config: VariantConfig,
    pinned: BasePin | None,
    choice: BaseChoice,
    engine: Engine,
    dry: bool,
) -> BasePin | None:
    kept = pinned if pinned and pin_follows(pinned, config) else None
    stays_on_stand_in = (
        pinned and pinned.stand_in and config.stand_in and not (choice.update or choice.reference)
    )
    if choice.stand_in or stays_on_stand_in:
        if config.stand_in is None:
            raise BadInput(
                f"{shown(repository.variant_path(name))} names no stand-in",
                remedy="Add `stand_in: {recipe: NAME}`, or leave out --stand-in.",
            )
        return replace(pin_base(repository, engine, config.stand_in, refresh=False), stand_in=True)
    if kept and not kept.recipe and not (choice.update or choice.reference):
        return kept
    named = choice.reference or (kept.reference if kept and kept.instead_of else None) or config.base
    if dry and needs_pull(engine, named, choice.update):
        return None
    pin = pin_base(repository, engine, named, refresh=choice.update)
    return pin if named == config.base else replace(pin, instead_of=base_text(config.base))


def assemble_on(
    repository: Repository, name: str, config: VariantConfig, base: BasePin, engine: Engine
) -> Assembly:
    """The variant on a base that nothing has been pinned against yet."""
    variant = Variant(repository, name, config, Pins(format=NEWEST_FORMAT, variant=name, base=base))
    check_proofs(variant)
    return Assembly(variant, engine)


def make_pins(assembly: Assembly) -> Pins:
    """Returns the variant's pins on the assembly's base. It refuses what a build would refuse of its inputs."""
    variant = assembly.variant
    repository_files(variant.repository, variant.config.context, variant.described_in)
    render_template(variant.repository, variant.name, variant.config, assembly.base.name)
    overlays = pin_stack(variant.overlays, assembly.originals, variant.name, remember=True)
    # Finds a file that has no place in the image, in an overlay that is off as well.
    assembly.patched(variant.overlays_on, pinned=False)
    for overlay in variant.overlays:
        if overlay.name not in variant.overlays_on:
            assembly.patched({*variant.overlays_on, overlay.name}, pinned=False)
    return replace(
        variant.pins,
        requirements=variant.requirement_pins,
        overlays=overlays,
        locations=assembly.locations,
        kernels=tuple(kernel.pin for kernel in assembly.kernels),
        stages=variant.config.stage_names,
    )
