"""Fits the kernel to the call that vLLM makes. The overlay fused-kernels-vllm puts it there."""

from collections.abc import Callable

import torch

from . import MAX_EXPERTS, MAX_K, moe_topk_softmax


def in_place_of(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `ops.topk_softmax`, which still takes ids of other types, a bias, and sizes past the kernel's."""

    def route(
        weights: torch.Tensor,
        ids: torch.Tensor,
        source_rows: torch.Tensor,
        gating: torch.Tensor,
        renormalize: bool,
        **options: torch.Tensor | None,
    ) -> None:
        k = ids.shape[-1]
        if (
            torch.compiler.is_compiling()
            or options.keys() - {"is_padding"}
            or ids.dtype != torch.int32
            or gating.shape[-1] > MAX_EXPERTS
            or k > MAX_K
        ):
            original(weights, ids, source_rows, gating, renormalize, **options)
        else:
            moe_topk_softmax(gating, k, renormalize, options.get("is_padding"), (weights, ids, source_rows))

    return route
