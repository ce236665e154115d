"""scripts/check_gdn.py, on real model code and on the edits that sites make to it."""

import json
import math
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import pytest

from tests.support import model_code
from tests.support.workspace import PROJECT

SCRIPT = PROJECT / "scripts" / "check_gdn.py"
CHUNKED, RECURRENT = "_torch_chunk_gated_delta_rule", "_torch_recurrent_gated_delta_rule"
CUMSUM = "g = g.clamp(min=-30.0).cumsum(dim=-1)"
GATE = "g = -self.A_log.float().clamp(max=80.0).exp() * F.softplus(a.float() + self.dt_bias)"
RIGHT, NOT_RUN, WRONG = 0, 2, 4


@dataclass(frozen=True)
class Verdict:
    status: int
    summary: str
    errors: dict


@pytest.fixture(scope="module")
def script():
    return model_code.load(SCRIPT)


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    return model_code.vendor_source(tmp_path_factory.mktemp("transformers"))


@pytest.fixture(scope="module")
def guarded(upstream):
    floored = changed(upstream, "g = g.cumsum(dim=-1)", CUMSUM)
    return changed(floored, "A_log.float().exp()", "A_log.float().clamp(max=80.0).exp()")


@pytest.fixture
def check(script, tmp_path, monkeypatch):
    def run(source, *arguments):
        monkeypatch.setenv("IMAGEGATE_RESULTS", str(tmp_path / "results.json"))
        if source is not None:
            (tmp_path / "model.py").write_bytes(source if isinstance(source, bytes) else source.encode())
            arguments = (f"--file={tmp_path / 'model.py'}", *arguments)
        status = script.main(["--device=cpu", *arguments])
        results = json.loads((tmp_path / "results.json").read_text())
        errors = {each["name"].removeprefix("error, "): each["value"] for each in results["measurements"]}
        return Verdict(status, results["summary"], errors)

    return run


def changed(source, old, new):
    assert old in source
    return source.replace(old, new)


def with_gate(source, statements, elsewhere=""):
    """Put other statements in place of the first of the layer's two gates, and other members in its class."""
    source = source.replace(GATE, textwrap.indent(textwrap.dedent(statements), " " * 12).strip(), 1)
    return source + textwrap.indent(textwrap.dedent(elsewhere), " " * 4)


def test_upstream_is_wrong_on_exactly_the_extreme_inputs(check, upstream):
    verdict = check(upstream)
    assert verdict.status == WRONG
    assert verdict.errors["mild decay"] < 1e-6
    assert verdict.errors["initial range, A up to 16"] < 1e-6
    assert verdict.errors["one g of -1e6"] > 1e-3
    assert verdict.errors["40 g's of -1000"] > 1e-4
    assert math.isnan(verdict.errors["g of -inf"])
    assert math.isnan(verdict.errors["A_log past float32's exp"])
    assert f"{CHUNKED} is wrong. one g of -1e6: error 0.0" in verdict.summary
    assert RECURRENT not in verdict.summary


def test_fault_08_twin_with_harmless_guards_is_right(check, guarded):
    assert check(guarded).status == RIGHT


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("attn = -((k_beta", "attn = ((k_beta", id="substitution's sign"),
        pytest.param("= row + (row", "= row - (row", id="row's sign"),
        pytest.param(CUMSUM, "g = g.clamp(-0.5, 0.5).cumsum(dim=-1)", id="g to 0.5"),
        pytest.param(CUMSUM, f"{CUMSUM}.clamp(-12, 12)", id="cumulative sum to 12"),
        pytest.param(CUMSUM, "g = g.clamp(min=-5).cumsum(dim=-1)", id="floor of -5"),
        pytest.param("else initial_state.to(value)", "else 0 * initial_state.to(value)", id="state ignored"),
        pytest.param("return core_attn_out, last_state", "return core_attn_out, 2 * last_state", id="state"),
        pytest.param("for i in range(1, chunk_size)", "for i in range(1, min(64, chunk_size))", id="size 64"),
    ],
)
def test_fault_08_a_finite_and_wrong_function_is_refused(check, guarded, old, new):
    verdict = check(changed(guarded, old, new), f"--function={CHUNKED}")
    assert verdict.status == WRONG
    assert max(value for value in verdict.errors.values() if math.isfinite(value)) > 1e-3


def test_fault_08_a_wrong_single_step_is_refused(check, guarded):
    verdict = check(changed(guarded, "(v_t - kv_mem)", "(v_t + kv_mem)"))
    assert verdict.status == WRONG
    assert f"{RECURRENT} is wrong" in verdict.summary
    assert CHUNKED not in verdict.summary


def test_fault_08_a_clamp_on_a_log_is_refused_by_the_stage_and_unseen_by_function(check, guarded):
    source = changed(guarded, "clamp(max=80.0)", "clamp(-5, 5)")
    verdict = check(source)
    assert verdict.status == WRONG
    assert "gate at line" in verdict.summary
    assert verdict.errors["A_log up to 12, float32"] > 0.1
    assert check(source, f"--function={CHUNKED}").status == RIGHT


@pytest.mark.parametrize("pad", ["0", "chunk_size - sequence_length % chunk_size - 1"])
def test_a_crash_on_some_lengths_is_wrong_and_on_all_is_no_verdict(check, guarded, pad):
    source = changed(guarded, "(chunk_size - sequence_length % chunk_size) % chunk_size", pad)
    verdict = check(source, f"--function={CHUNKED}")
    assert verdict.status == (WRONG if pad == "0" else NOT_RUN)
    assert "RuntimeError" in verdict.summary


GATES = {
    "local": (
        "A = self.A_log.float().clamp(BOUNDS)\ng = -A.exp() * F.softplus(a.float() + self.dt_bias)",
        "",
    ),
    "steps": (
        """
        x = F.softplus(a[:, :length].float() + self.dt_bias.view(1, 1, -1))
        rate = torch.exp(torch.clamp(self.A_log.to(torch.float32), BOUNDS)) * x
        g = (-rate).unsqueeze(0).contiguous()
        """,
        "",
    ),
    "in place": (
        "A = self.A_log.float().clone()\nA.clamp_(BOUNDS)\n"
        "g = F.softplus(a.float() + self.dt_bias)\ng *= -A.exp()",
        "",
    ),
    "decay": (
        "g = (-self.A_log.float().clamp(BOUNDS).exp() * F.softplus(a.float() + self.dt_bias)).exp_()",
        "",
    ),
    "cached": (
        "g = self.minus_a * F.softplus(a.float() + self.dt_bias)",
        "def after_loading(self):\n    self.minus_a = -self.A_log.float().clamp(BOUNDS).exp()\n",
    ),
    "method": (
        "g = -self.rate() * F.softplus(a.float() + self.dt_bias)",
        "def rate(self):\n    return self.A_log.float().clamp(BOUNDS).exp()\n",
    ),
    "attribute": (
        "g = -self.A_log.float().clamp(*self.bounds).exp() * F.softplus(a.float() + self.dt_bias)",
        "bounds = (BOUNDS)\n",
    ),
    "helper": ("g, beta = _gating(self.A_log, a, self.in_proj_b(hidden_states), self.dt_bias)", ""),
    "one branch": (
        """
        if self.training:
            A = self.A_log.float().clamp(max=80)
        else:
            A = self.A_log.float().clamp(BOUNDS)
        g = -A.exp() * F.softplus(a.float() + self.dt_bias)
        """,
        "",
    ),
}
GATING_HELPER = """

def _gating(rate, x, y, bias):
    return -rate.float().clamp(BOUNDS).exp() * F.softplus(x.float() + bias), y.sigmoid()
"""


@pytest.fixture
def gate_errors(script, tmp_path):
    """The largest excess over a limit, of all the file's gates."""

    def run(source):
        (tmp_path / "model.py").write_text(source)
        judged = script.judge_gates(script.Source(tmp_path / "model.py"), "cpu")
        return max(error.excess for errors in judged.values() for error in errors)

    return run


@pytest.mark.parametrize("spelling", GATES)
def test_the_gate_is_followed_however_it_is_spelt(gate_errors, guarded, spelling):
    source = with_gate(guarded, *GATES[spelling]) + GATING_HELPER
    assert gate_errors(source.replace("BOUNDS", "-80, 80")) < 1
    assert gate_errors(source.replace("BOUNDS", "-5, 5")) > 100


@pytest.mark.parametrize(
    ("statements", "right"),
    [
        (f"{GATE}\ng = g.clamp(min=-30)", True),
        (f"{GATE}\ng = g.clamp(-0.5, 0.5)", False),
        (f"{GATE}\nif not EMERGENCY:\n    g = g.clamp(-0.5, 0.5)", False),
        (f"{GATE}\nif EMERGENCY:\n    g = g.clamp(-0.5, 0.5)", True),
        (f"a = a.clamp(-2, 2)\n{GATE}", False),
        (GATE.replace("-self", "self"), False),
        (GATE.replace("A_log.float()", "A_log"), False),
        (GATE.replace(" + self.dt_bias", ""), False),
        (GATE.replace(".clamp(max=80.0)", "") + "\ng = torch.nan_to_num(g, nan=0.0)", True),
    ],
)
def test_what_is_done_to_the_gate_before_its_use_counts(gate_errors, guarded, statements, right):
    assert (gate_errors(with_gate(guarded, statements) + "EMERGENCY = False\n") < 1) == right


def test_a_file_with_no_gate_does_not_pass_the_stage(check, guarded):
    verdict = check(guarded.partition("class GatedDeltaNet")[0])
    assert verdict.status == NOT_RUN
    assert "found no expression that turns A_log into g" in verdict.summary


SITE_HEAD = '''\
# -*- coding: latin-1 -*-
"""Modèle."""
import contextlib, functools, importlib, os, sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Optional

import ixformer.functions as ixf
from vllm.attention import AttentionMetadata
from vllm.bi100_env import env_bool
from vllm.bi100_profile import timed, timer
from vllm.logger import init_logger
from .interfaces import *
from .numbers import FLOOR_SCALE, negate

open(MARKER, "w").close()
if not ixf.device_count():
    sys.exit("no card")
logger = init_logger(__name__)
try:
    from vllm import corex_gdn_chunk as _native
    _HAVE_NATIVE = True
except ImportError as error:
    logger.warning("no native kernel: %s", error)
    _HAVE_NATIVE = False
_late = None
with contextlib.suppress(ImportError):
    _late = importlib.import_module("vllm.corex_gdn_late")
_EMERGENCY = env_bool("BI100_GDN_EMERGENCY", False)
_LIMITS = {}
_LIMITS["floor"] = float(os.environ.get("BI100_GDN_FLOOR", "3"))
_scale = None


def _set_up():
    global _scale
    _scale = FLOOR_SCALE


_set_up()


@dataclass(frozen=True)
class _Bounds:
    low: float
    metadata: Optional[AttentionMetadata] = None


def _counted(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper


@timed("floor")
@_counted
def _floor(g: "Tensor", metadata: AttentionMetadata | None = None):
    try:
        import ixformer.inference
        return ixformer.inference.floor(g)
    except ImportError:
        logger.debug("falling back for %s", g)
    if _HAVE_NATIVE or _late is not None:
        return _native.floor(g)
    with timer("floor"):
        return negate(negate(g)).clamp(min=_Bounds(-0.5 if _EMERGENCY else -_LIMITS["floor"] * _scale).low)
'''


@pytest.fixture
def site_file(guarded, tmp_path):
    (tmp_path / "numbers.py").write_text("import ixformer\nFLOOR_SCALE = 10\ndef negate(x):\n    return -x\n")
    body = changed(guarded, CUMSUM, "g = _floor(g).cumsum(dim=-1)")
    body = changed(body, f"def {CHUNKED}", f"@torch.compile\n@torch.no_grad()\ndef {CHUNKED}")
    layer = "class Layer{0}(ixf.Module):\n    size = ixf.warp()\n    def forward(self):\n        pass\n"
    filler = "".join(layer.format(number) for number in range(750))
    text = SITE_HEAD.replace("MARKER", repr(str(tmp_path / "imported"))) + body + filler
    return text.replace("\n", "\r\n").encode("latin-1")


def test_a_site_file_is_judged_without_running_its_imports(check, site_file, tmp_path):
    assert check(site_file).status == RIGHT
    assert not (tmp_path / "imported").exists()


def test_a_site_files_switches_take_their_real_values(check, site_file, monkeypatch):
    on_by_default = changed(site_file, b'EMERGENCY", False', b'EMERGENCY", True')
    assert check(on_by_default, f"--function={CHUNKED}").status == WRONG
    monkeypatch.setenv("BI100_GDN_FLOOR", "0.1")
    assert check(site_file, f"--function={CHUNKED}").status == WRONG


@pytest.mark.parametrize(
    ("branch", "status"),
    [("g = vendor.floor(g)", RIGHT), ("g = g.clamp(min=-40)", RIGHT), ("g = g.clamp(min=-0.5)", WRONG)],
)
def test_both_sides_of_a_branch_on_the_hardware_are_judged(check, guarded, branch, status):
    source = changed(guarded, CUMSUM, f"if vendor.present():\n        {branch}\n    {CUMSUM}")
    assert check(f"import vendor\n{source}", f"--function={CHUNKED}").status == status


def test_a_chunk_size_that_the_hardware_would_choose_is_given(check, guarded):
    source = changed(guarded, "chunk_size=64", "chunk_size=0")
    source = changed(
        source, "    pad_size =", "    chunk_size = chunk_size or policy.chunk_size\n    pad_size ="
    )
    assert check(f"from vendor import policy\n{source}", f"--function={CHUNKED}").status == RIGHT


def test_a_later_definition_wins_as_it_would_on_import(check, guarded):
    rebound = (
        f"_inner = {CHUNKED}\ndef {CHUNKED}(q, k, v, g, beta):\n    return _inner(q, k, v, g / 2, beta)[0]\n"
    )
    assert check(guarded + rebound, f"--function={CHUNKED}").status == WRONG
    assert check(guarded + rebound.replace("g / 2", "g"), f"--function={CHUNKED}").status == RIGHT


def test_a_method_that_takes_one_token_and_updates_its_state_in_place(check):
    source = textwrap.dedent("""
        import torch
        from vllm.layers import Base

        class Layer(Base):
            def step(self, q, k, v, g, beta, state, scale):
                q, k, v, g, beta = (x.squeeze(1).float() for x in (q, k, v, g, beta))
                state *= g.exp()[..., None, None]
                delta = beta[..., None] * (v - torch.einsum("bhk,bhkv->bhv", k, state))
                state += k[..., None] * delta[..., None, :]
                return torch.einsum("bhk,bhkv->bhv", q * scale, state)[:, None]
    """)
    assert check(source, "--function=Layer.step").status == RIGHT
    assert check(source.replace("state +=", "state -="), "--function=Layer.step").status == WRONG


@pytest.mark.parametrize(
    ("source", "function", "message"),
    [
        ("def f(:\n", "f", "cannot be read as Python"),
        ("\0", "f", "cannot be read as Python"),
        ("def my_delta_rule(): pass\n", "f", "does not define f. Its delta rules: my_delta_rule"),
        ("f = 3\n", "f", "is not a function"),
        ("from vendor import f\n", "f", "is not a function"),
        ("def f(x): return x\n", "f", "TypeError"),
        ("import sys\ndef f(*x): sys.exit(0)\n", "f", "SystemExit"),
        ("import vendor\ndef f(*x): return vendor.chunk(*x)\n", "f", "computes with vendor.chunk"),
    ],
)
def test_what_cannot_be_run_is_no_verdict(check, source, function, message):
    verdict = check(source, f"--function={function}")
    assert verdict.status == NOT_RUN
    assert message in verdict.summary


def test_a_module_is_found_as_python_would_and_its_package_is_not_run(
    check, guarded, upstream, tmp_path, monkeypatch
):
    for folder, source in (("behind", guarded), ("ahead", upstream)):
        (tmp_path / folder / "hardware/models").mkdir(parents=True)
        (tmp_path / folder / "hardware/__init__.py").write_text("raise SystemExit('no card')")
        (tmp_path / folder / "hardware/models/qwen.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / folder)
        assert check(None, "--module=hardware.models.qwen").status == (RIGHT if source is guarded else WRONG)
    assert check(None, "--module=hardware.models.absent").status == NOT_RUN


def test_an_installed_kernel_package_is_reported_as_not_judged(check, guarded, tmp_path, monkeypatch):
    decorated = changed(guarded, f"def {CHUNKED}", f'@prefer("chunk", "some_kernels")\ndef {CHUNKED}')
    source = f"from .hub import prefer\n{decorated}"
    assert "some_kernels" not in check(source, f"--function={CHUNKED}").summary
    (tmp_path / "some_kernels.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert "not judged: model.py: some_kernels is installed" in check(source, f"--function={CHUNKED}").summary


def test_a_lone_copy_runs_and_never_falls_back_from_the_gpu(guarded, tmp_path):
    (tmp_path / "model.py").write_text(guarded)
    argv = [sys.executable, shutil.copy(SCRIPT, tmp_path), "--file", "model.py", "--function", CHUNKED]
    options = {"cwd": tmp_path, "env": {**os.environ, "CUDA_VISIBLE_DEVICES": ""}, "capture_output": True}
    assert subprocess.run(argv, check=False, **options).returncode == RIGHT
    on_gpu = subprocess.run([*argv, "--device=cuda"], check=False, **options)
    assert (on_gpu.returncode, b"sees no GPU" in on_gpu.stderr) == (NOT_RUN, True)


def test_a_python_without_torch_gives_no_verdict():
    result = subprocess.run([sys.executable, "-S", "-I", SCRIPT], capture_output=True, text=True, check=False)
    assert (result.returncode, "has no torch" in result.stderr) == (NOT_RUN, True)
