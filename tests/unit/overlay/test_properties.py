"""Edits on code that nobody wrote for them: the standard library, and random expressions."""

import ast
import random
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagegate.errors import BadInput
from imagegate.overlay.outcome import try_overlay
from tests.support.overlays import FILE, overlay, patched

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)
LIBRARY = Path(sysconfig.get_path("stdlib"))
CANDIDATES = [path for folder in ("", "asyncio/", "email/") for path in sorted(LIBRARY.glob(f"{folder}*.py"))]
MODULES = random.Random(3).sample([path for path in CANDIDATES if 5000 < path.stat().st_size < 40_000], 20)
IMPORT = {"add_import": "from tracing import spy_"}


class Unwrap(ast.NodeTransformer):
    """Takes `spy_` out again, and counts where it was."""

    def __init__(self):
        self.count = 0

    def visit_Call(self, node):
        self.generic_visit(node)
        if getattr(node.func, "id", None) != "spy_":
            return node
        self.count += 1
        return node.args[0]

    def visit_ImportFrom(self, node):
        return None if node.module == "tracing" else node

    def visit_FunctionDef(self, node):
        if node.decorator_list and getattr(node.decorator_list[-1], "id", None) == "spy_":
            node.decorator_list.pop()
            self.count += 1
        return self.generic_visit(node)

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef


def check_round_trip(data, edit, is_target):
    original = ast.parse(data)
    after = patched(overlay(IMPORT, {**edit, "optional": True}), data)
    compile(after, "patched", "exec", dont_inherit=True)
    unwrap = Unwrap()
    assert ast.dump(unwrap.visit(ast.parse(after))) == ast.dump(original)
    assert unwrap.count == sum(map(is_target, ast.walk(original)))
    return after


def is_named_call(node):
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute)


@pytest.mark.parametrize("module", MODULES, ids=lambda path: path.stem)
def test_wrapping_every_call_and_taking_the_wrappers_out_gives_the_original_tree(module):
    check_round_trip(module.read_bytes(), {"wrap_calls": "*", "with": "spy_"}, is_named_call)


@pytest.mark.parametrize("module", MODULES[:8], ids=lambda path: path.stem)
def test_decorating_everything_only_adds_lines(module):
    data = module.read_bytes().replace(b"\n", b"\r\n")
    definitions = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    after = check_round_trip(
        data, {"decorate": "*", "with": "spy_"}, lambda node: isinstance(node, definitions)
    )
    assert b"".join(line for line in after.splitlines(True) if b"spy_" not in line) == data


@pytest.mark.parametrize("module", MODULES[8:16], ids=lambda path: path.stem)
def test_rewriting_every_method_call_keeps_the_tree_and_the_comments(module):
    data = module.read_bytes()
    edit = {"match": "$X.$NAME($$$A)", "rewrite": "spy_($X).$NAME($$$A)", "count": {"min": 1}}
    after = check_round_trip(data, edit, lambda node: is_named_call(node) and hasattr(node.func, "attr"))
    assert (after.count(b"#"), after.count(b"\n")) == (data.count(b"#"), data.count(b"\n") + 1)


FORMS = [
    *(f"{{}} {operator} {{}}" for operator in ("+", "-", "*", "**", "<<", "|", "<", "and", "or", "in")),
    *(
        "-{}",
        "not {}",
        "{}.real",
        "{}[{}]",
        "{}({})",
        "{} if {} else {}",
        "lambda: {}",
        "[*{}, {}]",
        "({}, {})",
    ),
]


def expressions(leaves):
    def combine(form, parts):
        return ast.unparse(ast.parse(form.format(*(f"({part})" for part in parts))))

    return st.recursive(
        leaves,
        lambda inner: st.builds(combine, st.sampled_from(FORMS), st.tuples(inner, inner, inner)),
        max_leaves=6,
    )


@SEEDED
@given(
    expressions(st.sampled_from(["id", "HOLE"])).filter(lambda text: "HOLE" in text),
    expressions(st.sampled_from(["abs", "1"])),
    expressions(st.sampled_from(["len", "X"])),
)
def test_a_rewrite_means_what_it_would_with_parentheses_everywhere(context, argument, template):
    before = "y = " + context.replace("HOLE", f"f({argument})")
    edit = {"match": "f($X)", "rewrite": template.replace("X", "$X"), "count": {"min": 1}}
    outcome = try_overlay(overlay(edit), {FILE: before.encode()})
    meant = "y = " + context.replace("HOLE", f"({template.replace('X', f'({argument})')})")
    assert outcome.ok
    assert ast.dump(ast.parse(outcome.files[FILE])) == ast.dump(ast.parse(meant))


PIECES = [*"()[]{}:,.=*#'\"\\@;\n\t\f\r é", "f", "g", "$X", "$$$A", "def ", "if ", "return ", "import ", "\0"]
JUNK = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
EVERY_KIND = overlay(
    *(
        {**edit, "optional": True}
        for edit in (
            {"match": "g($$$A)", "rewrite": "g(0, $$$A)"},
            {"find": "é", "replace": "f"},
            {"wrap_calls": "f", "with": "id"},
            {"decorate": "f", "with": "id"},
            {"wrap_returns": "f", "with": "id"},
            {"insert_after": "g.f", "code": "print()"},
            {"clamp": "g = $VALUE", "comes_from": {"VALUE": "f"}, "max": 1},
            {"add_import": "import re"},
        )
    )
)


@SEEDED
@given(st.sampled_from(["", "def f(g):\n  ", "g = f(", "g.f"]), JUNK, st.binary(max_size=2))
def test_any_bytes_get_an_outcome_and_never_a_crash(start, text, tail):
    data = (start + text).encode() + tail
    outcome = try_overlay(EVERY_KIND, {FILE: data})
    assert outcome.ok or outcome.files[FILE] == data


@SEEDED
@given(JUNK, JUNK)
def test_any_pattern_is_refused_or_gets_an_outcome(match, rewrite):
    try:
        source = overlay({"match": match, "rewrite": rewrite})
    except BadInput as error:
        assert error.remedy
    else:
        assert try_overlay(source, {FILE: b"def f(g):\n    return f(g.f, [g])\n"}).reports


@pytest.mark.parametrize(
    "data",
    [b"x = " + b"f(" * 1100 + b")" * 1100, b"x = g" + b".f()" * 1100, b"#" * (17 << 20)],
    ids=["nested", "chained", "large"],
)
def test_a_file_past_the_limits_is_refused(data):
    assert not try_overlay(EVERY_KIND, {FILE: data}).ok
