"""The `model` stage's script, with its tiny Qwen3.5."""

import json

import pytest
import torch
from transformers.models.qwen3_5 import modeling_qwen3_5

from tests.support import model_code
from tests.support.workspace import PROJECT


@pytest.fixture
def generate(tmp_path, monkeypatch):
    """Run the script, with this in place of the arguments g and beta of one of transformers' delta rules."""
    script = model_code.load(PROJECT / "scripts" / "check_model.py")

    def run(form="chunk", change=lambda g, beta: (g, beta), arguments=()):
        name = f"torch_{form}_gated_delta_rule"
        real = getattr(modeling_qwen3_5, name)
        with monkeypatch.context() as patch:
            patch.setenv("IMAGEGATE_RESULTS", str(tmp_path / "results.json"))
            patch.setattr(
                modeling_qwen3_5, name, lambda *x, g, beta, **rest: real(*x, *change(g, beta), **rest)
            )
            return script.main(arguments), json.loads((tmp_path / "results.json").read_text())

    return run


def test_fault_08_harmful_clamps_change_the_tokens_and_the_floor_does_not(generate):
    status, base = generate()
    assert status == 0
    assert generate("chunk", lambda g, beta: (g.clamp(min=-30), beta))[1]["outputs"] == base["outputs"]
    for form in ("chunk", "recurrent"):
        assert generate(form, lambda g, beta: (g.clamp(-0.5, 0.5), beta))[1]["outputs"] != base["outputs"]


def test_the_script_fails_on_nan_and_on_tokens_that_ignore_the_delta_rule(generate, monkeypatch):
    assert generate("chunk", lambda g, beta: (g * torch.nan, beta))[0] == 4
    monkeypatch.setattr(
        modeling_qwen3_5.Qwen3_5GatedDeltaNet, "forward", lambda _, hidden_states, **rest: hidden_states
    )
    status, results = generate()
    assert (status, results["measurements"][0]["value"]) == (4, 0)


def test_the_script_never_falls_back_from_the_gpu(generate, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, results = generate(arguments=["--device=cuda"])
    assert (status, "outputs" in results) == (2, False)
