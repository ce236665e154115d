"""One decoding step of Gated DeltaNet, in one launch."""

import struct
from pathlib import Path

import torch

from . import binding
from . import paged as paged

MAX_KEY_SIZE = 256
# The second and third dimensions of a CUDA grid.
MAX_BATCH = MAX_HEADS = 65535

# As GdnProblem in gdn_decode.cu.
_PROBLEM = struct.Struct("6i P4q P" + 5 * " Pi3q")

kernel = binding.Kernel(Path(__file__).parent, "gdn_decode")


def gdn_decode(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    state: torch.Tensor,
    normalize_qk: bool = False,
) -> torch.Tensor:
    """Advances `state` by one token, in place, and returns its output with the shape and type of `v`.

        S *= exp(g);  S += outer(k, beta * (v - k @ S));  out = (q / sqrt(K)) @ S

    `q` and `k` are batch x key heads x K, `v` is batch x value heads x V, `g` and `beta` are batch x value
    heads, and `state` is float32, batch x value heads x K x V. Neighbouring value heads share a key head.
    `normalize_qk` first scales `q` and `k` to unit length. The arithmetic is float32, and no gradient flows.
    """
    types = [
        binding.element_type("q", q),
        binding.element_type("k", k),
        binding.element_type("v", v),
        binding.element_type("g", g),
        binding.element_type("beta", beta),
    ]
    if getattr(state, "dtype", None) != torch.float32:
        raise TypeError(
            f"state must be a float32 tensor, not {getattr(state, 'dtype', type(state).__name__)}"
        )
    sizes = _sizes(q, k, v, g, beta, state)
    gpu = binding.gpu_of("state", state)
    if not gpu == q.get_device() == k.get_device() == v.get_device() == g.get_device() == beta.get_device():
        found = ", ".join(str(tensor.device) for tensor in (q, k, v, g, beta))
        raise ValueError(f"q, k, v, g and beta must be on {state.device} with the state, not on {found}")
    if not state.is_contiguous() and _overlaps_itself(state):
        raise ValueError(f"state is written in place, so its strides must not overlap: {state.stride()}")

    out = torch.empty_like(v, memory_format=torch.contiguous_format)
    if out.numel():
        # fmt: off
        problem = _PROBLEM.pack(
            *sizes, bool(normalize_qk),
            state.data_ptr(), *state.stride(),
            out.data_ptr(),
            q.data_ptr(), types[0], *q.stride(),
            k.data_ptr(), types[1], *k.stride(),
            v.data_ptr(), types[2], *v.stride(),
            g.data_ptr(), types[3], *g.stride(), 0,
            beta.data_ptr(), types[4], *beta.stride(), 0,
        )
        # fmt: on
        kernel.launch(problem, gpu)
    return out


def _sizes(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    state: torch.Tensor,
) -> tuple[int, int, int, int, int]:
    if state.dim() != 4:
        raise ValueError(f"state must be batch x value heads x K x V, not of shape {tuple(state.shape)}")
    if q.dim() != 3:
        raise ValueError(f"q must be batch x key heads x K, not of shape {tuple(q.shape)}")
    batch, value_heads, key_size, value_size = state.shape
    key_heads = q.shape[1]
    keys, values, gates = (batch, key_heads, key_size), (batch, value_heads, value_size), (batch, value_heads)
    found, expected = (q.shape, k.shape, v.shape, g.shape, beta.shape), (keys, keys, values, gates, gates)
    if found != expected:
        for name, shape, wanted in zip(("q", "k", "v", "g", "beta"), found, expected, strict=True):
            if shape != wanted:
                raise ValueError(
                    f"{name} must have shape {wanted} for a state of {tuple(state.shape)}, not {tuple(shape)}"
                )
    if key_heads == 0 or value_heads % key_heads:
        raise ValueError(f"the {value_heads} value heads must be a multiple of the {key_heads} key heads")
    if not 1 <= key_size <= MAX_KEY_SIZE:
        raise ValueError(f"K must be 1 to {MAX_KEY_SIZE}, not {key_size}")
    if batch > MAX_BATCH or value_heads > MAX_HEADS:
        raise ValueError(
            f"at most {MAX_BATCH} sequences and {MAX_HEADS} heads fit, not {batch} and {value_heads}"
        )
    return batch, key_heads, value_heads, key_size, value_size


def _overlaps_itself(tensor: torch.Tensor) -> bool:
    """False for any slice or permutation of a dense tensor; true for an expanded one."""
    extent = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False
