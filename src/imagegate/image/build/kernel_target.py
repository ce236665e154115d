"""What the kernel build may ask of a variant's image. Each answer is worked out only if it is asked for."""

from imagegate.config.toolchain import Toolchain
from imagegate.engine.client import Engine
from imagegate.hashing import fingerprint
from imagegate.image.base.resolve import obtain_base, pin_base
from imagegate.image.build.prepare import PreparedImage, prepare_image
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.native.builder import cxx_compiler
from imagegate.image.native.torch import find_torch
from imagegate.image.variant import Variant
from imagegate.kernels.build import KernelTarget
from imagegate.kernels.compilers.compiler import Compiler
from imagegate.kernels.compilers.container import container_compiler
from imagegate.kernels.plan import IMAGE_CXX


def kernel_target(variant: Variant, engine: Engine) -> KernelTarget:
    """Returns the variant's base as the kernel build sees it. Nothing is pulled or run until the build asks."""
    repository, config, base = variant.repository, variant.config, variant.pins.base

    def cxx11_abi() -> bool | None:
        image = obtain_base(repository, engine, base, variant.name).image
        return Surveyor(engine, image, config.python, config.environment(image.env)).cxx11_abi()

    def prepared() -> PreparedImage:
        return prepare_image(variant, engine, obtain_base(repository, engine, base, variant.name))

    def compiler(name: str, toolchain: Toolchain) -> Compiler:
        if name == IMAGE_CXX:
            return cxx_compiler(name, toolchain, engine, prepared().image)
        where = toolchain.runs_in
        pin = base if where == "base" else pin_base(repository, engine, where)
        builder = obtain_base(repository, engine, pin, variant.name).image
        return container_compiler(name, toolchain, engine, builder)

    return KernelTarget(
        fingerprint(base),
        base.stand_in,
        cxx11_abi,
        compiler,
        lambda: find_torch(variant, prepared().surveyor),
    )
