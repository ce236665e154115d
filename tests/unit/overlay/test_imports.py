"""What a patched file newly needs from other modules, and the probe that looks for it in the image."""

import json
import subprocess
import sys

import pytest

from imagegate.config.overlay_pins import final_imports
from imagegate.overlay.stack import pin_stack
from tests.support.overlays import FILE, overlay


def needs(*sources, base=None, enable=()):
    return final_imports(pin_stack(sources, {FILE: base and base.encode()}), enable).get(FILE, ())


def copying(text, **keys):
    return overlay({"copy": "new.py"}, beside={"new.py": text}, **keys)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import a.b as c, d", ("a.b", "d")),
        ("from a import b as c\nfrom d import *", ("a:b", "d")),
        ("from . import a\nfrom .b import c", ("demo:a", "demo.b:c")),
        ("from __future__ import annotations", ()),
        ("def f():\n    import a", ("a",)),
        ("if 1:\n    import a", ()),
        ("try:\n    import a\nexcept (OSError, ImportError):\n    import b", ("b",)),
        ("try:\n    import a\nexcept:\n    pass", ()),
        ("try:\n    import a\nexcept KeyError:\n    pass\nfinally:\n    import b", ("a", "b")),
        ("with suppress(ImportError):\n    import a\nwith open(ImportError):\n    import b", ("b",)),
    ],
)
def test_a_copied_file_needs_the_imports_whose_failure_it_does_not_expect(text, expected):
    assert needs(copying(text)) == expected


def test_a_file_that_is_copied_and_edited_needs_the_imports_of_both():
    source = overlay({"copy": "new.py"}, {"add_import": "import b"}, beside={"new.py": "import a"})
    assert needs(source) == ("a", "b")


def test_an_attribute_is_new_even_if_an_old_one_starts_like_it():
    source = overlay({"insert_after": "x = $_", "code": "c.size()"})
    assert needs(source, base="import a.b as c\nx = c.sizes\n") == ("a.b:size",)


def test_what_the_replaced_file_imported_is_not_the_overlays_doing():
    assert needs(copying("import a, b"), base="import a") == ("b",)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("a.new(c.new.x, a.old)", ("a:new", "b:c.new.x")),
        ("print(*a.new())", ("a:new",)),
        ("a.new = 1", ()),
        ("print('a.new')  # a.new", ()),
        ("if hasattr(a, 'new'):\n    a.new()", ()),
        ("if a.old:\n    a.new()", ("a:new",)),
        ("try:\n    a.new()\nexcept AttributeError:\n    pass", ()),
        ("def f(a):\n    c = a\n    return a.new, c.new", ()),
    ],
)
def test_an_edit_needs_the_attributes_that_it_reads_from_imports(code, expected):
    source = overlay({"insert_after": "a.old()", "code": code})
    assert needs(source, base="import a\nfrom b import c\na.old()\n") == expected


def test_needs_add_up_over_the_overlays_that_are_on_and_end_with_the_file():
    first, later = copying("import a", name="first"), overlay({"add_import": "import b"}, enabled=False)
    assert needs(first, later) == ("a",)
    assert needs(first, later, enable=["fix"]) == ("a", "b")
    assert needs(first, overlay({"delete": True}, overrides=["first"])) == ()


PACKAGES = {
    "heavy/__init__.py": """\
        print("heavy was imported")
        from heavy import parts
        from heavy.parts import Layer as Exported
        LIMIT: int = 1
        DECLARED: int
        gone = 1
        del gone
        try:
            from fast import either, only_fast
        except ImportError:
            either = None
        if LIMIT > 1:
            def seldom(): pass
        globals()["dynamic"] = 1
        """,
    "heavy/parts.py": """\
        class Base:
            def inherited(self): pass
        class Layer(Base):
            def forward(self): pass
        """,
    "heavy/unloaded.py": "def helper(): pass",
    "heavy/spaced/leaf.py": "",
    "hardware.py": "raise SystemExit('no card')\nsize = 1",
    "crashing.py": "import os; os.kill(os.getpid(), 9)",
    "app/sibling.py": "",
}


def probe(workspace, *wanted, file=FILE):
    """The problems, and whether the package had to be imported."""
    workspace.write(PACKAGES)
    asked = [(file, need) for need in wanted]
    code = f"import json, imagegate.verify.checks.files.probes.needs as probe; print(json.dumps(probe.unmet({asked})))"
    argv = [sys.executable, "-B", "-c", code]
    printed = subprocess.run(argv, cwd=workspace.root, capture_output=True, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1]), "heavy was imported" in printed


def test_fault_25_twin_what_the_sources_show_is_found_with_no_import(workspace):
    names = ["LIMIT", "LIMIT.real", "either", "Exported", "parts.Layer.forward", "unloaded.helper"]
    wanted = ["heavy.spaced.leaf", "hardware:size", *(f"heavy:{name}" for name in names)]
    assert probe(workspace, *wanted) == ([], False)


def test_fault_25_twin_an_import_finds_what_the_sources_do_not_show(workspace):
    wanted = ["heavy:dynamic.later", "heavy:parts.Layer.inherited", "heavy:Exported.forward", "os:path.join"]
    assert probe(workspace, *wanted) == ([], True)
    assert probe(workspace, "sibling", file=str(workspace.root / "app/main.py")) == ([], False)


def test_a_placeholder_for_a_module_that_needs_a_gpu_is_judged_by_that_module(workspace):
    kind = "import types\nclass Placeholder(types.ModuleType): pass\n"
    made = "if len(__name__):\n tl, absent = Placeholder('heavy.unloaded'), Placeholder('absent')\n"
    workspace.write({"server.py": kind + made})
    problems, _ = probe(workspace, "server:tl.helper", "server:tl.hepler", "server:absent.helper")
    assert [line.rpartition("image's ")[2] for line in problems] == [
        "server.tl has no 'hepler'",
        "server.absent has no 'helper'",
    ]


def test_fault_25_each_absent_module_and_name_is_named(workspace):
    causes = {
        "nowhere.at_all": "the image has no module nowhere",
        "heavy.absent:x": "the image has no module heavy.absent",
        "heavy.parts.unloaded": "the image has no module heavy.parts.unloaded",
        "heavy:parts.Layer.backward": "the image's heavy.parts.Layer has no 'backward'",
        "heavy:Exported.backward": "the image's heavy.Exported has no 'backward'",
        "heavy:unloaded.other": "the image's heavy.unloaded has no 'other'",
        "hardware:other": "importing it to look raised SystemExit: no card",
        **{
            f"heavy:{n}": f"the image's heavy has no '{n}'"
            for n in ("DECLARED", "gone", "only_fast", "seldom")
        },
    }
    expected = [f"{FILE}: needs {need.replace(':', '.')}, and {cause}" for need, cause in causes.items()]
    assert probe(workspace, "heavy:LIMIT", *causes)[0] == expected


@pytest.mark.parametrize(
    ("text", "need", "is_met"),
    [
        ("try:\n import json\nexcept ImportError:\n import b", "b", True),
        ("try:\n import json as j\nexcept ImportError:\n import b.c as j", "b.c:loads", True),
        ("try:\n from heavy import LIMIT\nexcept Exception:\n from heavy import OLD", "heavy:OLD", True),
        (
            "try:\n from .parts import Layer\nexcept ImportError:\n from .old import Layer",
            "heavy.old:Layer",
            True,
        ),
        ("try:\n import a\nexcept:\n try:\n  import json\n except:\n  import b", "b", True),
        ("def f():\n try:\n  import json\n except ImportError:\n  import b", "b", True),
        ("try:\n import a\nexcept ImportError:\n import b", "b", False),
        ("try:\n import json, a\nexcept ImportError:\n import b", "b", False),
        ("try:\n from json import absent\nexcept ImportError:\n import b", "b", False),
        ("try:\n import json\nexcept ImportError:\n import b\nimport b", "b", False),
        ("try:\n import json\nexcept ImportError:\n pass\nelse:\n import b", "b", False),
        ("try:\n work()\nexcept ValueError:\n import b", "b", False),
    ],
)
def test_a_fallback_import_is_needed_only_where_the_first_choice_is_absent(workspace, text, need, is_met):
    workspace.write({"heavy/new.py": text})
    assert (probe(workspace, need, file="heavy/new.py")[0] == []) == is_met


def test_fault_25_an_import_that_kills_the_process_is_no_pass(workspace):
    [problem], _ = probe(workspace, "crashing:name")
    assert "killed by signal 9" in problem
