"""Diffs as git and GNU diff write them. `git apply` says what each must give."""

import os
import random
import shutil
import subprocess

import pytest

from imagegate.config.overlay_pins import final_modes
from imagegate.errors import BadInput, Drift
from imagegate.overlay import folders
from imagegate.overlay.file_types import Link
from imagegate.overlay.outcome import failure_details, merged_hunks, try_overlay
from imagegate.overlay.source import link_paths, read_overlay
from imagegate.overlay.stack import apply_stack, pin_stack
from tests.support.overlays import overlay
from tests.unit.config.test_checkout import PEM, POINTER


def numbered(word, count=12):
    return "".join(f"{word}_{n} = {n}\n" for n in range(count)).encode()


CORE, NOISE = numbered("core"), b"\0" + random.Random(1).randbytes(3000)
START = {
    "demo/core.py": CORE,
    "demo/other.py": numbered("other"),
    "demo/empty.txt": b"",
    "demo/table.bin": NOISE,
    "demo/tool": (b"#!/bin/sh\n", 0o755),
    "demo/dos.txt": b"a\r\nb\r\n",
    "demo/latin.py": b"# coding: latin-1\nA = '\xe9'\n",
    "demo/marked.py": b"\xef\xbb\xbfA = 1\nB = 1\n",
    "demo/größe.py": b"N = 1\n",
    "demo/two words.txt": b"one\n",
}
EDITED = CORE.replace(b"= 5", b"= 50")
# Each is a list of commits. None removes a file.
HISTORIES = {
    "empty files": [{"demo/ops/__init__.py": b"", "demo/größer als.txt": b""}, {"demo/empty.txt": None}],
    "emptied and filled": [{"demo/core.py": b"", "demo/empty.txt": b"x\n"}],
    "modes": [{"demo/core.py": (EDITED, 0o755), "demo/tool": b"#!/bin/sh\n", "demo/run": (b"x\n", 0o755)}],
    "rename": [{"demo/tool": None, "demo/bin/neues gerät": (b"#!/bin/sh\n", 0o755)}],
    "rename with edits": [
        {"demo/core.py": EDITED},
        {"demo/core.py": None, "demo/kern.py": EDITED + b"more = 1\n"},
        {"demo/kern.py": EDITED + b"more = 2\n", "demo/core.py": b"from demo.kern import more\n"},
    ],
    "copy of an edited file": [{"demo/core.py": EDITED, "demo/twin.py": CORE + b"twin = 1\n"}],
    "binary": [
        {"demo/table.bin": NOISE[:900] + b"x" + NOISE[900:], "demo/new.bin": b"\0\1"},
        {"demo/new.bin": b"\0"},
    ],
    "deletions": [{"demo/core.py": EDITED}, {"demo/core.py": None, "demo/table.bin": None}],
    "one line three times": [{"demo/core.py": CORE.replace(b"= 5", b"= %d" % n)} for n in (51, 52, 53)],
    "appended, then changed": [{"demo/core.py": CORE + b"a = 1\n"}, {"demo/core.py": CORE + b"a = 2\n"}],
    "made, changed, removed": [
        {"demo/a.py": b"a = 1\n", "demo/b.py": b"b = 1\n"},
        {"demo/a.py": b"a = 2\n"},
        {"demo/b.py": None},
    ],
    "line ends": [
        {"demo/dos.txt": b"a\nb\n", "demo/new.bat": b"x\r\ny\r\n", "demo/two words.txt": b"one\r\n"}
    ],
    "encodings": [
        {"demo/latin.py": b"# coding: latin-1\nA = '\xe8'\n", "demo/marked.py": b"\xef\xbb\xbfA = 2\nB = 1\n"}
    ],
    "names": [{"demo/größe.py": b"N = 2\n", "demo/two words.txt": b"two\n", 'demo/"q".txt': b"q\n"}],
}
MESSAGE = "Change things\n\n- one\n+ two\n--- three\nrename from here\nBinary files a and b differ\nOnly in this: that"


def run(folder, *argv, check=True, **env):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), **env}
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, check=check).stdout


def git(folder, *arguments):
    return run(folder, "git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments)


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, str):
            path.symlink_to(content)
        elif content is not None:
            data, mode = content if isinstance(content, tuple) else (content, 0o644)
            path.write_bytes(data)
            path.chmod(mode)
    return folder


def tree(folder):
    files = (path for path in folder.glob("demo/**/*") if path.is_file())
    return {str(p.relative_to(folder)): (p.read_bytes(), bool(p.stat().st_mode & 0o100)) for p in files}


def history(folder, commits, start=START):
    git(write(folder, start), "init", "-q")
    for files in [{}, *commits]:
        git(write(folder, files), "add", "-A")
        git(folder, "commit", "-q", "--allow-empty", "-m", MESSAGE)
    return folder


def with_diff(data, **keys):
    return overlay({"diff": "up.diff", "file": None, **keys}, beside={"up.diff": data})


def applied(source, tmp_path, start=START):
    """The tree that the `overlay` command's output makes of `start`."""
    root, output = write(tmp_path / "ours", start), tmp_path / "output"
    outcome = try_overlay(source, folders.read_files(root, source.paths()))
    assert outcome.ok, failure_details([outcome])
    folders.write_files(output, folders.unwritten(output, outcome.contents), root, outcome)
    result = tree(root) | tree(output)
    for folder in (root, output):
        shutil.rmtree(folder)
    again = try_overlay(source, outcome.contents)
    assert again.contents == outcome.contents
    return {path: file for path, file in result.items() if outcome.contents.get(path, b"") is not None}


@pytest.mark.parametrize("name", HISTORIES)
def test_good_diffs_and_series_of_git_give_what_git_apply_does(name, tmp_path):
    author, first = history(tmp_path / "author", HISTORIES[name]), f"HEAD~{len(HISTORIES[name])}"
    whole = git(author, "diff", "--binary", "-C", first)
    oracle = write(tmp_path / "oracle", {**START, "up.diff": whole})
    git(oracle, "apply", "up.diff")
    git(author, "reset", "-q", "--soft", first)
    mnemonic = git(author, "-c", "diff.mnemonicPrefix=true", "diff", "--binary", "--cached")
    git(author, "reset", "-q", "--soft", "ORIG_HEAD")
    series = git(author, "format-patch", "--stdout", "-C", "--cover-letter", first)
    forms = [
        whole,
        mnemonic,
        series,
        git(author, "-c", "core.quotePath=false", "diff", "--binary", "--no-prefix", first),
        git(author, "log", "-p", "--binary", "--reverse", f"{first}.."),
    ]
    if name != "line ends":
        forms.append(b"\xef\xbb\xbf" + series.replace(b"\n", b"\r\n"))
    for form in forms:
        assert applied(with_diff(form), tmp_path) == tree(oracle), form


@pytest.mark.parametrize("seed", range(12))
def test_a_random_series_leads_to_its_last_commit_from_any_of_its_commits(seed, tmp_path):
    chance, lines, versions = random.Random(seed), numbered("core", 30).splitlines(keepends=True), []
    for number in range(5):
        for edit in range(chance.randint(1, 3)):
            at = chance.randrange(len(lines) + 1)
            lines[at : at + chance.randint(0, 2)] = [b"new_%d_%d = 0\n" % (number, edit)]
        versions.append({"demo/core.py": b"".join(lines)})
    author = history(tmp_path, versions[1:], versions[0])
    source = with_diff(git(author, "format-patch", "--stdout", "HEAD~4"))
    for version in versions:
        outcome = try_overlay(source, version)
        assert outcome.files == versions[-1], failure_details([outcome])
        assert {r.state for r in outcome.reports} == {"present" if version is versions[-1] else "applied"}


@pytest.mark.parametrize(
    "order", [None, "# ours\n0001-Change-things.patch -p1\n\n0002-Change-things.patch\n"]
)
def test_a_folder_of_patches_applies_in_order(order, tmp_path):
    author = history(tmp_path / "author", HISTORIES["appended, then changed"])
    folder = write(
        tmp_path / "up", {"overlay.yaml": b"edits: [{id: up, diff: patches}]", "patches/.DS_Store": b"\0"}
    )
    git(author, "format-patch", "--cover-letter", "-o", str(folder / "patches"), "HEAD~2")
    write(folder, {"patches/series": order.encode(), "patches/README": b"Ours.\n"} if order else {})
    assert applied(read_overlay(folder), tmp_path) == tree(author)


@pytest.mark.parametrize("zone", ["UTC0", "CST-8", "PST8", "NPT-5:45"])
@pytest.mark.parametrize(
    ("old", "new", "inside"), [("a", "b", ""), ("old", "new", ""), ("demo.orig", "demo", "demo")]
)
def test_good_diff_of_two_folders_in_any_time_zone(zone, old, new, inside, tmp_path):
    changes = {
        "demo/core.py": EDITED,
        "demo/other.py": None,
        "demo/neu ü.py": b"x = 1\n",
        "demo/größe.py": b"N = 2\n",
    }
    for name, files in ((old, START), (new, {**START, **changes, "demo/.DS_Store": b"\0"})):
        shutil.move(write(tmp_path / "staged" / name, files) / inside, tmp_path / name)
    # A reproducible image dates its real files as `diff -N` does absent ones.
    os.utime(tmp_path / old / ("core.py" if inside else "demo/core.py"), (0, 0))
    source = with_diff(
        run(tmp_path, "diff", "-ruN", old, new, check=False, TZ=zone), strip=1 if old == "old" else None
    )
    assert applied(source, tmp_path) == tree(write(tmp_path / "expected", START | changes))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"csrc/ops.cu": b"int x;\n"}, r"csrc/ops\.cu: the image holds this source only compiled"),
        ({"demo/table.bin": b"\0"}, r"demo/table\.bin: .*--binary"),
        ({"demo/notes": PEM}, "demo/notes holds a private key"),
        ({"demo/weights.bin": POINTER}, r"demo/weights\.bin is a Git LFS pointer"),
    ],
)
def test_a_part_of_a_git_diff_that_cannot_arrive_is_named_and_can_be_left_out(change, message, tmp_path):
    made = git(history(tmp_path, [{"demo/core.py": EDITED, **change}]), "diff", "HEAD~")
    with pytest.raises(BadInput, match=message):
        with_diff(made)
    assert try_overlay(with_diff(made, file="demo/core.py"), START).files == {"demo/core.py": EDITED}
    assert try_overlay(with_diff(made, exclude=list(change)), START).files == {"demo/core.py": EDITED}


@pytest.mark.parametrize(
    ("flags", "change", "named"),
    [
        (["-ru"], {"demo/new.py": b"x = 1\n"}, "demo/new.py: is in one tree only"),
        (["-ruN"], {"demo/table.bin": b"\0"}, "demo/table.bin: the diff says that it differs"),
        (["-ruN", "--no-dereference"], {"demo/other.py": "core.py"}, "demo/other.py: changes its type"),
        (["-rcN"], {}, "a context diff"),
    ],
)
def test_what_gnu_diff_only_remarks_on_is_named(flags, change, named, tmp_path):
    write(tmp_path / "a", START)
    write(tmp_path / "b", {**START, "demo/core.py": EDITED, **change})
    with pytest.raises(BadInput, match=named):
        with_diff(run(tmp_path, "diff", *flags, "a", "b", check=False))


@pytest.mark.parametrize(
    ("commits", "base", "message"),
    [
        ("binary", {"demo/table.bin": NOISE + b"x"}, "is not what the diff starts from"),
        (
            "rename with edits",
            {"demo/kern.py": b"theirs = 1\n"},
            "is not what the diff makes of demo/core.py",
        ),
        ("rename with edits", {"demo/core.py": None}, "the file does not exist"),
        (
            "one line three times",
            {"demo/core.py": CORE.replace(b"= 5", b"= 9")},
            "hunk 1 of the patch at line",
        ),
        (
            [{"demo/core.py": numbered("core", 11)}],
            {"demo/core.py": CORE.replace(b"= 11", b"= 0")},
            "found 0",
        ),
    ],
)
def test_a_diff_does_not_fit_another_base(commits, base, message, tmp_path):
    commits = HISTORIES[commits] if isinstance(commits, str) else commits
    source = with_diff(git(history(tmp_path, commits), "format-patch", "--stdout", f"HEAD~{len(commits)}"))
    assert message in "\n".join(failure_details([try_overlay(source, START | base)]))


@pytest.mark.parametrize("name", ["added.py", "new.py"], ids=["first", "last"])
def test_a_remark_of_gnu_diff_in_another_language_is_named(name, tmp_path):
    write(tmp_path / "a", START)
    write(tmp_path / "b", {**START, "demo/core.py": EDITED, f"demo/{name}": b"x = 1\n"})
    made = run(tmp_path, "diff", "-ru", "a", "b", check=False).replace(b"Only in", b"Nur in")
    with pytest.raises(BadInput, match=f"is not in the diff: Nur in b/demo: {name}"):
        with_diff(made)


def test_a_changed_mode_is_pinned():
    def with_mode(old, new):
        return with_diff(f"diff --git a/demo/tool b/demo/tool\nold mode {old}\nnew mode {new}\n".encode())

    base, stack = {"demo/tool": b"x"}, {"on": ["fix"], "variant": "app"}
    pins = pin_stack([with_mode(100644, 100755)], base)
    assert apply_stack([with_mode(100644, 100755)], base, pins=pins, **stack).executable == {"demo/tool"}
    with pytest.raises(Drift, match="demo/tool: its mode is not the pinned one"):
        apply_stack([with_mode(100755, 100644)], base, pins=pins, **stack)


def test_a_later_copy_pins_a_mode_that_a_diff_has_pinned(tmp_path):
    cleared = with_diff(b"diff --git a/demo/tool b/demo/tool\nold mode 100755\nnew mode 100644\n")
    edit = b"{overrides: [fix], edits: [{id: tool, file: demo/tool, copy: tool}]}"
    copied = read_overlay(write(tmp_path / "later", {"overlay.yaml": edit, "tool": (b"y", 0o755)}))
    assert final_modes(pin_stack([cleared, copied], {"demo/tool": b"x"}), ()) == {"demo/tool": True}


def test_links_are_made_moved_and_removed_as_git_does(tmp_path):
    start = {**START, "demo/old.py": "core.py", "demo/moved.py": "core.py", "demo/was.py": "core.py"}
    change = {"demo/new.py": "core.py", "demo/other.py": "nowhere", "demo/old.py": None}
    author = history(
        tmp_path / "author", [{**change, "demo/moved.py": "tool", "demo/was.py": b"a = 1\n"}], start
    )
    source, root = with_diff(git(author, "diff", "--no-renames", "HEAD~")), write(tmp_path / "ours", start)

    outcome = try_overlay(source, folders.read_files(root, source.paths(), link_paths([source])))

    assert outcome.files == folders.read_files(author, source.paths(), source.paths())
    assert {report.state for report in try_overlay(source, outcome.contents).reports} == {"present"}
    folders.write_files(
        tmp_path / "out", folders.unwritten(tmp_path / "out", outcome.contents), root, outcome
    )
    assert os.readlink(tmp_path / "out/demo/other.py") == "nowhere"
    assert not try_overlay(source, {**START, "demo/moved.py": Link.to("elsewhere")}).ok


def test_into_and_exclude_place_a_pull_request_in_its_package(tmp_path):
    start = {"core.py": CORE, "tests/test_core.py": CORE, "docs/a/b.md": CORE, "ops/fast.cu": CORE}
    made = git(history(tmp_path, [dict.fromkeys(start, EDITED)], start), "diff", "HEAD~")
    keys = {"into": "demo", "optional": True}

    half = try_overlay(with_diff(made, exclude=["tests/*", "docs"], **keys), START)
    assert "demo/ops/fast.cu: the image holds this source only compiled" in failure_details([half])[0]
    whole = try_overlay(with_diff(made, exclude=["tests/*", "docs", "*.cu"], **keys), START)
    assert (whole.ok, whole.files) == (True, {"demo/core.py": EDITED})


def test_the_hunks_that_upstream_has_merged_are_named(tmp_path):
    old = numbered("core", 30)
    upstream = old.replace(b"= 25", b"= 0")
    made = git(
        history(tmp_path, [{"demo/core.py": upstream.replace(b"= 5", b"= 0")}], {"demo/core.py": old}),
        "diff",
        "HEAD~",
    )
    reports = try_overlay(with_diff(made), {"demo/core.py": b"# moved\n" + upstream}).reports
    assert merged_hunks(reports) == ["fix, edit e1: demo/core.py already has hunk 2"]


def test_a_hunk_for_the_end_of_a_file_goes_nowhere_else_unless_pins_have_it(tmp_path):
    source = with_diff(git(history(tmp_path, [{"demo/core.py": CORE + b"ours = 1\n"}]), "diff", "HEAD~"))
    grown = {"demo/core.py": CORE + b"theirs = 1\n"}
    assert "it is for the start or the end of the file" in failure_details([try_overlay(source, grown)])[1]
    assert try_overlay(source.as_pinned(pin_stack([source], START)), grown).ok


@pytest.mark.parametrize("seed", range(40))
def test_where_context_repeats_each_hunk_goes_where_git_puts_it(seed, tmp_path):
    chance, block = random.Random(seed), numbered("same", 9).splitlines(keepends=True)
    old = [b"first\n", *block * 6, b"last\n"]
    new = list(old)
    for copy in chance.sample(range(6), 3):
        new[copy * 9 + 5] = b"ours_%d\n" % copy * chance.randint(1, 9)
    moved = [old[0], *[b"more\n"] * chance.randint(0, 14), *old[1:]]
    write(tmp_path, {"a/f": b"".join(old), "b/f": b"".join(new), "f": b"".join(moved)})
    made = run(tmp_path, "diff", "-u", "a/f", "b/f", check=False)
    git(write(tmp_path, {"up.diff": made}), "apply", "up.diff")
    assert try_overlay(with_diff(made), {"f": b"".join(moved)}).files == {"f": (tmp_path / "f").read_bytes()}
