"""The edits that bring whole files, and unified diffs."""

import io
import subprocess
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagegate.errors import BadInput, Drift
from imagegate.hashing import sha256
from imagegate.overlay import contents
from imagegate.overlay.diffs import unified
from imagegate.overlay.outcome import try_overlay
from imagegate.overlay.source import folder_overlay, read_overlay
from tests.support.overlays import FILE, complaint, overlay, patched

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
OLD = "".join(f"line_{number} = {number}\n" for number in range(20))
NEW = OLD.replace("= 2\n", "= 200\n").replace("line_17", "added = 1\nline_17")


def with_diff(text, **keys):
    return overlay({"diff": "fix.diff", "file": None, **keys}, beside={"fix.diff": text.encode()})


def diff_of(old, new, path=FILE):
    return unified.unified_diff({path: old.encode()}, {path: new.encode()})


def wheel(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in {"demo-1.dist-info/WHEEL": "", **files}.items():
            archive.writestr(name, text)
    return packed.getvalue()


def with_wheel(data, digest=None):
    return overlay(
        {"wheel": "demo.whl", "sha256": digest or sha256(data), "file": None}, beside={"demo.whl": data}
    )


def test_a_copy_adds_or_replaces_a_file_that_other_edits_then_see():
    source = overlay({"copy": "new.py"}, {"find": "1", "replace": "2"}, beside={"new.py": "x = 1\n"})
    for base in (None, b"old"):
        assert try_overlay(source, {FILE: base}).files == {FILE: b"x = 2\n"}


def test_copied_python_must_compile():
    assert "would not compile: line 1" in complaint(
        overlay({"copy": "a.py"}, beside={"a.py": "def f(:"}), None
    )


def test_two_edits_may_not_each_set_a_whole_file():
    assert "each set all of" in complaint(overlay({"copy": "a"}, {"delete": True}, beside={"a": ""}), "x")


def test_delete_removes_a_file():
    assert patched(overlay({"delete": True}), b"x = 1") is None


def test_a_folder_is_copied_with_its_modes_and_without_bytecode(workspace):
    workspace.write({"demo/a.py": "", "demo/run": "", "demo/__pycache__/a.pyc": ""})
    (workspace.root / "demo/run").chmod(0o755)
    outcome = try_overlay(folder_overlay("kit", workspace.root), {})
    assert (list(outcome.files), outcome.executable) == (["demo/a.py", "demo/run"], {"demo/run": True})


def test_a_link_may_not_bring_a_file_from_elsewhere(workspace, tmp_path):
    workspace.write({"overlay.yaml": "edits: [{id: a, file: a.txt, copy: link}]", "own": "x"})
    (workspace.root / "link").symlink_to("own")
    assert read_overlay(workspace.root).steps[0].content.data == b"x"
    (workspace.root / "own").rename(tmp_path / "elsewhere")
    (workspace.root / "own").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(BadInput, match="leads out of"):
        read_overlay(workspace.root)
    with pytest.raises(BadInput, match="leads out of"):
        folder_overlay("kit", workspace.root)


def prebuilt(**changes):
    files = {"a.so": b"a", "b.so": b"b"}
    listing = "".join(f"{sha256(data)}  {name}\n" for name, data in files.items())
    folder = {**files, "SHA256SUMS": listing, **{f"{name}.so": data for name, data in changes.items()}}
    beside = {f"libs/{name}": data for name, data in folder.items() if data}
    return overlay({"prebuilt": "libs", "file": "demo"}, beside=beside)


def test_fault_13_twin_prebuilt_files_that_agree_with_their_list_are_copied():
    assert try_overlay(prebuilt(), {}).files == {"demo/a.so": b"a", "demo/b.so": b"b"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"c": b"c"}, "c.so: is not listed"), ({"b": None}, "b.so: is listed"), ({"a": b"x"}, "a.so: differs")],
)
def test_fault_13_prebuilt_files_that_differ_from_their_list_are_drift(changes, message):
    with pytest.raises(Drift, match=message):
        prebuilt(**changes)


def test_a_wheel_is_unpacked_where_python_imports_from():
    source = with_wheel(wheel({"demo/a.py": "a = 1", "demo-1.data/platlib/demo/b.so": "b"}))
    assert try_overlay(source, {}).files == {
        "demo-1.dist-info/WHEEL": b"",
        "demo/a.py": b"a = 1",
        "demo/b.so": b"b",
    }


def test_a_wheel_with_another_hash_is_drift():
    with pytest.raises(Drift, match="does not have its pinned hash"):
        with_wheel(wheel({}), "0" * 64)


@pytest.mark.parametrize("name", ["../a.py", "/etc/a", "demo-1.data/scripts/run"])
def test_a_wheel_may_not_write_elsewhere(name):
    with pytest.raises(BadInput, match=r"outside the folders|not a file's path"):
        with_wheel(wheel({name: ""}))


def test_a_wheel_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(contents, "MOST_BYTES", 1000)
    with pytest.raises(BadInput, match="past the limit"):
        with_wheel(wheel({"zeros": "0" * 2000}))


@SEEDED
@given(st.integers(0, 250), st.binary(min_size=1, max_size=4), st.booleans())
def test_a_damaged_wheel_is_read_or_refused_and_never_crashes(offset, junk, cut):
    data = wheel({"demo/a.py": "a = 1\n" * 9})
    try:
        assert with_wheel(data[:offset] + junk + (b"" if cut else data[offset + len(junk) :])).steps
    except BadInput as error:
        assert error.remedy


@pytest.mark.parametrize("tool", [["diff", "-ruN"], ["git", "diff", "--no-index", "--no-prefix"]])
def test_the_diffs_of_real_tools_change_add_and_remove_files(workspace, tool):
    old = {FILE: OLD, "demo/gone.py": "x = 1\n", "demo/tail.py": "a\nb"}
    new = {FILE: NEW, "demo/new.py": "y = 1\n", "demo/tail.py": "a\nb\n"}
    workspace.write(
        {f"{side}/{path}": text for side, tree in (("a", old), ("b", new)) for path, text in tree.items()}
    )
    made = subprocess.run([*tool, "a", "b"], cwd=workspace.root, capture_output=True, text=True, check=False)
    source = with_diff(made.stdout)
    outcome = try_overlay(source, {path: text.encode() for path, text in old.items()})
    assert outcome.files == {"demo/gone.py": None, **{path: text.encode() for path, text in new.items()}}
    assert {report.state for report in try_overlay(source, outcome.files).reports} == {"present"}


def test_a_diff_applies_at_another_line_and_with_the_files_line_ends():
    before, after = (f"# moved\n{text}".replace("\n", "\r\n").encode() for text in (OLD, NEW))
    assert patched(with_diff(diff_of(OLD, NEW)), before) == after


def test_a_diff_adds_only_the_hunks_that_are_missing():
    assert patched(with_diff(diff_of(OLD, NEW)), OLD.replace("= 2\n", "= 200\n")) == NEW


def test_file_renames_the_file_of_a_diff():
    assert patched(with_diff(diff_of(OLD, NEW, "src/other.py"), file=FILE), OLD) == NEW


def test_fault_01_a_diff_with_changed_context_names_the_hunk_and_the_nearest_line():
    message = complaint(with_diff(diff_of(OLD, NEW)), OLD.replace("line_16 = 16", "line_16 = -16"))
    assert "expected 1 place for hunk 2, found 0" in message
    assert "nearest: line 17, line_16 = -16" in message


def test_a_hunk_that_fits_twice_goes_to_the_place_nearest_to_its_line():
    outcome = try_overlay(with_diff(diff_of(OLD, NEW)), {FILE: f"\n{OLD}{OLD}".encode()})
    assert outcome.files[FILE].decode() == f"\n{NEW}{OLD}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hello\n", "not a unified diff"),
        (diff_of(OLD, NEW).replace("+added = 1\n", "+added = 1\n+more = 2\n"), "as many lines"),
        (diff_of("a\n", "b\n") + "+c\n", "belongs to no hunk"),
        (diff_of(OLD, NEW)[:-30], "ends in the middle"),
        ("diff --git a/a b/a\nindex 1234567..89abcde\n", "no hunk follows"),
    ],
)
def test_a_damaged_diff_is_refused_with_its_line(text, message):
    with pytest.raises(BadInput, match=rf"fix\.diff:\d+: .*{message}"):
        with_diff(text)


LINES = st.lists(st.integers(0, 40), unique=True, min_size=1).map(lambda ns: "".join(f"{n}\n" for n in ns))


@SEEDED
@given(LINES, LINES, st.booleans(), st.booleans())
def test_a_diff_leads_from_its_old_text_to_its_new_one(old, new, old_unfinished, new_unfinished):
    old, new = old[: len(old) - old_unfinished], new[: len(new) - new_unfinished]
    if old != new:
        assert patched(with_diff(diff_of(old, new, "a.txt")), old, "a.txt") == new


@SEEDED
@given(st.integers(0, 300), st.integers(0, 20), st.text("@+-\\ ,019\n", max_size=5))
def test_a_damaged_diff_is_read_or_refused_and_never_crashes(offset, length, junk):
    text = diff_of(OLD, NEW)
    try:
        source = with_diff(text[:offset] + junk + text[offset + length :])
    except BadInput as error:
        assert error.remedy
    else:
        assert try_overlay(source, {FILE: OLD.encode()}).reports


@pytest.mark.parametrize("sides", [(None, b"x = 1\n"), (b"x = 1\n", None)], ids=["adds", "removes"])
def test_a_diff_of_a_whole_file_refuses_one_that_it_does_not_know(sides):
    source = with_diff(unified.unified_diff({FILE: sides[0]}, {FILE: sides[1]}))
    assert "is not what the diff starts from" in complaint(source, "x = 2\n")


HEADER = f"--- a/{FILE}\n+++ b/{FILE}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "@@ -1 +1 @@\n a\n", "changes nothing"),
        (HEADER + "@@ -1,2 +1,2 @@\n-a\n+b\n?c\n d\n", "as many lines"),
        (HEADER + "junk\n", "no hunk follows"),
        (HEADER + "@@ -1 +1 @@\n-a\n+b\njunk\n@@ -3 +3 @@\n", "belongs to no hunk"),
    ],
)
def test_no_part_of_a_diff_is_passed_over_in_silence(text, message):
    with pytest.raises(BadInput, match=message):
        with_diff(text)


def test_a_hunk_with_no_context_has_no_place():
    assert "needs context" in complaint(with_diff(HEADER + "@@ -1,0 +2 @@\n+b = 1\n"), "a = 1\n")


def test_a_hunk_is_not_taken_for_present_because_its_result_stands_elsewhere():
    assert patched(with_diff(HEADER + "@@ -2 +2 @@\n-a = 1\n+a = 2\n"), "a = 2\na = 1\n") == "a = 2\na = 2\n"


def test_a_diff_that_drops_the_last_line_end_does_so():
    assert patched(with_diff(diff_of("a = 1\n", "a = 2")), "a = 1\n") == "a = 2"


def test_only_python_that_the_overlay_brings_itself_must_compile():
    assert try_overlay(with_wheel(wheel({"demo/template.py": "{% if %}"})), {}).ok
    assert patched(overlay({"file": "a.txt", "copy": "a"}, beside={"a": "import ("}), b"", "a.txt")


def test_a_folder_past_the_limit_is_refused(workspace, monkeypatch):
    monkeypatch.setattr(contents, "MOST_FILES", 1)
    with pytest.raises(BadInput, match="past the limit"):
        folder_overlay("kit", workspace.write({"a": "", "b": ""}).root)
