"""One decoding step of Gated DeltaNet on a server's pool of states, in vLLM's layout."""

import struct
from pathlib import Path

import torch

from . import binding

_MAX_KEY_SIZE = 256
# The second and third dimensions of a CUDA grid.
_MAX_GRID = 65535
# The kernel moves 16 bytes at a time, which are up to 8 elements.
_CHUNK_BYTES, _CHUNK_ITEMS = 16, 8

# As PagedProblem in gdn_decode_paged.cu.
_PROBLEM = struct.Struct("6ifi P2q Pq P" + 5 * " Piq")

kernel = binding.Kernel(Path(__file__).parent, "gdn_decode", "gdn_decode_paged")


def takes(pool: torch.Tensor, slots: torch.Tensor) -> bool:
    """Returns whether `decode` can work on a pool and slots of these types, sizes and strides."""
    if pool.dim() != 4 or pool.dtype not in binding.ELEMENT_TYPES or slots.dtype != torch.int32:
        return False
    _, heads, value_size, key_size = pool.shape
    slot_stride, *strides = pool.stride()
    return bool(
        0 < key_size <= _MAX_KEY_SIZE
        and 0 < heads <= _MAX_GRID
        and slots.dim() == 1
        and slots.numel() <= _MAX_GRID
        and strides == [value_size * key_size, key_size, 1]
        and slot_stride >= heads * value_size * key_size > 0
        and key_size % _CHUNK_ITEMS == slot_stride * pool.element_size() % _CHUNK_BYTES == 0
        and pool.data_ptr() % _CHUNK_BYTES == 0
    )


def decode(
    qkv: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    a_log: torch.Tensor,
    dt_bias: torch.Tensor,
    *,
    pool: torch.Tensor,
    slots: torch.Tensor,
    out: torch.Tensor,
    scale: float,
    normalize_qk: bool,
) -> None:
    """Advances each sequence's slot of `pool` by one token, and writes the outputs to `out`.

    `qkv` is batch x (q, k and v of all heads, side by side), `a` and `b` are batch x value heads, and `a_log`
    and `dt_bias` have one item for each value head. `pool` is slots x value heads x V x K, and `slots` names
    each sequence's. A sequence whose slot is 0, or outside the pool, is padding: its output is zero.
    """
    if not takes(pool, slots):
        raise ValueError(
            f"pool must be slots x heads x V x K, with dense and aligned slots and K a multiple of {_CHUNK_ITEMS} "
            f"up to {_MAX_KEY_SIZE}, and slots an int32 vector; found {pool.dtype} of shape {tuple(pool.shape)} "
            f"and strides {pool.stride()}, and {slots.dtype} of shape {tuple(slots.shape)}"
        )
    slot_count, heads, value_size, key_size = pool.shape
    batch, values = slots.numel(), heads * value_size
    key_heads = max(1, (qkv.shape[-1] - values) // (2 * key_size))
    if heads % key_heads:
        raise ValueError(f"the {heads} value heads must be a multiple of the {key_heads} key heads")
    gpu = binding.gpu_of("pool", pool)
    if not gpu == slots.get_device() == out.get_device():
        raise ValueError(f"slots and out must be on {pool.device} with the pool")
    if out.dtype != qkv.dtype or out.numel() != batch * values or not out.is_contiguous():
        raise ValueError(
            f"out must be contiguous, with {batch} x {heads} x {value_size} items of {qkv.dtype}"
        )
    # fmt: off
    problem = _PROBLEM.pack(
        batch, key_heads, heads, key_size, value_size, bool(normalize_qk), scale,
        binding.ELEMENT_TYPES[pool.dtype], pool.data_ptr(), slot_count, pool.stride(0),
        slots.data_ptr(), slots.stride(0),
        out.data_ptr(),
        *_rows("qkv", qkv, (batch, 2 * key_heads * key_size + values), gpu),
        *_rows("a", a, (batch, heads), gpu),
        *_rows("b", b, (batch, heads), gpu),
        *_rows("a_log", a_log, (heads,), gpu),
        *_rows("dt_bias", dt_bias, (heads,), gpu),
    )
    # fmt: on
    if batch:
        kernel.launch(problem, gpu)


def _rows(name: str, tensor: torch.Tensor, shape: tuple[int, ...], gpu: int) -> tuple[int, int, int]:
    element_type, strides = binding.element_type(name, tensor), tensor.stride()
    if tensor.shape != shape or (shape[-1] > 1 and strides[-1] != 1) or tensor.get_device() != gpu:
        raise ValueError(
            f"{name} must have shape {shape}, with dense rows, on the pool's GPU; "
            f"found {tuple(tensor.shape)} with strides {strides} on {tensor.device}"
        )
    return tensor.data_ptr(), element_type, strides[0] if len(shape) > 1 else 0
