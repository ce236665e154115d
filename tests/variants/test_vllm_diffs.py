"""Diffs between real releases of vLLM. `git apply` and `git merge-file` say what each must give."""

import random
import subprocess
from collections import Counter

import pytest

from imagegate.overlay.outcome import try_overlay
from imagegate.overlay.refresh.carrying import refresh
from imagegate.overlay.source import read_overlay
from tests.support.model_code import open_wheel
from tests.unit.overlay.test_diffs import run, write

SAMPLE = 60


@pytest.fixture(scope="module")
def versions():
    """Some files that differ in each of three releases."""
    with (
        open_wheel("vllm==0.31.0") as one,
        open_wheel("vllm==0.33.0") as two,
        open_wheel("vllm==0.35.0") as three,
    ):
        sums = [{member.filename: member.CRC for member in wheel.infolist()} for wheel in (one, two, three)]
        names = [
            n for n in sums[0] if n.endswith(".py") and len({each.get(n) for each in sums} - {None}) == 3
        ]
        chosen = random.Random(1).sample(sorted(names), SAMPLE)
        return {name: [wheel.read(name) for wheel in (one, two, three)] for name in chosen}


def overlay_of(folder, old, new):
    """Under a name that is not Python's, since only the bytes are judged, and half a change may not compile."""
    write(folder, {"a/f": old, "b/f": new, "fix/overlay.yaml": b"edits: [{id: up, diff: up.diff}]"})
    made = run(folder, "git", "diff", "--no-index", "--no-prefix", "a/f", "b/f", check=False)
    return read_overlay(write(folder, {"fix/up.diff": made}) / "fix")


def git_status(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False).returncode


def test_a_diff_applies_where_git_apply_does_with_the_same_bytes(versions, tmp_path):
    seen = Counter()
    for name, (first, second, third) in versions.items():
        for old, new, base in ((first, second, first), (second, third, first), (second, first, third)):
            outcome = try_overlay(overlay_of(tmp_path, old, new), {"f": base})
            applies = not git_status(write(tmp_path, {"f": base}), "apply", "fix/up.diff")
            # Git refuses a patch of which the file has a part already.
            assert (outcome.ok and not outcome.reports[0].merged) == applies, name
            assert not applies or outcome.files["f"] == (tmp_path / "f").read_bytes(), name
            seen[applies, base is old] += 1
    assert min(seen[True, True], seen[True, False], seen[False, False]) >= 20, seen


def test_a_refreshed_diff_agrees_with_git_merge_file_on_each_result_and_conflict(versions, tmp_path):
    seen = Counter()
    for number, (name, (ours, old, new)) in enumerate(versions.items()):
        folder = tmp_path / str(number)
        done = refresh(
            overlay_of(folder, old, ours), {"f": old}, {"f": new}, folder / "conflicts", folder / "scratch"
        )
        conflicts = git_status(
            write(folder, {"ours": ours, "old base": old, "new base": new}),
            "merge-file",
            "ours",
            "old base",
            "new base",
        )
        merged = (folder / "ours").read_bytes()
        if conflicts:
            assert list(done.conflicts.values()) == [merged], name
        else:
            assert (done.conflicts, try_overlay(done.source, {"f": new}).files) == ({}, {"f": merged}), name
            write(folder, {**done.files, "f": new})
            assert merged == new or (
                git_status(folder, "apply", "fix/up.diff"),
                (folder / "f").read_bytes(),
            ) == (0, merged)
        seen[bool(conflicts)] += 1
    assert min(seen[True], seen[False]) >= 10, seen
