"""The keys of a `triton` stage."""

from typing import Annotated, Any

from msgspec import Meta

from imagegate.config.schema import Settings, doc, shaped
from imagegate.config.stages import BaseStage


class TritonKernel(Settings, frozen=True, kw_only=True):
    """A function under `@triton.jit`, and one way in which it is called."""

    name: Annotated[str, shaped(r"^[\w.]+:[\w.]+$", "a kernel as module:name"), doc("`module:function`.")]
    signature: Annotated[
        dict[str, str],
        doc(
            "Triton's type, such as `*bf16` or `i32`, by a parameter's name or else its first shell pattern."
        ),
    ] = {}
    constants: Annotated[
        dict[str, Any],
        doc("Values that are compiled in, such as `128`, `null` or `tl.float32`, by the parameter's name."),
    ] = {}


class TritonStage(BaseStage, frozen=True, kw_only=True, tag="triton"):
    """The image's own Triton compiles each kernel for each GPU, and needs no card to do so."""

    kernels: Annotated[tuple[TritonKernel, ...], Meta(min_length=1), doc("One may stand several times.")]
    architectures: Annotated[
        tuple[Annotated[str, shaped(r"^sm_[0-9]{2,3}$", "a GPU such as sm_90")], ...],
        Meta(min_length=1),
        doc("The GPUs that the image must run on."),
    ]
