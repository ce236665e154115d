"""The router of a mixture of experts: softmax and top-k in one launch."""

import struct
from pathlib import Path
from typing import NoReturn

import torch

from . import binding

MAX_EXPERTS = 1024
MAX_K = 32

# As TopkProblem in moe_topk_softmax.cu.
_PROBLEM = struct.Struct("P4i?2q4P")
_WEIGHT, _INDEX = torch.float32, torch.int32

Results = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

kernel = binding.Kernel(Path(__file__).parent, "moe_topk_softmax")


def moe_topk_softmax(
    gating: torch.Tensor,
    k: int,
    renormalize: bool = False,
    padding: torch.Tensor | None = None,
    out: Results | None = None,
) -> Results:
    """The `k` likeliest experts of each row of `gating` (rows x experts), like vLLM's `topk_softmax`.

    Returns float32 weights, int32 expert ids and int32 source rows, each rows x k, likeliest first.
    `source_rows[row, j]` is `j * rows + row`. With `renormalize`, each row's weights add up to 1.
    The rows that the boolean vector `padding` marks get the id -1, which vLLM's experts skip.
    With `out`, the results are written to those three tensors.

    Ties go to the lower id. Where torch's softmax gives NaN, so do the weights, and the ids are still
    distinct and in range. No gradient flows through the result.
    """
    # The host takes longer than the GPU, so valid input passes as few calls and tests as it can.
    try:
        element_type, (rows, experts) = binding.ELEMENT_TYPES[gating.dtype], gating.shape
    except (AttributeError, KeyError, ValueError):
        _reject(gating, k)
    if not (isinstance(k, int) and 0 < k <= MAX_K and k <= experts <= MAX_EXPERTS and rows * k < 2**31):
        _reject(gating, k)
    gpu = binding.gpu_of("gating", gating)
    if gpu != binding.current_device():
        with torch.cuda.device(gpu):
            return moe_topk_softmax(gating, k, renormalize, padding, out)

    shape = rows, k
    if padding is not None:
        _require("padding", padding, (rows,), torch.bool, gpu)
    if out is None:
        empty, strides = binding.empty, (k, 1)
        weights = empty(shape, strides, _WEIGHT)
        ids = empty(shape, strides, _INDEX)
        source_rows = empty(shape, strides, _INDEX)
    else:
        weights, ids, source_rows = out
        _require("the weights", weights, shape, _WEIGHT, gpu)
        _require("the ids", ids, shape, _INDEX, gpu)
        _require("the source rows", source_rows, shape, _INDEX, gpu)
    if rows:
        row_stride, expert_stride = gating.stride()
        # fmt: off
        problem = _PROBLEM.pack(
            gating.data_ptr(), element_type, rows, experts, k, renormalize, row_stride, expert_stride,
            weights.data_ptr(), ids.data_ptr(), source_rows.data_ptr(),
            0 if padding is None else padding.data_ptr(),
        )
        # fmt: on
        kernel.launch_on_current(problem, gpu)
    return weights, ids, source_rows


def _reject(gating: torch.Tensor, k: int) -> NoReturn:
    """Raises the error that says what is wrong with `gating` or `k`."""
    binding.element_type("gating", gating)
    if gating.dim() != 2:
        raise ValueError(f"gating must be rows x experts, not of shape {tuple(gating.shape)}") from None
    rows, experts = gating.shape
    if not 1 <= experts <= MAX_EXPERTS:
        raise ValueError(f"gating must have 1 to {MAX_EXPERTS} experts, not {experts}")
    if not isinstance(k, int) or not 1 <= k <= min(experts, MAX_K):
        raise ValueError(f"k must be an integer from 1 to {min(experts, MAX_K)}, not {k!r}")
    raise ValueError(f"{rows} rows x {k} choices are too many for int32 source rows; split the batch")


def _require(name: str, tensor: torch.Tensor, shape: tuple[int, ...], dtype: torch.dtype, gpu: int) -> None:
    if (
        tensor.dtype != dtype
        or tensor.shape != shape
        or not tensor.is_contiguous()
        or tensor.get_device() != gpu
    ):
        raise ValueError(f"{name} must be a contiguous {dtype} tensor of shape {shape}, on the GPU of gating")
