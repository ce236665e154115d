"""`imagegate overlay`, from a folder to a folder."""

import errno
import os

import pytest

from imagegate.config.pins import BasePin, Pins
from imagegate.hashing import sha256
from imagegate.host import storage
from imagegate.overlay import folders
from imagegate.overlay.outcome import Outcome
from imagegate.overlay.source import read_overlay
from imagegate.overlay.stack import pin_stack
from tests.support.overlays import overlay

CORE = b"""\
LIMIT = 1
def chunk_rule(g):
    return exchange_topk(g.cumsum(dim=-1))
def all_reduce():
    pass
"""
PATCHED = b"""\
from demo import trace
LIMIT = 2
def chunk_rule(g):
    return trace.span(exchange_topk)(g.clamp(min=-30.0).cumsum(dim=-1))
@trace.span
def all_reduce():
    pass
"""
HELPER = b"def span(function):\n    return function\n"
DEFINITION = "overlays/fix/overlay.yaml"


@pytest.fixture
def site(workspace):
    return workspace.write(
        {
            "imagegate.yaml": "",
            "in/demo/core.py": CORE,
            "overlays/fix/trace.py": HELPER,
            DEFINITION: """\
                edits:
                  - {id: floor, file: demo/core.py, inside: chunk_rule, count: 1,
                     match: "$G.cumsum($$$ARGS)", rewrite: "$G.clamp(min=-30.0).cumsum($$$ARGS)"}
                  - {id: text, file: demo/core.py, find: "LIMIT = 1", replace: "LIMIT = 2"}
                  - {id: uses, file: demo/core.py, add_import: "from demo import trace"}
                  - {id: calls, file: demo/core.py, wrap_calls: exchange_topk, with: "trace.span"}
                  - {id: body, file: demo/core.py, decorate: all_reduce, with: "trace.span"}
                  - {id: helper, file: demo/trace.py, copy: trace.py}
                """,
        }
    )


def run(site, *flags, source="in", output="out", name="fix", status=0):
    roots = [f"--source-root={source}", f"--output-root={output}"]
    return site.run("overlay", f"--name={name}", *roots, "--json", *flags, status=status)


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_pins(site):
    overlays = pin_stack([read_overlay(site.root / "overlays/fix")], {"demo/core.py": CORE})
    pins = Pins(format=1, variant="mini", base=BasePin(recipe="debian", hash="0"), overlays=overlays)
    site.write({"pins/mini.yaml": pins.to_yaml()})


def test_the_smallest_form_applies_and_then_is_present(site):
    (site.root / "in/demo/core.py").chmod(0o750)
    first = run(site).json
    assert tree(site.root / "out") == {"demo/core.py": PATCHED, "demo/trace.py": HELPER}
    assert (site.root / "out/demo/core.py").stat().st_mode & 0o777 == 0o750
    assert first["files"] == {"demo/core.py": sha256(PATCHED), "demo/trace.py": sha256(HELPER)}
    assert {(edit["state"], edit["matches"]) for edit in first["edits"]} == {("applied", 1)}
    assert run(site).json == first
    second = run(site, source="out", output="again").json
    assert ({edit["state"] for edit in second["edits"]}, second["files"]) == ({"present"}, first["files"])


def test_an_overlay_needs_no_release_repository(site):
    (site.root / "imagegate.yaml").unlink()
    assert run(site).json["files"] == run(site, name=site.root / "overlays/fix").json["files"]
    assert "Did you mean 'fix'?" in run(site, name="fxi", status=2).json["error"]


def test_dry_prints_the_diff_and_writes_nothing(site):
    before = tree(site.root)
    printed = site.run("overlay", "--name=fix", "--source-root=in", "--output-root=out", "--dry").stdout
    assert printed.startswith("--- a/demo/core.py\n+++ b/demo/core.py\n@@ ")
    assert "\n-LIMIT = 1\n" in printed
    assert "--- /dev/null\n+++ b/demo/trace.py\n" in printed
    assert tree(site.root) == before
    assert not (site.root / "out").exists()


def test_fault_01_drift_reports_every_edit_and_writes_nothing(site):
    site.edit("in/demo/core.py", "exchange_topk", "exchange_top_k")
    answer = run(site, status=3).json
    assert [edit["id"] for edit in answer["edits"] if edit["state"] != "applied"] == ["calls"]
    assert "nearest: line 3" in answer["error"]
    assert not (site.root / "out").exists()


def test_an_overlay_that_is_off_emits_its_bases_and_is_held_to_the_pins(site):
    site.edit(DEFINITION, "edits:", "enabled: false\nedits:")
    write_pins(site)
    run(site, "--pins=pins/mini.yaml")
    assert tree(site.root / "out") == {"demo/core.py": CORE}
    assert run(site, "--pins=pins/mini.yaml", "--enabled", output="on").json["files"][
        "demo/core.py"
    ] == sha256(PATCHED)
    site.write({"in/demo/core.py": CORE + b"# changed\n"})
    assert "the base's file changed" in run(site, "--pins=pins/mini.yaml", output="new", status=3).text


def test_fault_07_a_crlf_checkout_is_named(site):
    write_pins(site)
    site.write({DEFINITION: (site.root / DEFINITION).read_bytes().replace(b"\n", b"\r\n")})
    run(site, "--pins=pins/mini.yaml")
    site.write({"overlays/fix/trace.py": HELPER.replace(b"\n", b"\r\n")})
    assert "line ends are the only difference" in run(site, "--pins=pins/mini.yaml", status=3).text


@pytest.mark.parametrize("output", ["in", "in/out", "overlays/out", "link/out"])
def test_an_output_inside_the_source_or_the_overlays_is_refused(site, output):
    (site.root / "link").symlink_to("in")
    before = tree(site.root)
    assert "lies inside" in run(site, output=output, status=2).text
    assert tree(site.root) == before


@pytest.mark.parametrize("side", ["in", "out"])
def test_a_link_that_leads_out_is_refused(site, side):
    site.write({"elsewhere/core.py": CORE})
    (site.root / "out").mkdir()
    if side == "in":
        (site.root / "in/demo").rename(site.root / "moved")
    (site.root / side / "demo").symlink_to("../elsewhere")
    assert "by a link" in run(site, status=2).text
    assert tree(site.root / "elsewhere") == {"core.py": CORE}


def test_an_output_that_differs_is_refused_and_kept(site):
    site.write({"out/demo/core.py": b"mine"})
    assert "demo/core.py" in run(site, status=2).text
    assert tree(site.root / "out") == {"demo/core.py": b"mine"}


@pytest.mark.parametrize("exists", [False, True])
def test_a_write_that_fails_leaves_nothing_behind(tmp_path, monkeypatch, exists):
    write = storage.write_atomically

    def fill_the_disk(path, *rest):
        if path.name == "b.py":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, *rest)

    monkeypatch.setattr(storage, "write_atomically", fill_the_disk)
    if exists:
        (tmp_path / "out").mkdir()
    with pytest.raises(OSError, match="No space"):
        folders.write_files(
            tmp_path / "out",
            {"demo/a.py": b"", "demo/b.py": b""},
            tmp_path / "in",
            Outcome(overlay({"delete": True}), {}, ()),
        )
    assert list(tmp_path.rglob("*")) == [tmp_path / "out"] * exists
