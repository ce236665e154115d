"""What the kernel build may ask of a variant's image. Each answer is worked out only if it is asked for."""

from imagegate.config.variant import RecipeBase
from imagegate.engine.client import Engine, Image
from imagegate.hashing import fingerprint
from imagegate.image.base.resolve import obtain_base, pin_base
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.variant import Variant
from imagegate.kernels.build import KernelTarget


def kernel_target(variant: Variant, engine: Engine) -> KernelTarget:
    """Returns the variant's base as the kernel build sees it. Nothing is pulled or run until the build asks."""
    repository, config = variant.repository, variant.config

    def base() -> Image:
        return obtain_base(repository, engine, variant.pins.base, variant.name).image

    def cxx11_abi() -> bool | None:
        image = base()
        return Surveyor(engine, image, config.python, config.environment(image.env)).cxx11_abi()

    def resolve_image(named: str | RecipeBase) -> Image:
        return obtain_base(repository, engine, pin_base(repository, engine, named), variant.name).image

    return KernelTarget(
        engine=lambda: engine,
        base=base,
        base_key=fingerprint(variant.pins.base),
        python=config.python,
        cxx11_abi=cxx11_abi,
        resolve_image=resolve_image,
        stand_in=variant.pins.base.stand_in,
    )
