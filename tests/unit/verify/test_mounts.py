"""The hashes of what a stage mounts."""

import os
import shutil
from types import SimpleNamespace

import pytest

from imagegate.config.repository import Repository
from imagegate.config.stages import BaseStage, Mount
from imagegate.verify.mounts import mounted_files, reuse_key


def hashes(root, source="golden"):
    target = SimpleNamespace(repository=Repository(root))
    stage = BaseStage(name="s", mounts=(Mount(source=str(source), target="/golden"),))
    return mounted_files(target, stage), reuse_key(target, stage)


@pytest.fixture
def root(workspace):
    workspace.write({"golden/a": "1", "golden/deep/b": "2", os.fsdecode(b"golden/\xff"): "3", "blob": "4"})
    (workspace.root / "golden/link").symlink_to("../blob")
    (workspace.root / "golden/dangling").symlink_to("/in/another/mount")
    os.mkfifo(workspace.root / "pipe")
    return workspace.root


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda root: (root / "golden/deep/b").write_text("22"),
        lambda root: (root / "golden/a").rename(root / "golden/c"),
        lambda root: (root / "golden/a").unlink(),
        lambda root: (root / "golden/empty").mkdir(),
        lambda root: (root / "blob").write_text("44"),
    ],
)
def test_both_change_with_the_files(root, change, absolute):
    source = root / "golden" if absolute else "golden"
    before = hashes(root, source)
    assert all(before)
    assert hashes(root, source) == before
    change(root)
    assert not set(hashes(root, source)) & set(before)


def test_another_checkout_has_the_same_mounted_files_and_reuses_no_pass(root, tmp_path):
    shutil.copytree(root, tmp_path / "clone", symlinks=True, ignore=shutil.ignore_patterns("pipe"))
    os.utime(tmp_path / "clone/golden/a", (1, 1))
    here, there = hashes(root), hashes(tmp_path / "clone")
    assert (here[0] == there[0], here[1] == there[1]) == (True, False)


def test_a_single_file_counts_and_a_pipe_is_not_read(root):
    before = hashes(root, "blob")
    (root / "blob").write_text("55")
    assert not set(hashes(root, "blob")) & set(before)
    assert all(hashes(root, "pipe"))


@pytest.mark.parametrize("source", ["a-volume", "/on/another/host"])
def test_what_cannot_be_seen_has_no_reuse_key(root, source):
    assert hashes(root, source) == ("", None)
