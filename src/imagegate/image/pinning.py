"""Working out a variant's pins. Only `pin` and `init` write them."""

from msgspec.structs import replace

from imagegate.config.pins import BasePin, Pins
from imagegate.config.reading.yaml_file import NEWEST_FORMAT
from imagegate.config.repository import Repository
from imagegate.image.build.placement import SurveyedFiles, apply_overlays
from imagegate.image.proofs import check_proofs
from imagegate.image.scripts.overlays import repeated
from imagegate.image.template_patches import pin_template
from imagegate.image.variant import Variant
from imagegate.overlay.stack import pin_stack


def variant_on(repository: Repository, name: str, base: BasePin) -> Variant:
    """Returns the variant with only its base pinned."""
    pins = Pins(format=NEWEST_FORMAT, variant=name, base=base)
    variant = Variant(repository, name, repository.variant(name), pins)
    check_proofs(variant)
    return variant


def make_pins(surveyed: SurveyedFiles, earlier: Pins | None = None) -> Pins:
    """Returns the variant's pins on the surveyed base. It refuses whatever a build would refuse."""
    surveyed, variant = repeated(surveyed), surveyed.prepared.variant
    overlays = pin_stack(surveyed.overlays, surveyed.originals, variant.name, remember=True)
    # Finds a file that has no place in the image, in an overlay that is off as well.
    apply_overlays(surveyed, variant.overlays_on)
    for overlay in surveyed.overlays:
        if overlay.name not in variant.overlays_on:
            apply_overlays(surveyed, {*variant.overlays_on, overlay.name})
    return replace(
        variant.pins,
        requirements=variant.requirement_pins,
        template=pin_template(surveyed.prepared, earlier),
        overlays=overlays,
        locations=surveyed.locations,
        kernels=tuple(kernel.pin for kernel in surveyed.kernels),
        stages=variant.config.stage_names,
    )
