"""The overlay fused-kernels and its stage, on the real transformers, with the kernels emulated on the CPU."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from imagegate.overlay.outcome import try_overlay
from tests.support import overlays, shipped_kernels
from tests.support.workspace import PROJECT

# One process for all cases, since the imports take longer than the models.
SCENARIOS = """
import json
import check_fused, check_model, gdn_decode, moe_topk_softmax_v3, torch
from tests.support.shipped_kernels import take_cpu_for_gpu
from transformers import fused_kernels

def missed():
    found = [m for moe in expected for m in check_fused.measure(moe, expected[moe], "cpu")]
    return {m.name: m.value for m in found if not m.holds}

def launches_of(work):
    before = gdn_decode.kernel.launches, moe_topk_softmax_v3.kernel.launches
    work()
    return [gdn_decode.kernel.launches - before[0], moe_topk_softmax_v3.kernel.launches - before[1]]

def tokens():
    return check_model.generate(check_model.tiny_model(), "cpu")[0].tolist()

torch.set_num_threads(1)
take_cpu_for_gpu(gdn_decode), take_cpu_for_gpu(moe_topk_softmax_v3)
expected = {moe: check_fused.logits_of(check_fused.tiny_model(moe), "cpu") for moe in (False, True)}
results = {"fallback": missed(), "tokens": [tokens()]}

fused_kernels._on_gpu = lambda tensor: True
results["fused"] = missed()
results["generating"] = launches_of(lambda: results["tokens"].append(tokens()))
model = check_fused.tiny_model(True)
results["training"] = launches_of(lambda: model(torch.arange(8)[None]).logits.sum().backward())
results["router learns"] = bool(model.model.layers[0].mlp.gate.weight.grad.any())

right = gdn_decode.gdn_decode
gdn_decode.gdn_decode = lambda q, k, v, g, *rest: right(q, k, v, 0.99 * g, *rest)
results["slower decay"] = missed()
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    shipped_kernels.install_emulated(site, lanes=32)
    installed = Path(find_spec("transformers").origin).parent
    shutil.copytree(installed, site / "transformers", copy_function=os.symlink)
    overlay = overlays.shipped("fused-kernels")
    before = {
        path: (site / path).read_bytes() if (site / path).exists() else None for path in overlay.paths()
    }
    outcome = try_overlay(overlay, before)
    assert outcome.ok, outcome.reports
    for path, data in outcome.files.items():
        (site / path).unlink(missing_ok=True)
        (site / path).write_bytes(data)
    folders = [site, PROJECT, PROJECT / "scripts", *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    printed = subprocess.check_output([sys.executable, "-B", "-c", SCENARIOS], env=env, text=True)
    return json.loads(printed.splitlines()[-1])


def test_both_models_launch_each_kernel_as_often_as_they_should_and_keep_their_logits(results):
    assert results["fused"] == {}


def test_a_silent_fallback_fails_the_stage_though_the_logits_are_right(results):
    assert results["fallback"] == {
        "Qwen3.5: launches of gdn_decode": 0,
        "Qwen3.5-MoE: launches of gdn_decode": 0,
        "Qwen3.5-MoE: launches of moe_topk_softmax": 0,
    }


def test_a_decay_that_is_one_percent_off_fails_the_stage(results):
    assert set(results["slower decay"]) == {
        "Qwen3.5: error of the logits",
        "Qwen3.5-MoE: error of the logits",
    }


def test_generate_uses_the_kernel_and_gives_the_same_tokens(results):
    # Three layers of four are recurrent, and the prompt gives the first of 16 tokens.
    assert results["generating"] == [3 * 15, 0]
    assert results["tokens"][0] == results["tokens"][1]


def test_training_keeps_to_torch_since_no_gradient_flows_through_a_kernel(results):
    assert results["training"] == [0, 0]
    assert results["router learns"]
