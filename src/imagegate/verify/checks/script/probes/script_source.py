"""What a script's source shows: whether running it would check anything, and where its asserts are."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# Statements that set the scene, and judge nothing themselves.
_SETTING_UP = (
    ast.Import,
    ast.ImportFrom,
    ast.Assign,
    ast.AnnAssign,
    ast.If,
    ast.Try,
    ast.ClassDef,
    _Function,
)
_TEST_LIBRARIES = ("pytest", "unittest", "__future__")
# The ways in which a script, or its command-line library, finds a function without naming it.
_FINDING_BY_NAME = {"globals", "locals", "vars", "eval", "getmembers", "modules", "Fire"}


@dataclass(frozen=True)
class Outline:
    """What running a script would do, as far as its source shows."""

    # Why running it would check nothing, if so.
    idle: str | None
    # The lines of the test functions that it does not plainly run itself.
    tests: list[int]
    # The lines at which leaving would skip a check.
    before_checks: list[int] = field(default_factory=list)


def outline(tree: ast.Module) -> Outline:
    """Returns what running the file would do. A file that only imports does check that those imports work."""
    running = list(_running(tree))
    defined = {node.name: node for node in _top_level(tree) if isinstance(node, _Function | ast.ClassDef)}
    reached = _reached(running, defined)
    tests = [] if _heeds_pytest(tree) else [test.lineno for test in _tests(tree) if test.name not in reached]
    statements = [node for node in running if isinstance(node, ast.stmt)]
    acts = any(not isinstance(node, _SETTING_UP) for node in statements)
    checking = Outline(None, tests, sorted(set(_before_checks(tree, defined))))
    if reached & defined.keys() or any(isinstance(node, ast.Assert | ast.Raise) for node in running):
        return checking
    if defined and (not acts or (not tests and _holds_the_check(defined, reached))):
        return Outline(f"it defines {', '.join(list(defined)[:5])}, and calls none", tests)
    if not acts and not any(map(_may_fail, running)):
        return Outline("it holds no statement that could fail" if statements else "it is empty", [])
    return checking


def inert_checks(tree: ast.Module) -> Iterator[str]:
    """Yields a line for each statement that reads as a check, and does nothing."""
    deferred = {
        node.name
        for node in _top_level(tree)
        if isinstance(node, _Function) and not node.decorator_list and _only_makes_an_object(node)
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple) and node.test.elts:
            yield f"line {node.lineno}, asserts a tuple, which is always true. Remove its parentheses."
        call = node.value if isinstance(node, ast.Expr) else None
        if isinstance(call, ast.Call) and (name := getattr(call.func, "id", None)) in deferred:
            yield f"line {call.lineno}, calls {name}, whose body does not run unless it is awaited or iterated."


def with_asserts_kept(source: str) -> str:
    """Returns source that does under `python -O` what this does without it, with each line in its place."""
    source = _replaced(source, lambda node, _: "True" if getattr(node, "id", "") == "__debug__" else None)
    return _replaced(source, _raising)


def _running(node: ast.AST) -> Iterator[ast.AST]:
    """What runs when the module does, which is all but the bodies and annotations of its functions."""
    children = node.decorator_list if isinstance(node, _Function) else ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and _is_another_modules_name(node.test):
        children = iter(node.orelse)
    for child in children:
        if not _is_filler(child):
            yield child
            yield from _running(child)


def _is_filler(node: ast.AST) -> bool:
    is_bare = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant | ast.Name)
    return is_bare or isinstance(node, ast.Pass)


def _is_another_modules_name(test: ast.expr) -> bool:
    return bool(re.fullmatch(r"__name__ == '(?!__main__')\w*'", ast.unparse(test)))


def _only_makes_an_object(function: _Function) -> bool:
    own = _running(ast.Module(function.body, []))
    return isinstance(function, ast.AsyncFunctionDef) or any(
        isinstance(n, ast.Yield | ast.YieldFrom) for n in own
    )


def _before_checks(tree: ast.Module, defined: Mapping[str, ast.AST]) -> Iterator[int]:
    """A command-line library exits for the script too, but from its last statement."""

    def checks(statement: ast.stmt) -> bool:
        return any(
            isinstance(node, ast.Assert | ast.Raise | ast.If | ast.Import | ast.ImportFrom)
            or getattr(node, "id", None) in defined
            for node in _running(ast.Module([statement], []))
        )

    blocks = (
        value for node in ast.walk(tree) for _, value in ast.iter_fields(node) if isinstance(value, list)
    )
    for block in (block for block in blocks if block and isinstance(block[0], ast.stmt)):
        last = max((number for number, statement in enumerate(block) if checks(statement)), default=0)
        for number, statement in enumerate(block):
            goes_on = number < last or isinstance(statement, ast.For | ast.While)
            if goes_on and not isinstance(statement, _Function | ast.ClassDef):
                yield from range(statement.lineno, statement.end_lineno + 1)


def _may_fail(node: ast.AST) -> bool:
    if isinstance(node, ast.Import):
        return any(alias.name not in _TEST_LIBRARIES for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        return node.module not in _TEST_LIBRARIES
    return isinstance(node, ast.Call | ast.BinOp | ast.Subscript)


def _reached(running: list[ast.AST], defined: Mapping[str, ast.AST]) -> set[str]:
    """The names that the running code uses, itself or through the definitions that it uses."""
    # To derive from a class runs none of its code.
    bases = {id(base) for node in running if isinstance(node, ast.ClassDef) for base in node.bases}
    reached: set[str] = set()
    waiting = [node for node in running if id(node) not in bases]
    while waiting:
        node = waiting.pop()
        name = (
            node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None
        )
        if name and name not in reached:
            reached.add(name)
            waiting += ast.walk(defined[name]) if name in defined else ()
    return reached


def _holds_the_check(defined: Mapping[str, _Function | ast.ClassDef], reached: set[str]) -> bool:
    """Whether the definitions, which nothing calls by name, are the check, and not leftovers beside it."""
    if reached & _FINDING_BY_NAME or any(node.decorator_list for node in defined.values()):
        return False
    inside = (node for definition in defined.values() for node in ast.walk(definition))
    return "main" in defined or any(isinstance(node, ast.Assert) for node in inside)


def _tests(tree: ast.Module) -> Iterator[_Function]:
    """As pytest collects them."""
    for node in _top_level(tree):
        members = [node]
        if isinstance(node, ast.ClassDef):
            is_suite = node.name.startswith("Test") or any("Test" in ast.unparse(base) for base in node.bases)
            members = [*node.body] if is_suite else []
        yield from (each for each in members if isinstance(each, _Function) and each.name.startswith("test"))


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _Function | ast.ClassDef):
            yield from _top_level(child)


def _heeds_pytest(tree: ast.Module) -> bool:
    """A bare `pytest.main()` drops its result, and the script then exits 0 whatever the tests say."""
    dropped = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and id(node) not in dropped)
    return any(ast.unparse(call.func) == "pytest.main" for call in calls)


def _raising(node: ast.AST, text_of: Callable[[ast.AST], str]) -> str | None:
    if not isinstance(node, ast.Assert):
        return None
    test, message = text_of(node.test), f"({text_of(node.msg)})" if node.msg else ""
    padding = "\n" * (text_of(node).count("\n") - test.count("\n") - message.count("\n"))
    # An expression, since an assert may share its line with other statements.
    return f'({test}{padding}) or exec("raise AssertionError(*message)", {{"message": [{message}]}})'


def _replaced(source: str, replacement: Callable[[ast.AST, Callable[[ast.AST], str]], str | None]) -> str:
    # The parser counts columns in bytes of UTF-8.
    data = source.encode()
    starts = [0, 0]
    for line in data.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))

    def span(node: ast.AST) -> slice:
        at = vars(node)
        return slice(starts[at["lineno"]] + at["col_offset"], starts[at["end_lineno"]] + at["end_col_offset"])

    tree = ast.parse(source)
    # Before Python 3.12, places within an f-string are not to be trusted.
    quoted = {id(n) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for n in ast.walk(node)}
    edits = [
        (span(node), text)
        for node in ast.walk(tree)
        if id(node) not in quoted and (text := replacement(node, lambda part: data[span(part)].decode()))
    ]
    result = bytearray(data)
    for where, text in sorted(edits, reverse=True):
        result[where] = text.encode()
    return result.decode()
