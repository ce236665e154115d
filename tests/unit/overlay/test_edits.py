"""Each kind of in-place edit, on small files."""

import codecs
import subprocess
import sys

import pytest

from imagegate.errors import BadInput
from imagegate.overlay.outcome import try_overlay
from tests.support.overlays import FILE, complaint, overlay, patched, states
from tests.support.workspace import CASES

FLOOR = {"match": "$G.cumsum($$$ARGS)", "rewrite": "$G.clamp(min=-30.0).cumsum($$$ARGS)"}
WRAP = {"wrap_calls": "exchange_topk", "with": "id"}


def rewriting(match, rewrite, **keys):
    return overlay({"match": match, "rewrite": rewrite, **keys})


def run_with_spy(code):
    """The module's names, and the name of each function that was called through `spy`."""
    calls = []

    def spy(function):
        def wrapper(*arguments, **keywords):
            calls.append(function.__name__)
            return function(*arguments, **keywords)

        wrapper.__doc__ = function.__doc__
        return wrapper

    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "tracing", type(sys)("tracing"))
        sys.modules["tracing"].spy = spy
        exec(compile(code, "case", "exec"), names)
    return names, calls


def without_added_lines(code):
    return b"".join(line for line in code.splitlines(True) if b"tracing" not in line and b"@spy" not in line)


@pytest.mark.parametrize("case", sorted((CASES / "wrap_calls").iterdir()), ids=lambda path: path.stem)
def test_wrapped_calls_run_as_before_and_no_other_byte_moves(case):
    before = case.read_bytes()
    after = patched(overlay({"add_import": "from tracing import spy"}, {**WRAP, "with": "spy"}), before)
    (old, _), (new, calls) = run_with_spy(before), run_with_spy(after)
    assert (new["RESULT"], new.get("__doc__")) == (old["RESULT"], old.get("__doc__"))
    assert len(calls) == (2 if case.stem == "nested_targets" else 1)
    unwrapped = without_added_lines(after).replace(b"spy(exchange_topk)", b"exchange_topk")
    assert unwrapped.replace(b"spy((exchange_topk))", b"(exchange_topk)") == before


@pytest.mark.parametrize("case", sorted((CASES / "decorate").iterdir()), ids=lambda path: path.stem)
def test_decorated_methods_run_as_before(case):
    before = case.read_bytes()
    source = overlay({"add_import": "from tracing import spy"}, {"decorate": "all_reduce", "with": "spy"})
    after = patched(source, before)
    (old, _), (new, calls) = run_with_spy(before), run_with_spy(after)
    assert new["RESULT"] == old["RESULT"]
    assert new["G"].all_reduce.__doc__ == old["G"].all_reduce.__doc__
    calls.clear()
    new["G"]().all_reduce()
    assert calls == ["all_reduce"]
    assert without_added_lines(after) == before


GUARDS = {
    "guard_far_apart": ("g.cumsum($$$A)", "g.clamp(max=1).cumsum($$$A)", "g = g.cumsum"),
    "guard_in_comment": ("$X.A_log.float().exp()", "$X.A_log.float().clamp(max=1).exp()", ".float().exp"),
    "guard_other_operand": ("$X.A_log.float().exp()", "$X.A_log.float().clamp(max=1).exp()", ".float().exp"),
    "patch_in_string": ("m.tril().exp()", "m.tril().clamp(max=1).exp()", "return m.tril().exp"),
}


@pytest.mark.parametrize("kind", ["match", "clamp"])
@pytest.mark.parametrize("name", GUARDS)
def test_a_comment_a_string_or_another_operand_is_no_guard(name, kind):
    match, rewrite, place = GUARDS[name]
    before = (CASES / "guards" / f"{name}.py").read_text()
    head, _, method = place.rpartition(".")
    clamp = {"clamp": f"$VALUE.{method}($$$)", "max": 1}
    after = patched(overlay(clamp if kind == "clamp" else {"match": match, "rewrite": rewrite}), before)
    assert after.replace("max=1.0", "max=1") == before.replace(place, f"{head}.clamp(max=1).{method}")


def test_a_statement_in_parentheses_stays_valid():
    before = (CASES / "guards" / "state_nested_parens.py").read_text()
    expected = before.replace("        )\n", "        ).clamp(max=1.0)\n")
    assert patched(overlay({"clamp": "last_state = $VALUE", "max": 1}), before) == expected
    assert patched(rewriting("last_state = $X", "last_state = $X.clamp(max=1.0)"), before) == expected


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((CASES / "guards" / "multiline_last_import.py").read_text(), "{}import re\n"),
        ("", "import re\n"),
        ("x = 1", "import re\nx = 1"),
        ("# only a comment", "{}\nimport re\n"),
        ('"""Doc."""', "{}\nimport re"),
        (
            "#!/usr/bin/python\n# coding: utf-8\nx = 1\n",
            "#!/usr/bin/python\n# coding: utf-8\nimport re\nx = 1\n",
        ),
        ('"""Doc."""\nfrom __future__ import annotations  # why\n', "{}import re\n"),
        ("import os\n\nx = 1\nimport sys\n", "import os\nimport re\n\nx = 1\nimport sys\n"),
        ("import os; x = 1\n", "import os; import re; x = 1\n"),
        ("def f():\n    import re\n", "import re\n{}"),
        ("import os, re\n", "{}"),
    ],
)
def test_an_import_follows_those_that_open_the_file(before, after):
    assert patched(overlay({"add_import": "import re"}), before) == after.format(before)


@pytest.mark.parametrize("line", ["import trace", "def trace(): pass", "trace = 1"])
def test_an_import_may_not_take_a_name_that_is_in_use(line):
    assert "another meaning" in complaint(overlay({"add_import": "from demo import trace"}), line)


@pytest.mark.parametrize(
    ("match", "rewrite", "before", "after"),
    [
        # Layout and comments stay.
        (*FLOOR.values(), "x = g.cumsum( dim = -1 )", "x = g.clamp(min=-30.0).cumsum( dim = -1 )"),
        (
            *FLOOR.values(),
            "x = g.cumsum(  # a\n  -1,  # b\n)",
            "x = g.clamp(min=-30.0).cumsum(  # a\n  -1,  # b\n)",
        ),
        (*FLOOR.values(), "x = (g  # a\n  .cumsum())", "x = (g.clamp(min=-30.0)  # a\n  .cumsum())"),
        (*FLOOR.values(), "x = g \\\n  .cumsum()", "x = g.clamp(min=-30.0) \\\n  .cumsum()"),
        (*FLOOR.values(), "x = (a + b).cumsum(0)", "x = (a + b).clamp(min=-30.0).cumsum(0)"),
        # Commas.
        ("f($$$A)", "f($$$A, k=1)", "f()", "f(k=1)"),
        ("f($$$A)", "f($$$A, k=1)", "f(\n  a,\n  b,\n)", "f(\n  a,\n  b, k=1,\n)"),
        ("f($$$A)", "f(0, $$$A)", "f()", "f(0)"),
        ("f($$$A, k=1)", "abs($$$A)", "f(k=1,)", "abs()"),
        ("f($$$A)", "f($$$A, k=1)", "f(n for n in a)", "f((n for n in a), k=1)"),
        # Precedence.
        ("f($X)", "$X.exp()", "y = f(a + b)", "y = (a + b).exp()"),
        ("f($X)", "$X + 1", "y = 2 * f(a)", "y = 2 * (a + 1)"),
        ("f($X)", "$X + 1", "y = f(a).real", "y = (a + 1).real"),
        ("f($X)", "1 - $X", "y = f(a - b)", "y = 1 - (a - b)"),
        ("f($X)", "$X - 1", "y = f(a - b)", "y = a - b - 1"),
        ("f($X)", "$X.exp()", "y = f(a\n  .b)", "y = (a\n  .b).exp()"),
        # Spelling.
        ("f('a', 1e4)", "f('b', 1e4)", 'f("a", 10000.0)', "f('b', 10000.0)"),
        ("a.b()", "a.c()", "(a).b()", "a.c()"),
        ("f($X, $X)", "abs($X)", "f(a, b), f(a.c, a .c)", "f(a, b), abs(a.c)"),
        ("f($X)", "$X + $X", "y = f(id)", "y = id + id"),
        ("f($X)", 'abs($X, "$X")', "f(a)", 'abs(a, "a")'),
        # A result that holds the anchor, and an anchor that holds the result.
        ("f($X)", "abs(f($X))", "f(1)", "abs(f(1))"),
        ("abs(f($X))", "f($X)", "abs(f(1))", "f(1)"),
        ("f($X.float())", "f($X)", "f(a.float())", "f(a)"),
        # Statements.
        ("x = None", "print()\nx = None", "if a:\n\tx = None  # c\n", "if a:\n\tprint()\n\tx = None  # c\n"),
        ("x = 1\ny = 2", "x = 1\ny = 3", "x = 1  # c\n\ny = 2\n", "x = 1  # c\n\ny = 3\n"),
        ("f($X)", "if $X:\n    abs($X)", "if a:\n  f(b)\n", "if a:\n  if b:\n      abs(b)\n"),
        (
            "while $C:\n    $$$BODY",
            "if $C:\n    while True:\n        $$$BODY",
            'while a:\n    s = """1\n    2"""\n    t = 3\n',
            'if a:\n    while True:\n        s = """1\n    2"""\n        t = 3\n',
        ),
    ],
)
def test_a_rewrite_changes_only_what_it_must(match, rewrite, before, after):
    assert patched(rewriting(match, rewrite), before.encode()) == after.encode()


@pytest.mark.parametrize(
    ("match", "code"),
    [
        ("x[:]", "x[::2]"),
        ("x[1]", "x[1,]"),
        ("a < b", "a < b < c"),
        ("a + b", "a - b"),
        ("import a", "import a, b"),
        ("f($X)", "f(1, 2)"),
        ("g", "a.g(g=1)"),
        ("if $C:\n    b", "if a:\n    b\nelse:\n    c"),
        ("f(1)", "# f(1)\n'f(1)'"),
    ],
)
def test_a_pattern_matches_nothing_longer_or_other_than_itself(match, code):
    assert states(rewriting(match, "zero()"), code) == {"e1": "missing"}


def test_only_the_guards_that_are_missing_are_added():
    before = "a.clamp(min=-30.).cumsum(0)\nb.cumsum(0)\n"
    source = overlay({**FLOOR, "count": 2})
    assert patched(source, before) == before.replace("b.", "b.clamp(min=-30.0).")
    assert "expected 1 match" in complaint(overlay(FLOOR), before)


def test_nested_matches_are_all_rewritten():
    source = rewriting("f($X)", "abs($X)", count=3)
    assert patched(source, "f(f(1) + f(2))") == "abs(abs(1) + abs(2))"


def test_other_code_that_looks_like_the_result_does_not_break_the_count():
    assert patched(rewriting("f($X)", "abs($X)"), "abs(1), f(2), abs(3)") == "abs(1), abs(2), abs(3)"


def test_an_empty_rewrite_removes_a_statement_and_leaves_a_valid_block():
    outcome = try_overlay(rewriting("f()", ""), {FILE: b"if a:\n    f()\n"})
    assert outcome.files[FILE] == b"if a:\n    pass\n"


@pytest.mark.parametrize(
    ("match", "rewrite", "code", "message"),
    [
        ("f()", "f()\nprint()", "if a: f()", "shares its line"),
        ("f()", "f()\nprint()", "x = f()", "shares its line"),
        ("f()", "abs()  # why", "x = f() + 1", "would hide the rest"),
        ("f($A, $B)", "f($B, $A)", "f(1, 2)", "again if the overlay ran twice"),
        ("f($$$A)", "f($$$A, 1)", "f(k=2)", "would not compile"),
        ("f()", "return", "f()", "would not compile"),
    ],
)
def test_a_rewrite_that_would_do_harm_is_refused(match, rewrite, code, message):
    assert message in complaint(rewriting(match, rewrite), code)


SCOPES = """
def step():
    exchange_topk(1)
class Group:
    def step(self):
        def inner():
            exchange_topk(2)
    async def other(self):
        ops.exchange_topk(3)
"""


@pytest.mark.parametrize(
    ("inside", "wrapped"),
    [(None, "123"), ("step", "12"), ("Group", "23"), ("Group.step", "2"), (["inner", "oth*"], "23")],
)
def test_inside_takes_a_function_a_class_or_a_method(inside, wrapped):
    after = patched(overlay({**WRAP, "inside": inside}), SCOPES)
    assert "".join(line[-2] for line in after.splitlines() if "id(" in line) == wrapped


@pytest.mark.parametrize(
    ("count", "state"),
    [(3, "applied"), (2, "ambiguous"), (4, "missing"), ({"max": 3}, "applied"), ({"min": 4}, "missing")],
)
def test_count_takes_a_number_or_a_range(count, state):
    assert states(overlay({**WRAP, "count": count}), SCOPES) == {"e1": state}


def test_a_wrapper_may_have_arguments_and_wrapped_calls_may_nest():
    source = overlay({"wrap_calls": "f", "with": 'getattr(id, "f")'}, {"wrap_calls": "a.g", "with": "id"})
    assert (
        patched(source, "f(a.g(*f()), b.g())")
        == 'getattr(id, "f")(f)(id(a.g)(*getattr(id, "f")(f)()), b.g())'
    )


def test_a_decorator_goes_innermost_on_the_named_method():
    before = "def f(): pass\nclass A:\n  @staticmethod\n  # why\n  async def f(): pass\n"
    assert patched(overlay({"decorate": "A.f", "with": "id"}), before) == before.replace(
        "async", "@id\n  async"
    )


def test_returned_values_are_wrapped_but_not_those_of_inner_functions():
    before = "def f(a):\n  def g(): return 0\n  if a: return\n  if g: return(1)\n  return 2, 3\n"
    after = before.replace("return(1)", "return id((1))").replace("2, 3", "id((2, 3))")
    assert patched(overlay({"wrap_returns": "f", "with": "id"}), before) == after


@pytest.mark.parametrize(
    ("key", "before", "after"),
    [
        ("insert_before", "if a:\n\tx = f(1)  # c\n", "if a:\n\tprint(1)\n\tx = f(1)  # c\n"),
        ("insert_after", "if a:\n\tx = f(1)  # c\n", "if a:\n\tx = f(1)  # c\n\tprint(1)\n"),
        ("insert_before", "if a: f(1)\n", "if a: print(1); f(1)\n"),
        ("insert_after", "if a: f(1)\n", "if a: f(1); print(1)\n"),
        ("insert_after", "if a: b; f(1)\n", "if a: b; f(1); print(1)\n"),
        ("insert_after", "while f(1):\n  b\n  # c\nd\n", "while f(1):\n  b\nprint(1)\n  # c\nd\n"),
        ("insert_before", "print(1)\nf(1)\nf(1)\n", "print(1)\nf(1)\nprint(1)\nf(1)\n"),
    ],
)
def test_statements_are_inserted_in_the_block_of_the_match(key, before, after):
    assert patched(overlay({key: "f($X)", "code": "print($X)"}), before.encode()) == after.encode()


def test_several_lines_are_inserted_with_the_files_indentation_and_line_ends():
    source = overlay({"insert_before": "f()", "code": "# why\nif a:\n    print()\n\nabs(1)\n"})
    after = b"def g(a):\r\n\t# why\r\n\tif a:\r\n\t    print()\r\n\r\n\tabs(1)\r\n\tf()\r\n"
    assert patched(source, b"def g(a):\r\n\tf()\r\n") == after


def test_find_takes_whole_words_outside_comments_and_strings():
    source = overlay({"find": "LIMIT = 1", "replace": "LIMIT = 2"})
    decoys = '# LIMIT = 1\n"LIMIT = 1"\nMAX_LIMIT = 1\nLIMIT = 10\nLIMIT = 1.5\n'
    assert patched(source, decoys + "LIMIT = 1\n") == decoys + "LIMIT = 2\n"
    assert "plain: true" in complaint(source, decoys)
    assert states(source, "LIMIT = 1\nLIMIT = 1\n") == {"e1": "ambiguous"}


@pytest.mark.parametrize(
    ("edit", "before", "after"),
    [
        ({"find": '"old"', "replace": '"new"'}, 'x = "old"', 'x = "new"'),
        ({"find": "# old", "replace": "# new"}, "x = 1  # old", "x = 1  # new"),
        ({"find": "old", "replace": "new", "plain": True}, 'x = "bold"', 'x = "bnew"'),
        ({"find": "a = 1\n", "replace": "a = 1\nb = 2\n"}, "a = 1\r\n", "a = 1\r\nb = 2\r\n"),
        ({"find": "a = 1 + 1", "replace": "a = 1"}, "a = 1 + 1", "a = 1"),
        ({"find": "1", "replace": "2", "inside": "f"}, "a = 1\ndef f(): 1", "a = 1\ndef f(): 2"),
    ],
)
def test_find_replaces_what_it_names(edit, before, after):
    assert patched(overlay(edit), before.encode()) == after.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16"])
def test_find_works_in_files_that_are_not_python(encoding):
    source = overlay({"file": "/etc/a.conf", "find": "size 1", "replace": "size 2"})
    before, after = (f"# größe\r\n# size {size}0\r\n".encode(encoding) for size in (1, 2))
    assert patched(source, before, "/etc/a.conf") == after


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (b"", "latin-1"), (b"", "gbk")]
)
def test_encoding_mark_line_ends_and_tabs_stay(mark, encoding, newline):
    def file(text):
        return mark + f"# coding: {encoding}\n{text}".replace("\n", newline).encode(encoding)

    source = overlay(FLOOR, {"add_import": "import re"}, {"decorate": "f", "with": "id"})
    before = file("class A:\n\tdef f(g):\n\t\treturn 'é±', g.cumsum(0)  \n")
    after = file("import re\nclass A:\n\t@id\n\tdef f(g):\n\t\treturn 'é±', g.clamp(min=-30.0).cumsum(0)  \n")
    assert patched(source, before) == after


def test_text_that_the_files_encoding_lacks_is_refused():
    assert "has no '→'" in complaint(overlay({"find": "1", "replace": "'→'"}), b"# coding: latin-1\nx = 1\n")


NEWER = """
type Pair[T] = tuple[T, T]
class Box[T: int = int,
          *Ts]:
    def get[U](self, *rest: *Ts) -> U:
        try:
            return_value = f"{self["a"]!r}" + t"{rest}"
        except* ValueError:
            pass
        try:
            x = self[*rest]
        except KeyError, OSError:
            pass
        return exchange_topk(1)
"""


def test_syntax_newer_than_the_host_is_edited_and_still_checked():
    assert patched(overlay(WRAP), NEWER) == NEWER.replace("exchange_topk", "id(exchange_topk)")
    assert "line 14" in complaint(rewriting("exchange_topk(1)", "abs(k=1, 2)"), NEWER)
    assert "'nowhere'" in complaint(overlay({**WRAP, "with": "nowhere"}), NEWER)


def test_an_edit_may_bring_syntax_newer_than_the_host():
    assert patched(overlay({"find": "A = int", "replace": "type A = int"}), "A = int") == "type A = int"


def test_no_warning_of_the_hosts_compiler_reaches_the_user():
    code = "from tests.support.overlays import *; patched(overlay({'find': '1', 'replace': '2'}), r'1 is \"\\d\"')"
    finished = subprocess.run(
        [sys.executable, "-Walways", "-c", code], cwd=CASES.parents[1], capture_output=True, check=True
    )
    assert b"<overlay>" not in finished.stderr


@pytest.mark.parametrize(
    "second",
    [{"find": "cumsum(0)", "replace": "cumsum(1)"}, {"match": "g.cumsum(0)", "rewrite": "g.sum()"}],
)
def test_overlapping_edits_are_an_error(second):
    assert "overlap" in complaint(overlay(FLOOR, second), "x = g.cumsum(0)")


def test_an_edit_inside_anothers_placeholder_is_no_overlap():
    after = patched(overlay(FLOOR, WRAP), "exchange_topk(1).cumsum(exchange_topk(2))")
    assert after == "id(exchange_topk)(1).clamp(min=-30.0).cumsum(id(exchange_topk)(2))"


@pytest.mark.parametrize("replacement", ["None", "None  # corex_gdn.run()", "old.corex_gdn_2"])
def test_names_under_keeps_must_survive(replacement):
    before = "import corex_gdn, old\nx = corex_gdn.run()\n"
    edit = {"find": "corex_gdn.run()", "replace": replacement}
    assert "loses 'corex_gdn'" in complaint(overlay(edit, keeps=["corex_gdn"]), before)
    assert patched(overlay(edit, keeps=["import", "absent"]), before)


def test_the_first_alternative_that_finds_anything_is_taken():
    alternatives = [
        {"id": "new", "match": "f(2)", "rewrite": "f(3)"},
        {"id": "old", "find": "g(1)", "replace": "g(3)"},
    ]
    source = overlay({"alternatives": alternatives})
    assert try_overlay(source, {FILE: b"g(1)"}).reports[0].alternative == "old"
    assert patched(source, "f(2), g(1)") == "f(3), g(1)"
    assert states(source, "f(2), f(2), g(1)") == {"e1": "ambiguous"}
    message = complaint(source, "f(1)")
    assert "new: expected 1 match of `f(2)`" in message
    assert "old: expected 1 match of `g(1)`" in message


@pytest.mark.parametrize(
    ("keys", "files", "ok"),
    [
        ({}, {"a.py": b"f()", "b.py": b"f()"}, True),
        ({}, {"a.py": b"f()"}, False),
        ({"optional": True}, {"a.py": b"g()"}, True),
        ({"optional": True, "count": 1}, {"a.py": b"f(f())"}, False),
        ({"may_lack": "some"}, {"a.py": b"f()"}, True),
        ({"may_lack": "some"}, {}, False),
        ({"may_lack": "all"}, {}, True),
        ({"may_lack": "all"}, {"a.py": b"g()"}, False),
        ({"count": {"min": 0}}, {"a.py": b"g()", "b.py": b"f()"}, True),
    ],
)
def test_each_listed_file_must_match_unless_the_edit_says_otherwise(keys, files, ok):
    source = overlay({"file": ["a.py", "b.py"], "wrap_calls": "f", "with": "id", **keys})
    assert try_overlay(source, files).ok == ok


def test_settings_fill_in_text_and_numbers():
    edit = {"find": "${SHELL_VARIABLE}", "replace": "${size}", "count": "${n}", "file": "a.sh"}
    source = overlay(edit, settings={"size": "3.10", "n": 2})
    assert patched(source, "${SHELL_VARIABLE} ${SHELL_VARIABLE}", "a.sh") == "3.10 3.10"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"match": "f(", "rewrite": "g()"}, "is not Python"),
        ({"match": "f($X)", "rewrite": "g($Y)"}, "$Y is not a named placeholder"),
        ({"match": "$X", "rewrite": "g($X)"}, "must start with code"),
        ({"match": "f(1)", "rewrite": "f( 1 )"}, "the same code"),
        ({"match": "f(1)"}, "'rewrite' is missing"),
        ({"mach": "f(1)", "rewrite": "g()"}, "Did you mean 'match'?"),
        ({"find": "a", "replace": "b", "match": "c"}, "unknown key"),
        ({"find": "", "replace": "b"}, "expected text"),
        ({"add_import": "x = 1"}, "not one import"),
        ({**WRAP, "with": "a = b"}, "one expression"),
        ({**WRAP, "count": {"min": 3, "max": 2}}, "no count"),
        ({**WRAP, "file": None}, "'file' is missing"),
        ({**WRAP, "file": "demo/../../etc/passwd"}, "not a file's path"),
        ({**WRAP, "file": "demo\\core.py"}, "no backslash"),
        ({"clamp": "$VALUE.exp()"}, "no usable bounds"),
        ({"clamp": "$VALUE.exp()", "max": 1, "comes_from": {"X": "a"}}, "names $X"),
        ({"copy": "absent.py"}, "does not exist"),
        ({"copy": ".."}, "leads out of"),
    ],
)
def test_a_wrong_edit_is_named_with_its_file_and_line(edit, message):
    with pytest.raises(BadInput, match=r"overlay\.yaml:\d+: ") as raised:
        overlay(edit)
    assert message in str(raised.value)


def test_an_unused_setting_and_a_repeated_id_are_errors():
    with pytest.raises(BadInput, match="no edit uses the setting 'cap'"):
        overlay(WRAP, settings={"cap": 1})
    with pytest.raises(BadInput, match="two edits have the id 'a'"):
        overlay({**WRAP, "id": "a"}, {**FLOOR, "id": "a"})


def test_a_file_in_which_one_edit_fails_gets_none_of_the_others():
    assert "found 0" in complaint(overlay(FLOOR, WRAP), "g.cumsum(0)")


def test_an_optional_edit_that_finds_too_few_or_cannot_be_made_still_fails():
    assert "found 1" in complaint(overlay({**WRAP, "optional": True, "count": 2}), "exchange_topk()")
    assert "shares its line" in complaint(rewriting("f()", "f()\nprint()", optional=True), "x = f()")


@pytest.mark.parametrize("code", ["print()\nprint(1)", "print()  # why", "while 0: pass"])
def test_only_one_simple_statement_is_inserted_into_a_shared_line(code):
    assert "only one simple statement" in complaint(
        overlay({"insert_before": "f()", "code": code}), "g(); f()"
    )


def test_two_rewrites_of_the_very_same_code_overlap():
    source = overlay({"wrap_calls": "f", "with": "id"}, {"wrap_calls": "f", "with": "abs"})
    assert "overlap" in complaint(source, "f()")


def test_an_import_may_not_take_the_name_of_a_decorated_function():
    assert "another meaning" in complaint(overlay({"add_import": "import f"}), "@id\ndef f(): pass")


@pytest.mark.parametrize(
    ("match", "code"),
    [
        ("f([$X])", "f({1})"),
        ("f($X)", "f()"),
        ("[$X]", "[]"),
        ("a[$X:]", "a[::]"),
        ("return $X", "def f(): return"),
        ("f()\ng()", "x = f()\ng()"),
    ],
)
def test_a_placeholder_takes_no_punctuation_and_a_run_starts_at_a_statement(match, code):
    assert states(rewriting(match, "zero()"), code) == {"e1": "missing"}


def test_what_a_repeated_placeholder_took_is_still_searched():
    source = rewriting("f($X)", "$X + $X", count=2)
    assert patched(source, "y = f(id) + f(id)") == "y = id + id + (id + id)"


def test_results_count_only_where_the_anchor_lies_in_them():
    source = overlay({"find": "a = 1", "replace": "a = 1; b = 2"})
    assert states(source, "a = 1; b = 2\na = 1\n") == {"e1": "ambiguous"}


@pytest.mark.parametrize("path", ["bin/serve", "demo/types.pyi"])
def test_python_under_another_name_must_compile_too(path):
    source = overlay({"file": path, "find": "1", "replace": "("})
    assert "would not compile" in complaint(source, "#!/usr/bin/env python3\nx = 1\n", path)


def test_a_structural_edit_makes_any_file_python():
    source = overlay(
        {"file": "hook", **WRAP, "with": "nowhere"}, {"file": "hook", "find": "1", "replace": "2"}
    )
    assert "'nowhere'" in complaint(source, "exchange_topk(1)", "hook")


def test_a_file_that_did_not_compile_may_be_edited_and_not_broken_further():
    source = overlay({"find": "x = 1", "replace": "x = 2"})
    assert patched(source, "return\nx = 1\n") == "return\nx = 2\n"
    assert "would not compile" in complaint(overlay({"find": "x = 1", "replace": "break"}), "x = 1\nreturn\n")
    assert "would not compile" in complaint(overlay({"find": "x = 1", "replace": "x = ?"}), "a b\nx = 1\n")


def test_a_name_may_come_from_a_star_import():
    assert patched(overlay({**WRAP, "with": "span"}), "from tracing import *\nexchange_topk()\n")


def test_a_broken_f_string_is_not_taken_for_newer_syntax():
    assert "would not compile" in complaint(overlay({"find": "1", "replace": 'f"{a b c ?}"'}), "x = 1")


def test_a_string_with_a_placeholder_stands_only_for_strings():
    assert states(rewriting("f($X)", 'abs($X, "$X")'), "abs(a, 1)") == {"e1": "missing"}
