"""The prefill-trace overlay on the files of real vLLM releases."""

import ast
import re

import pytest

from tests.support import model_code
from tests.support.workspace import PROJECT, Workspace

COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "all_gatherv", "reduce_scatterv"]
RUNNER = "vllm/v1/worker/gpu/model_runner.py"
# What vLLM 0.33.0 has, file by file.
SPANS = {
    RUNNER: {"metadata.prepare": 3},
    "vllm/models/deepseek_v41/nvidia/flashinfer_sparse.py": {
        "sparse.dispatch.flashinfer": 4,
        "sparse.metadata_scan": 2,
    },
    "vllm/model_executor/layers/sparse_attn_indexer.py": {
        "indexer.gather": 1,
        "indexer.mqa": 1,
        "indexer.topk": 1,
        "indexer.candidate_select": 2,
        "indexer.candidate_mask": 2,
        "collective.indexer_exchange": 1,
    },
    "vllm/v1/attention/backends/mla/indexer.py": {"metadata.indexer_chunk": 1},
    "vllm/distributed/parallel_state.py": {f"collective.{name}": 1 for name in COLLECTIVES},
}


@pytest.fixture
def overlay(tmp_path):
    def run(version, *flags, status=0, added=""):
        model_code.unpack(f"vllm=={version}", tmp_path / "base", *SPANS)
        with (tmp_path / "base" / RUNNER).open("a") as runner:
            runner.write(added)
        roots = f"--source-root={tmp_path / 'base'}", f"--output-root={tmp_path / 'out'}"
        return Workspace(PROJECT).run(
            "overlay", "--name=prefill-trace", *roots, "--json", *flags, status=status
        )

    return run


def phases(path):
    found = re.findall(r'_trace\.(?:span|method)\("([\w.]+)"\)', path.read_text())
    return {name: found.count(name) for name in found}


def test_every_call_and_method_becomes_its_span(overlay, tmp_path):
    overlay("0.33.0", "--enabled")
    assert {name: phases(tmp_path / "out" / name) for name in SPANS} == SPANS
    text = (tmp_path / "out" / RUNNER).read_text()
    assert "@torch.inference_mode()\n    @_trace.step\n    def execute_model(" in text
    assert "        _trace.begin_step(input_batch, dummy_run)\n        attn_metadata = None\n" in text


def test_the_edits_use_only_what_the_helper_defines(overlay, tmp_path):
    overlay("0.33.0", "--enabled")
    helper = ast.parse((tmp_path / "out/vllm/v1/worker/gpu/dsv41_prefill_trace.py").read_text())
    public = {node.name for node in helper.body if isinstance(node, ast.FunctionDef) and node.name[0] != "_"}
    texts = [(tmp_path / "out" / name).read_text() for name in SPANS]
    assert {name for text in texts for name in re.findall(r"\b_trace\.(\w+)", text)} == public


def test_a_call_becomes_a_span_in_any_of_the_five_files(overlay, tmp_path):
    overlay(
        "0.33.0", "--enabled", added="def moved(ops):\n    ops.sparse_attention(ops.fp8_fp4_mqa_logits())\n"
    )
    assert phases(tmp_path / "out" / RUNNER) == {
        **SPANS[RUNNER],
        "sparse.dispatch.triton": 1,
        "indexer.mqa": 1,
    }


def test_switched_off_all_five_files_are_byte_identical(overlay, tmp_path):
    assert set(overlay("0.33.0").json["files"]) == set(SPANS)
    for name in SPANS:
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "base" / name).read_bytes()


def test_a_release_without_a_required_call_is_drift(overlay, tmp_path):
    outcome = overlay("0.35.0", "--enabled", status=3)
    assert "top_k_per_row_prefill" in outcome.json["error"]
    assert not (tmp_path / "out").exists()
