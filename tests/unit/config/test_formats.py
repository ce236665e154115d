"""Configuration and pins as each release wrote them. Those files never change: a new format gets new ones."""

import json
import shutil

import msgspec
import pytest

from imagegate.config.repository import Repository
from imagegate.image.base.recipes import load_recipe
from imagegate.image.inputs import inputs_of
from imagegate.image.variant import Variant
from imagegate.kernels.plan import load_plans
from imagegate.verify.definition import definitions
from tests.support.workspace import PROJECT

STORED = sorted((PROJECT / "tests/formats").glob("repository-*"))


def as_read(folder):
    """All that imagegate makes of the repository, with the hashes that stored evidence is matched by."""
    repository = Repository(folder)
    target = Variant.load(repository, "app")
    plans = load_plans(repository, target.config, False)
    read = {
        "policy": repository.config(),
        "variant": target.config,
        "overlays": [overlay.definition for overlay in target.overlays],
        "toolchains": [plan.toolchain for plan in plans],
        "pins": target.pins,
        "recipe hash": load_recipe(repository, "debian").hash,
        "build hashes": [target.pins.build_hash(), target.pins.build_hash(["trace"])],
        "checks": {s.name: [s.version, definitions(target)[s.name]] for s in target.stages},
    }
    return json.loads(msgspec.json.encode(read))


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_repository_means_what_it_meant(folder):
    then, now = json.loads((folder / "as-read.json").read_text()), as_read(folder)
    # A check that has raised its version since must still know the evidence of its earlier one.
    target = Variant.load(Repository(folder), "app")
    now["checks"] = {name: [v, definitions(target, v)[name]] for name, (v, _) in then["checks"].items()}
    assert now == then


def test_the_fingerprints_that_evidence_and_bans_are_matched_by_do_not_move():
    """Only raising a check's version may change its line. Evidence under the earlier one is then stale."""
    target = Variant.load(Repository(STORED[0]), "app")
    found = {"inputs": inputs_of(target).hash, **definitions(target)}
    assert found == json.loads((PROJECT / "tests/contract/fingerprints.json").read_text())


def test_any_change_to_what_a_stage_runs_changes_its_definition_alone(tmp_path):
    folder = shutil.copytree(STORED[-1], tmp_path / "copy")
    changes = [
        ("scripts/limits.json", "1", "2", {"answer"}),
        ("scripts/answer.py", "assert", "assert not", {"answer"}),
        ("images/app/image.yaml", "user: 1000", "user: 0", {"answer"}),
        ("kernels/scale/scale.cu", "2.0f", "3.0f", {"ptx"}),
        ("pins/app.yaml", "/dist-packages/", "/site-packages/", {"files"}),
        ("images/app/image.yaml", "count_with: torch", "count_with: other", {"on-gpu"}),
        ("images/app/image.yaml", "python: python3", "python: python3.12", set(as_read(folder)["checks"])),
    ]
    for name, old, new, voided in changes:
        before = as_read(folder)["checks"]
        (folder / name).write_text((folder / name).read_text().replace(old, new))
        assert {stage for stage, now in as_read(folder)["checks"].items() if now != before[stage]} == voided
