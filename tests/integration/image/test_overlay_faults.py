"""Faults of overlays, from `pin` to `verify` on a small real image."""

import pytest

from tests.support import images

FIX = "overlays/fix/overlay.yaml"
VARIANT = "images/mini/image.yaml"
HELPER = "def double(x):\n    return 2 * x\n"


def add_edit(mini, edit):
    mini.edit(FIX, "edits:\n", f"edits:\n  - {edit}\n")


def verify_files(mini, status):
    outcome = mini.run("verify", "--stage=files", "--json", status=status)
    assert status == 0 or outcome.reasons == {("failed", "files")}
    return outcome.summaries["files"]


def test_fault_07_a_crlf_checkout_stops_the_build_and_is_named(mini):
    add_edit(mini, "{id: helper, file: demo/helper.py, copy: helper.py}")
    mini.write({"overlays/fix/helper.py": HELPER}).run("pin")
    built = mini.run("build-image", "--json").json["id"]
    # The twin: line ends in what is only read, and never shipped, change nothing.
    for name in (FIX, VARIANT, "pins/mini.yaml"):
        mini.write({name: (mini.root / name).read_bytes().replace(b"\n", b"\r\n")})
    assert mini.run("build-image", "--json").json["id"] == built

    mini.write({"overlays/fix/helper.py": HELPER.replace("\n", "\r\n").encode()})
    refused = mini.run("build-image", status=3).text
    assert "demo/helper.py: line ends are the only difference" in refused
    assert ".gitattributes" in refused


def test_fault_07_verify_names_line_ends_in_an_image_made_elsewhere(mini, derive):
    mini.run("pin")
    for newline, status in (("\n", 0), ("\r\n", 4)):
        core = images.CORE.replace("LIMIT = 1", "LIMIT = 2").replace("\n", newline)
        image = derive(f"COPY core.py {images.SITE}/demo/core.py", {"core.py": core})
        outcome = mini.run("verify", f"--image={image}", "--stage=files", "--json", status=status)
    assert outcome.reasons == {("failed", "files")}
    assert "in its line ends only" in outcome.summaries["files"]


def test_fault_25_a_name_that_nothing_defines_stops_pin(mini):
    mini.edit(FIX, "LIMIT = 2", "LIMIT = math.floor(2.5)")
    assert "would use the name 'math'" in mini.run("pin", status=3).text
    assert not (mini.root / "pins/mini.yaml").exists()


@pytest.mark.parametrize(("statement", "function", "status"), [("math", "floor", 0), ("maths", "flour", 4)])
def test_fault_25_a_module_or_name_that_the_base_lacks_fails_files(mini, statement, function, status):
    """Status 0 is the twin. Neither fault would stop an import of the file that holds it."""
    add_edit(mini, "{id: helper, file: demo/helper.py, copy: helper.py}")
    add_edit(mini, '{id: math, file: demo/core.py, add_import: "import math"}')
    add_edit(
        mini,
        f'{{id: call, file: demo/core.py, find: "return LIMIT", replace: "return math.{function}(LIMIT)"}}',
    )
    mini.write({"overlays/fix/helper.py": f"def later():\n    import {statement}\n"}).run("pin")
    summary = verify_files(mini, status)
    assert set(summary.splitlines()) == (
        {
            "demo/helper.py: needs maths, and the image has no module maths",
            "demo/core.py: needs math.flour, and the image's math has no 'flour'",
        }
        if status
        else {"2 files have their pinned hashes; the entry point `/bin/sh` was not followed"}
    )


def test_fault_25_an_added_import_of_an_absent_module_fails_files_unless_declared_optional(mini):
    add_edit(mini, '{id: uses, file: demo/core.py, add_import: "from demo.tracing import span"}')
    mini.run("pin")
    assert "the image has no module demo.tracing" in verify_files(mini, 4)
    mini.edit(VARIANT, "check: files", "check: files, optional_imports: [demo.trac]")
    verify_files(mini, 4)
    mini.edit(VARIANT, "demo.trac]", "demo.tracing]")
    verify_files(mini, 0)


def test_fault_26_a_later_overlay_that_erases_an_edit_stops_pin(mini):
    mini.edit(VARIANT, "[fix]", "[fix, site]")
    mini.write(
        {
            "overlays/site/overlay.yaml": "edits: [{id: own, file: demo/core.py, copy: core.py}]",
            "overlays/site/core.py": images.CORE + "SITE = True\n",
        }
    )
    assert "site erases the edit text of the overlay fix" in mini.run("pin", status=3).text
    # The twin: the remedy that the message gives.
    mini.edit(VARIANT, "[fix, site]", "[site, fix]")
    mini.run("pin")
    assert mini.run("verify", "--stage=answer", "--json").stages == {"answer": "passed"}


def test_an_overlay_that_is_off_leaves_the_image_as_it_was(mini):
    mini.run("pin")
    built = mini.run("build-image", "--json").json["id"]
    mini.edit(VARIANT, "[fix]", "[fix, extra]")
    mini.write(
        {
            "overlays/extra/overlay.yaml": """\
                enabled: false
                edits:
                  - {id: helper, file: demo/helper.py, copy: helper.py}
                  - {id: uses, file: demo/core.py, add_import: "from demo import helper"}
                """,
            "overlays/extra/helper.py": HELPER,
        }
    ).run("pin")
    assert mini.run("build-image", "--json").json["id"] == built
    assert mini.run("build-image", "--enable=extra", "--json").json["id"] != built


def test_a_stage_that_goes_with_an_overlay_waits_for_a_base_that_has_its_files(mini):
    mini.edit(VARIANT, "scripts/answer.py}", "scripts/answer.py, with_overlay: fix}")
    mini.edit(FIX, "file: demo/core.py", "file: absent/core.py, may_lack: all")
    mini.run("pin")
    assert mini.run("verify", "--dry", "--json").json["would_run"] == ["files", "imports"]
    mini.edit(FIX, "absent/", "demo/")
    mini.run("pin")
    assert mini.run("verify", "--dry", "--json").json["would_run"] == ["files", "imports", "answer"]
