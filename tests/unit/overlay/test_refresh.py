"""Overlays carried over to a new base, with no image."""

import pytest

from imagegate.overlay.outcome import failure_details, try_overlay
from imagegate.overlay.refresh.carrying import refresh
from imagegate.overlay.source import read_overlay
from tests.unit.overlay.test_diffs import git, history, numbered, write

FILE, OLD = "demo/core.py", numbered("core", 30)


def changed(*lines, to=b"-1", text=OLD):
    for line in lines:
        text = text.replace(b"core_%d = %d\n" % (line, line), b"core_%d = %s\n" % (line, to))
    return text


def mailbox(tmp_path, commits, ends=b"\n"):
    author = history(tmp_path / "author", commits, {FILE: OLD, "tests/test.py": b""})
    mail = git(author, "format-patch", "--stdout", f"HEAD~{len(commits)}").replace(b"\n", ends)
    files = {"overlay.yaml": b"edits: [{id: up, diff: up.mbox, exclude: tests}]", "up.mbox": mail}
    return read_overlay(write(tmp_path / "fix", files))


def carried(source, new, tmp_path, old=None):
    old, new = ({**dict.fromkeys(source.paths()), **files} for files in (old or {FILE: OLD}, new))
    done = refresh(source, old, new, tmp_path / "conflicts", tmp_path / "scratch")
    return done, try_overlay(done.source, new)


@pytest.mark.parametrize("ends", [b"\n", b"\r\n"])
def test_a_series_keeps_its_commits_messages_and_excluded_parts(ends, tmp_path):
    commits = [{FILE: changed(5), "tests/test.py": b"kept = 1\n"}, {FILE: changed(5, 20)}]
    source, new = mailbox(tmp_path, commits, ends), {FILE: changed(3, 22, to=b"0")}
    assert not try_overlay(source, new).ok

    done, outcome = carried(source, new, tmp_path)

    assert outcome.files == {FILE: changed(5, 20, text=new[FILE])}, failure_details([outcome])
    [mail] = done.files.values()
    assert (mail.count(b"Subject: "), mail.count(b"+kept = 1" + ends)) == (2, 1)
    git(
        write(tmp_path / "oracle", {**new, "up.mbox": mail.replace(ends, b"\n")}),
        "apply",
        "--exclude=tests/*",
        "up.mbox",
    )
    assert (tmp_path / "oracle" / FILE).read_bytes() == outcome.files[FILE]


def test_patches_that_conflict_one_by_one_and_not_as_a_whole_are_merged(tmp_path):
    source, new = mailbox(tmp_path, [{FILE: changed(5, 20)}, {FILE: changed(20)}]), changed(5, to=b"0")
    assert carried(source, {FILE: new}, tmp_path)[1].files == {FILE: changed(20, text=new)}


def test_a_patch_that_upstream_has_merged_is_reported_as_present(tmp_path):
    new = {FILE: changed(7, to=b"0", text=changed(5))}
    _, outcome = carried(mailbox(tmp_path, [{FILE: changed(5)}]), new, tmp_path)
    assert (outcome.files, [report.state for report in outcome.reports]) == (new, ["present"])


def test_a_renamed_file_takes_upstreams_change_along(tmp_path):
    source, new = mailbox(tmp_path, [{FILE: None, "demo/kern.py": changed(5)}]), changed(7, to=b"0")
    assert carried(source, {FILE: new}, tmp_path)[1].files == {
        FILE: None,
        "demo/kern.py": changed(5, text=new),
    }


def test_a_conflict_is_marked_up_and_its_settled_file_is_taken(tmp_path):
    source, new = mailbox(tmp_path, [{FILE: changed(5)}]), {FILE: changed(5, to=b"0")}
    [(conflict, marked)] = carried(source, new, tmp_path)[0].conflicts.items()
    assert b"<<<<<<< ours\ncore_5 = -1\n=======\ncore_5 = 0\n>>>>>>> new base\n" in marked

    write(tmp_path, {conflict.path: marked})
    assert carried(source, new, tmp_path)[0].conflicts
    write(tmp_path, {conflict.path: changed(5, to=b"7")})
    assert carried(source, new, tmp_path)[1].files == {FILE: changed(5, to=b"7")}


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [(OLD, None, "no longer has it"), (OLD, b"\0", "no text"), (None, OLD, "the same lines")],
)
def test_a_copy_that_cannot_be_merged_is_a_conflict(old, new, reason, tmp_path):
    files = {"overlay.yaml": b"edits: [{id: all, file: demo, copy: tree}]", "tree/core.py": changed(5)}
    source = read_overlay(write(tmp_path / "fix", files))
    [conflict] = carried(source, {FILE: new}, tmp_path, {FILE: old})[0].conflicts
    assert reason in conflict.reason
