#!/usr/bin/env python3
"""gdn_decode loads precompiled, and follows the float64 recurrence over several steps, also in a CUDA graph.

Status 0 is done, 4 is wrong, 2 is could not be run.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from gpu_stage import Measurement, Wrong, captured, relative_error, require_precompiled, run

# The state is float32 whatever the inputs are. The output is rounded to their type.
STATE_TOLERANCE = 1e-5
OUTPUT_TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
STEPS = 3

Decode = Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Case:
    batch: int
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    dtype: torch.dtype = torch.float32
    normalize: bool = True
    strided: bool = False

    def state(self, device: str) -> torch.Tensor:
        state = torch.randn(self.batch, self.value_heads, self.key_size, self.value_size, device=device)
        return state.mT.contiguous().mT if self.strided else state

    def token(self, device: str) -> list[torch.Tensor]:
        """q, k, v, g and beta. Decays run from none to total, and g stays float32 as in the model."""
        q, k = torch.randn(2, self.batch, self.key_heads, self.key_size, device=device) / self.key_size**0.5
        v = torch.randn(self.batch, self.value_heads, self.value_size, device=device)
        a, b = torch.randn(2, self.batch, self.value_heads, device=device)
        g = torch.where(a > 1.5, -torch.inf, -(2 * a - 2).exp())
        tensors = [
            (3 * q).to(self.dtype),
            (k / 2).to(self.dtype),
            v.to(self.dtype),
            g,
            b.sigmoid().to(self.dtype),
        ]
        return [tensor.repeat_interleave(2, -1)[..., 1::2] for tensor in tensors] if self.strided else tensors


MODEL = Case(2, 16, 32, 128, 128, torch.bfloat16)
SMALL_CASES = (
    Case(2, 1, 2, 128, 128),
    Case(2, 2, 6, 64, 64, torch.bfloat16),
    Case(1, 2, 2, 256, 72, torch.float16),
    Case(3, 2, 4, 16, 16, normalize=False),
    Case(2, 1, 3, 65, 36, torch.bfloat16, normalize=False),
    Case(2, 1, 2, 129, 33),
    Case(2, 3, 3, 1, 1),
    Case(2, 2, 4, 48, 40, torch.float16, strided=True),
)
# Each with the type of its pool.
PAGED_CASES = (
    (Case(3, 2, 4, 128, 128, torch.bfloat16), torch.float32),
    (Case(3, 1, 3, 128, 64), torch.bfloat16),
    (Case(2, 2, 2, 24, 33, torch.float16, normalize=False), torch.float16),
    (Case(4, 1, 2, 136, 40), torch.float32),
    (Case(2, 1, 2, 256, 8, torch.bfloat16), torch.bfloat16),
)


def reference_step(token: list[torch.Tensor], state: torch.Tensor, normalize: bool) -> torch.Tensor:
    """Advances a float64 `state` in place."""
    q, k, v, g, beta = (tensor.to(state) for tensor in token)
    if normalize:
        q, k = (vector / (vector.square().sum(-1, keepdim=True) + 1e-6).sqrt() for vector in (q, k))
    q, k = (vector.repeat_interleave(v.shape[1] // vector.shape[1], dim=1) for vector in (q, k))
    state *= g.exp()[..., None, None]
    delta = beta[..., None] * (v - torch.einsum("bhk,bhkv->bhv", k, state))
    state += k[..., None] * delta[..., None, :]
    return torch.einsum("bhk,bhkv->bhv", q / q.shape[-1] ** 0.5, state)


def errors(decode: Decode, case: Case, device: str) -> tuple[float, float]:
    """Of the state after the last step, and of the worst output."""
    torch.manual_seed(0)
    state = case.state(device)
    expected_state, output_errors = state.cpu().double(), []
    for _ in range(STEPS):
        token = case.token(device)
        out = decode(*token, state, case.normalize)
        if (out.dtype, out.shape) != (case.dtype, token[2].shape):
            raise Wrong(f"with {case}, the output is {out.dtype} of shape {tuple(out.shape)}")
        output_errors.append(relative_error(out, reference_step(token, expected_state, case.normalize)))
    return relative_error(state, expected_state), max(output_errors)


def replay_error(decode: Decode, case: Case) -> float:
    """Of the state, after a captured step is replayed."""
    state, token = case.state("cuda"), case.token("cuda")
    expected = state.cpu().double()
    graph = captured([lambda: decode(*token, state, case.normalize)])
    for _ in range(STEPS):
        graph.replay()
        reference_step(token, expected, case.normalize)
    return relative_error(state, expected)


def accuracy(decode: Decode, cases: tuple[Case, ...], device: str) -> list[Measurement]:
    found = {case: errors(decode, case, device) for case in cases}
    measurements = [
        Measurement("error of the state", max(state for state, _ in found.values()), max=STATE_TOLERANCE)
    ]
    for dtype, limit in OUTPUT_TOLERANCES.items():
        worst = max(output for case, (_, output) in found.items() if case.dtype == dtype)
        measurements.append(Measurement(f"error of the output in {dtype}", worst, max=limit))
    return measurements


def paged_errors(paged: Any, case: Case, pool_type: torch.dtype, device: str) -> tuple[float, float]:
    """Returns the errors of the pool and of the output, after one step in vLLM's layout."""
    torch.manual_seed(0)
    q, k, v, _, _ = case.token(device)
    a, b = (3 * torch.randn(case.batch, 2 * case.value_heads, device=device)).to(case.dtype).chunk(2, dim=1)
    a_log, dt_bias = torch.randn(2, case.value_heads, device=device) - 1
    # Without a cap, this head's gate is infinity times zero.
    a_log[0], dt_bias[0] = 100, -300
    # vLLM's slots lie apart. They are taken in reverse, and the last sequence is padding.
    shape = case.batch + 1, 2, case.value_heads, case.value_size, case.key_size
    memory = torch.randn(shape, device=device).to(pool_type)
    slots = torch.arange(case.batch, dtype=torch.int32, device=device).flip(0)

    expected, taken = memory.cpu().double(), slots.cpu().long()
    g = -a_log.double().exp() * torch.nn.functional.softplus(a.double() + dt_bias)
    states = expected[taken, 1].mT
    expected_out = reference_step([q, k, v, g, b.double().sigmoid()], states, case.normalize)
    expected[taken[:-1], 1], expected_out[-1] = states.mT[:-1], 0

    qkv, out = torch.cat([x.flatten(1) for x in (q, k, v)], dim=1), torch.full_like(v, torch.nan)
    options = {"scale": case.key_size**-0.5, "normalize_qk": case.normalize}
    paged.decode(qkv, a, b, a_log, dt_bias, pool=memory[:, 1], slots=slots, out=out, **options)
    return relative_error(memory, expected), relative_error(out, expected_out)


def paged_accuracy(paged: Any, device: str) -> list[Measurement]:
    measurements = []
    for case, pool_type in PAGED_CASES:
        pool, out = paged_errors(paged, case, pool_type, device)
        name = f"{case.key_size} x {case.value_size} in {pool_type}"
        measurements += [
            Measurement(f"error of a pool of {name}", pool, max=OUTPUT_TOLERANCES[pool_type]),
            Measurement(f"error of the output from {name}", out, max=OUTPUT_TOLERANCES[case.dtype]),
        ]
    return measurements


def check() -> tuple[str, list[Measurement]]:
    import gdn_decode

    require_precompiled(gdn_decode)
    measurements = accuracy(gdn_decode.gdn_decode, (MODEL, *SMALL_CASES), "cuda")
    replayed = replay_error(gdn_decode.gdn_decode, MODEL)
    measurements.append(Measurement("error of the state in a CUDA graph", replayed, max=STATE_TOLERANCE))
    measurements += paged_accuracy(gdn_decode.paged, "cuda")
    return f"the state is within {measurements[0].value:.1g} of the float64 recurrence", measurements


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    sys.exit(run(check))
