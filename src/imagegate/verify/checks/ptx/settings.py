"""The keys of a `ptx` stage."""

from typing import Annotated

from imagegate.config.kernel import Architecture, Driver
from imagegate.config.schema import doc
from imagegate.config.stages import BaseStage


class PtxStage(BaseStage, frozen=True, kw_only=True, tag="ptx"):
    """The kernels in the image were built from the repository's source, and suit each declared GPU."""

    architectures: Annotated[
        tuple[Architecture, ...], doc("The GPUs that the image must run on. Default: those compiled for.")
    ] = ()
    oldest_driver: Annotated[
        Driver | None, doc("The oldest NVIDIA driver that it must run under, or that driver's CUDA version.")
    ] = None
    libraries: Annotated[
        tuple[str, ...], doc("Other libraries that must suit those GPUs, by import path or absolute path.")
    ] = ()

    def __post_init__(self) -> None:
        if self.libraries and not self.architectures:
            raise ValueError("`libraries` are judged by the declared GPUs\nList those under `architectures`.")
