"""What the kernel build may ask of a variant's image. Each answer is worked out only if it is asked for."""

from imagegate.config.toolchain import Toolchain
from imagegate.hashing import fingerprint
from imagegate.host.process import host_architecture
from imagegate.image.base.opening import engine_access, open_base, open_builder
from imagegate.image.build.prepare import PreparedImage, prepare_image
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.native.builder import cxx_compiler
from imagegate.image.native.torch import find_torch
from imagegate.image.variant import Variant
from imagegate.kernels.build import KernelTarget
from imagegate.kernels.compilers.compiler import Compiler
from imagegate.kernels.compilers.container import container_compiler
from imagegate.kernels.plan import IMAGE_CXX


def kernel_target(variant: Variant) -> KernelTarget:
    """Returns the variant's base as the kernel build sees it. Nothing is pulled or run until the build asks."""
    config, base = variant.config, variant.pins.base

    def cxx11_abi() -> bool | None:
        image = open_base(variant)
        return Surveyor(image, config.python, config.environment(image.summary.env)).cxx11_abi()

    def prepared() -> PreparedImage:
        return prepare_image(variant, open_base(variant))

    def compiler(name: str, toolchain: Toolchain) -> Compiler:
        engine, where = engine_access(variant).connect(), toolchain.runs_in
        if name == IMAGE_CXX:
            return cxx_compiler(name, toolchain, engine, prepared().image)
        if where == "base":
            return container_compiler(name, toolchain, engine, open_base(variant).in_engine())
        return container_compiler(name, toolchain, engine, open_builder(variant, where))

    return KernelTarget(
        fingerprint(base),
        base.stand_in,
        cxx11_abi,
        compiler,
        lambda: find_torch(variant, prepared().surveyor),
        "" if variant.architecture == host_architecture() else variant.architecture,
    )
