import subprocess
import sys

import pytest

from imagegate.config.repository import Repository
from imagegate.workflows.capture.overlay import with_overlay
from imagegate.workflows.variants import affecting
from tests.support.workspace import PROJECT

PINS = "format: 1\nvariant: {}\nbase: {{reference: b, id: x}}\n"


def git(workspace, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], cwd=workspace.root, check=True, capture_output=True)


@pytest.fixture
def three(workspace):
    return workspace.write(
        {
            "imagegate.yaml": "",
            "noxfile.py": "from imagegate import sessions\nsessions.register()\n",
            "images/a/image.yaml": "{base: b, overlays: [fix], stages: [{name: s, script: scripts/s.py}]}",
            "images/child/image.yaml": "{extends: a, overlays: [], stages: [{name: g, check: files, needs: gpu}]}",
            "images/unpinned/image.yaml": "{base: b, context: [site], requirements: extra.txt}",
            "overlays/fix/overlay.yaml": "",
            "scripts/s.py": "",
            **{f"pins/{name}.yaml": PINS.format(name) for name in ("a", "child")},
        }
    )


@pytest.mark.parametrize(
    ("changed", "selected"),
    [
        ("README.md", ""),
        ("overlays/fix/overlay.yaml", "a"),
        ("overlays/fix-2/overlay.yaml", ""),
        ("images/a/Dockerfile.j2", "a child"),
        ("images/child/image.yaml", "child"),
        ("pins/a.yaml", "a"),
        ("scripts/s.py", "a child"),
        ("site/deep/file", "unpinned"),
        ("extra.txt", "unpinned"),
        ("images/shared.j2", "a child unpinned"),
        ("images/recipes/unused/recipe.yaml", ""),
        ("pins/keys/ci.pub", "a child unpinned"),
    ],
)
def test_a_file_selects_the_variants_that_it_goes_into(three, changed, selected):
    repository = Repository(three.root)
    assert [
        name for name in repository.variant_names() if affecting(repository, name, [changed])
    ] == selected.split()


def test_headers_and_parent_recipes_count_for_the_shipped_variant():
    used = ["images/recipes/debian/recipe.yaml", "kernels/common/lanes.cuh", "src/imagegate/errors.py"]
    unused = ["images/recipes/bi100-stand-in/recipe.yaml", "docs/ci.md"]
    assert affecting(Repository(PROJECT), "cpu", used + unused) == used


def test_the_matrix_follows_git_and_holds_only_pinned_variants(three):
    both = [{"variant": "a", "gpu": False}, {"variant": "child", "gpu": True}]
    assert three.run("variants", "--changed-since", "", "--json").json["matrix"] == {"include": both}
    git(three, "init")
    git(three, "add", ".")
    git(three, "commit", "-m", "first")
    assert three.run("variants", "--changed-since=HEAD", "--json").json["matrix"] == {"include": []}
    git(three, "mv", "overlays/fix/overlay.yaml", "moved.yaml")
    three.write({"site/née": ""})
    found = three.run("variants", "--changed-since=HEAD", "--json").json
    assert {variant["name"]: variant["changed"] for variant in found["variants"]} == {
        "a": ["overlays/fix/overlay.yaml"],
        "unpinned": ["site/née"],
    }
    assert found["matrix"] == {"include": both[:1]}
    assert "shallow clone" in three.run("variants", "--changed-since=nowhere", status=2).stderr


def nox(workspace, *arguments):
    argv = [sys.executable, "-m", "nox", *arguments]
    return subprocess.run(argv, cwd=workspace.root, capture_output=True, text=True, check=False)


def test_nox_has_four_sessions_for_each_pinned_variant_and_promotes_only_when_asked(three):
    listed = [
        " ".join(line.split()[:2]) for line in nox(three, "--list").stdout.splitlines() if " -> " in line
    ]
    steps = ["* pins", "* build", "* verify", "- promote"]
    assert listed == [f"{step}({variant})" for step in steps for variant in ("a", "child")]


def test_with_nothing_pinned_a_session_fails_and_is_not_skipped(three):
    for path in three.root.glob("pins/*"):
        path.unlink()
    done = nox(three, "-s", "pins(a)")
    assert done.returncode == 1
    assert "a is not pinned" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("base: b  # é\noverlays: [fix]  # why\n", "base: b  # é\noverlays: [fix, new]  # why\n"),
        ("base: b\r\noverlays: []\r\n", "base: b\r\noverlays: [new]\r\n"),
        ("overlays:\n  - fix  # why\nbase: b\n", "overlays:\n  - fix  # why\n  - new\nbase: b\n"),
        ("base: b\noverlays:\n- fix", "base: b\noverlays:\n- fix\n- new"),
        ("overlays:\n  # - old\nbase: b\n", "overlays: [new]\n  # - old\nbase: b\n"),
        (
            "x-all: &all [fix]\nbase: b\noverlays: *all\n",
            "x-all: &all [fix]\nbase: b\noverlays: [fix, new]\n",
        ),
        ("# head\nextends: a\n", "# head\noverlays: [fix, new]\nextends: a\n"),
        ("{base: b}", "{overlays: [new], base: b}"),
    ],
)
def test_capture_lists_its_overlay_and_keeps_the_files_layout(three, before, after):
    three.write({"images/v/image.yaml": before.encode()})
    assert with_overlay(Repository(three.root), "v", "new") == after.encode()
