"""Fits the paged step to the call that vLLM makes. The overlay fused-kernels-vllm puts it there."""

from collections.abc import Callable

import torch

from . import paged

_ARGUMENTS = {"mixed_qkv", "a", "b", "A_log", "dt_bias", "scale", "use_qk_l2norm_in_kernel"}
_ARGUMENTS |= {"initial_state", "ssm_state_indices", "out"}


def in_place_of(original: Callable[..., object]) -> Callable[..., object]:
    """Wraps `fused_recurrent_gated_delta_rule_packed_decode`, which still takes any pool that the kernel cannot."""

    def step(**call: torch.Tensor) -> object:
        pool, slots, out = call["initial_state"], call["ssm_state_indices"], call["out"]
        # An argument that a later vLLM adds must not be dropped.
        if call.keys() != _ARGUMENTS or not paged.takes(pool, slots):
            return original(**call)
        token = call["mixed_qkv"], call["a"], call["b"], call["A_log"], call["dt_bias"]
        scale, normalize = float(call["scale"]), bool(call["use_qk_l2norm_in_kernel"])
        paged.decode(*token, pool=pool, slots=slots, out=out, scale=scale, normalize_qk=normalize)
        return out, pool

    return step
