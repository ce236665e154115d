"""Moves between real releases of transformers and vLLM, by a changed recipe and a plain `pin`."""

import re

import pytest

from imagegate.config.repository import Repository
from imagegate.image.base.recipes import load_recipe
from tests.support.model_code import HASHES
from tests.support.workspace import PROJECT

# Neither check imports its package, so the bases need no dependencies, and few of its files.
TRANSFORMERS = """
    from: torch
    requirements: requirements.txt
    omit:
      - transformers/[!_m]*
      - transformers/modeling_*
      - transformers/models/[!loq]*/*
      - transformers/models/l[!a]*/*
      - transformers/models/o[!l]*/*
      - transformers/models/qwen2*/*
      - transformers/models/*/modular_*
"""
VLLM = """
    from: debian
    requirements: requirements.txt
    omit:
      - vllm/*.so
      - vllm/[!_dmv]*
      - vllm/vllm*
      - vllm/distributed/[!_p]*
      - vllm/model_executor/[!_l]*
      - vllm/model_executor/layers/[!_s]*
      - vllm/models/[!_d]*
      - vllm/v1/[!_aw]*
"""


@pytest.fixture
def move_to(workspace, engine):
    """Puts a release into the recipe `upstream`. The bases are removed afterwards."""
    workspace.copy_from(PROJECT, ["imagegate.yaml", "overlays", "scripts", "images/recipes"])
    bases = []

    def move(release):
        line = f"{release} --hash=sha256:{HASHES[release]}\n"
        workspace.write({"images/recipes/upstream/requirements.txt": line})
        bases.append(load_recipe(Repository(workspace.root), "upstream").reference)

    yield move
    for base in bases:
        engine.remove(str(base))


def describe(workspace, recipe, overlay, stage):
    variant = f"{{base: {{recipe: upstream}}, overlays: [{overlay}], stages: [{stage}]}}"
    workspace.write({"images/recipes/upstream/recipe.yaml": recipe, "images/real/image.yaml": variant})


def test_a_newer_transformers_is_pinned_cleanly_and_the_patch_is_proved_again(workspace, move_to):
    describe(workspace, TRANSFORMERS, "gdn-stability", "{name: gdn, script: scripts/check_gdn.py}")
    move_to("transformers==5.16.1")
    workspace.run("pin")
    move_to("transformers==5.27.1")

    outcome = workspace.run("pin", "--json")

    move = outcome.json["move"]
    assert move["packages"] == [{"name": "pypi/transformers", "before": "5.16.1", "after": "5.27.1"}]
    assert {edit["fate"] for edit in move["edits"]} == {"applies"}
    [floor] = [e for e in move["edits"] if e["id"] == "g-floor" and e["file"].endswith("_qwen3_5.py")]
    assert "-    g = g.cumsum(dim=-1)" in floor["upstream"]
    workspace.run("pin", "--check")
    [stage] = workspace.run("verify", "--json").json["stages"]
    assert (stage["result"], stage["cached"]) == ("passed", False)
    assert "gdn-stability" in stage["summary"]


def test_a_newer_vllm_reports_the_one_lost_anchor_and_leaves_the_pins(workspace, move_to):
    describe(workspace, VLLM, "prefill-trace", "{name: files, check: files}")
    move_to("vllm==0.33.0")
    workspace.run("pin")
    before = (workspace.root / "pins/real.yaml").read_bytes()
    move_to("vllm==0.35.0")

    outcome = workspace.run("pin", "--json", status=3)

    [lost] = [edit for edit in outcome.json["move"]["edits"] if edit["fate"] == "drifted"]
    assert (lost["id"], lost["file"]) == ("indexer-topk", "vllm/model_executor/layers/sparse_attn_indexer.py")
    shown = outcome.stderr.partition("  drifted ")[2]
    assert re.search(r"^ +- +ops\.top_k_per_row_prefill\(", shown, re.MULTILINE)
    assert outcome.json["move"]["packages"] == [{"name": "pypi/vllm", "before": "0.33.0", "after": "0.35.0"}]
    assert (workspace.root / "pins/real.yaml").read_bytes() == before
