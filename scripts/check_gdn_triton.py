#!/usr/bin/env python3
"""Run vLLM's Triton kernels that compute the Gated DeltaNet gate, against the float64 recurrence.

They run on the CPU under TRITON_INTERPRET=1, or on the GPU with --device=cuda. vLLM turns Triton off
where it finds no GPU, so the kernels' files are loaded without the rest of vLLM.

Status 0 is right, 4 is wrong, 2 is could not be run. It needs check_gdn.py beside it.
"""

import argparse
import ast
import functools
import importlib
import os
import sys
import types
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from check_gdn import (
    FLOAT32_LIMIT,
    CannotRun,
    Error,
    as_cannot_run,
    choose_device,
    locate,
    report,
    unit,
)

OPS = "vllm.third_party.flash_linear_attention.ops"
LAYERS = "vllm.model_executor.layers.mamba.gdn"
# On a GPU, the prefill kernel compiles only if the two sizes are equal.
HEADS, KEY_SIZE, VALUE_SIZE = 4, 64, 64
SCALE = KEY_SIZE**-0.5
# For each head, A_log and a.
CASES: dict[str, tuple[Sequence[float], Sequence[float]]] = {
    "initial range, A up to 16": ([-4, 0, 1.5, 2.75], [1, -1, 0, -3]),
    # A clamp at 5, say, would be finite and wrong on these.
    "A_log from -8 to 8": ([-8, -6, 6, 8], [15, 15, -5, -5]),
    "A_log past float32's exp": ([89, 89, 100, 100], [-300, 0, -300, 4]),
}


@dataclass(frozen=True)
class Token:
    """One token's inputs. The state is [slot, head, V, K], and slot 0 means none."""

    q: Any
    k: Any
    v: Any
    a: Any
    b: Any
    a_log: Any
    dt_bias: Any
    state: Any

    @classmethod
    def draw(cls, a_log: Sequence[float], a: Sequence[float], device: str) -> "Token":
        normal = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
        q, k, v = (normal(1, HEADS, size) for size in (KEY_SIZE, KEY_SIZE, VALUE_SIZE))
        gate = [torch.tensor([a]), normal(1, HEADS), torch.tensor(a_log), torch.full([HEADS], 0.25)]
        return cls(*(x.float().to(device) for x in (q, k, v, *gate, normal(2, HEADS, VALUE_SIZE, KEY_SIZE))))

    @property
    def packed(self) -> Any:
        return torch.cat([x.flatten(1) for x in (self.q, self.k, self.v)], dim=1)

    def integers(self, values: object) -> Any:
        return torch.tensor(values, dtype=torch.int32, device=self.q.device)

    def after_summed_gate(self, g: Any) -> Any:
        """The next state, with the error that `g` would give a mild gate after it in a chunk's cumulative sum."""
        mild = torch.full_like(g, -0.5)
        lost = (g + mild - g) - mild
        return self.next_state(g) * lost[0, :, None, None].exp()

    def next_state(self, g: Any = None) -> Any:
        if g is None:
            g = -self.a_log.double().exp() * torch.nn.functional.softplus(self.a.double() + self.dt_bias)
        state = self.state[1].double() * g[0, :, None, None].double().exp()
        key = unit(self.k[0].double())[..., None]
        correction = self.b[0, :, None, None].double().sigmoid() * (self.v[0, ..., None] - state @ key)
        return state + correction * key.transpose(-1, -2)


def packed_decode(module: Any, t: Token) -> Any:
    out = t.v.new_empty(1, 1, HEADS, VALUE_SIZE)
    module.fused_recurrent_gated_delta_rule_packed_decode(
        t.packed, t.a, t.b, t.a_log, t.dt_bias, SCALE, t.state, out, t.integers([1]), True
    )
    return t.state[1]


def sigmoid_gating(module: Any, t: Token) -> Any:
    options = {
        "initial_state": t.state,
        "ssm_state_indices": t.integers([1]),
        "use_qk_l2norm_in_kernel": True,
    }
    module.fused_sigmoid_gating_delta_rule_update(
        t.a_log, t.a, t.b, t.dt_bias, t.q[None], t.k[None], t.v[None], **options
    )
    return t.state[1]


def prefill(module: Any, t: Token) -> Any:
    g = module.fused_post_conv_prep(t.packed, t.a, t.b, t.a_log, t.dt_bias, HEADS, KEY_SIZE, VALUE_SIZE)[3]
    return t.after_summed_gate(g)


def olmo_gating(module: Any, t: Token) -> Any:
    return t.after_summed_gate(module.fused_olmo_hybrid_gdn_gating(t.a_log, t.a, t.b, t.dt_bias)[0][0])


def speculative_decode(module: Any, t: Token) -> Any:
    slots = t.integers([[1]]), t.integers([0, 1]), t.integers([1])
    norm = torch.ones_like(t.v), t.v.new_ones(VALUE_SIZE), torch.empty_like(t.v)
    module.fused_gdn_decode_post_conv_mtp_triton(
        t.packed, t.a, t.b, t.a_log, t.dt_bias, *slots, t.state, *norm, SCALE, 1e-6, "silu"
    )
    return t.state[1]


KERNELS: dict[str, Callable[[Any, Token], Any]] = {
    "fused_recurrent": packed_decode,
    "fused_sigmoid_gating": sigmoid_gating,
    "fused_gdn_prefill_post_conv": prefill,
    "fused_gdn_decode_post_conv_mtp": speculative_decode,
    "olmo_gdn_linear_attn": olmo_gating,
}
# vLLM 0.26.0 does not have it yet.
MAY_BE_ABSENT = "fused_gdn_decode_post_conv_mtp"


def find_files() -> dict[str, Path]:
    """Returns the file of each kernel that this vLLM has."""
    files = {}
    for name in KERNELS:
        if file := locate(f"{OPS}.{name}") or locate(f"{LAYERS}.{name}"):
            files[name] = file
        elif name != MAY_BE_ABSENT:
            raise CannotRun(f"{sys.executable} finds no {name} in {OPS} or {LAYERS}")
    return files


def stand_in_for_the_rest_of_vllm(folder: Path) -> None:
    """Leave the kernels' folder importable, with only what they take from vLLM around it."""
    import triton
    import triton.language.extra.libdevice

    language = triton.language
    provided: dict[str, dict[str, Any]] = {
        "vllm": {},
        "vllm.triton_utils": {"triton": triton, "tl": language, "tldevice": language.extra.libdevice},
        # These two only choose tile sizes.
        "vllm.platforms": {"current_platform": types.SimpleNamespace(is_cuda=lambda: False)},
        "vllm.utils.platform_utils": {"num_compute_units": lambda _: 1},
        OPS: {"__path__": [str(folder)]},
        f"{OPS}.utils": {"is_gather_supported": hasattr(language, "gather")},
    }
    for name, attributes in provided.items():
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(attributes)


def gating_of_layer(file: Path) -> Any:
    """Returns a module of only the gating functions, since a layer's file imports most of vLLM."""
    tree = ast.parse(file.read_bytes())
    tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef) and "gating" in node.name]
    module = types.ModuleType(file.stem)
    provided = sys.modules["vllm.triton_utils"]
    vars(module).update(torch=torch, triton=provided.triton, tl=provided.tl)
    exec(compile(tree, file, "exec"), vars(module))
    return module


def judge(file: Path, device: str) -> list[Error]:
    is_layer = file.parent.name == "gdn"
    module = gating_of_layer(file) if is_layer else importlib.import_module(f"{OPS}.{file.stem}")
    if device == "cpu" and hasattr(module, "exp"):
        # The interpreter replaces tl.exp during a launch, which an alias made at import does not follow.
        name = module.exp.__name__
        vars(module)["exp"] = lambda x: getattr(module.tl, name)(x)  # noqa: PLW0108
    errors = []
    for case, (a_log, a) in CASES.items():
        token = Token.draw(a_log, a, device)
        true = token.next_state()
        found = KERNELS[file.stem](module, token)
        errors.append(Error(case, float((found - true).norm() / true.norm()), FLOAT32_LIMIT))
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    os.environ["TRITON_INTERPRET"] = "1" if device == "cpu" else "0"
    # The interpreter computes with NumPy, which warns of the overflows that are being tested.
    warnings.simplefilter("ignore", RuntimeWarning)
    judged, not_run = {}, []
    try:
        choose_device(device)
        files = find_files()
        stand_in_for_the_rest_of_vllm(files["fused_recurrent"].parent)
        for file in files.values():
            judged[file.name] = judge(file, device)
    except Exception as error:
        not_run.append(str(as_cannot_run(error)))
    return report(judged, not_run, [], device)


if __name__ == "__main__":
    sys.exit(main())
