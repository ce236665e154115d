"""Whether edited Python still compiles, and defines the names that it uses.

The host's compiler is the judge, as tree-sitter accepts much that Python does not. Syntax that is newer than
the host is first spelt in an older way that binds the same names, on the same lines.
"""

import builtins
import re
import symtable
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache

from ast_grep_py import SgNode

from imagegate.overlay.document import Document
from imagegate.overlay.edits.changes import TextChange, TextRange, render
from imagegate.overlay.python import syntax

_ALWAYS_DEFINED = frozenset(
    [*dir(builtins), "__file__", "__path__", "__builtins__", "__cached__", "__annotations__", "__class__"]
) | {"__module__", "__qualname__", "ExceptionGroup", "BaseExceptionGroup", "PythonFinalizationError"}


def syntax_error(before: Document | None, after: Document) -> str | None:
    """Returns why `after` does not compile. None if it does, or if `before` had the same error."""
    error = _compiled(after)[1]
    if error is None:
        return None
    if before is not None and (earlier := _compiled(before)[1]) is not None:
        same = (earlier.msg, _line(before, earlier)) == (error.msg, _line(after, error))
        # The compiler stops at its first error, so only tree-sitter can tell whether another follows.
        if same and len(after.nodes("ERROR")) <= len(before.nodes("ERROR")):
            return None
    return f"line {error.lineno}: {error.msg}: {_line(after, error)[:120]}"


def undefined_names(before: Document, after: Document) -> list[str]:
    """Returns the names that `after` uses and nothing defines, but for those that `before` lacked too."""
    undefined = _undefined(after)
    return sorted({name for _, name in undefined - _undefined(before)} if undefined else ())


def defines(document: Document, name: str) -> bool:
    """Returns False only where importing `name` from this module must fail."""
    names = _global_names(document)
    return names is None or bool({name, "__getattr__"} & names[0]) or name in _ALWAYS_DEFINED


def _line(document: Document, error: SyntaxError) -> str:
    number = error.lineno or 1
    return "".join(re.split(r"\r\n|\r|\n", document.text)[number - 1 : number]).strip()


@lru_cache(maxsize=8)
def _compiled(document: Document) -> tuple[str, SyntaxError | None]:
    """The text that the host can read, or else its error."""
    error = _error(document.code)
    if error is None:
        return document.code, None
    older = render(document.code, [("", change) for change in _older_spellings(document)])
    return older, error if older == document.code else _error(older)


def _error(text: str) -> SyntaxError | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(text, "<overlay>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "nested too deeply")
    return None


def _older_spellings(document: Document) -> Iterator[TextChange]:
    covered = TextRange(0, 0)
    kinds = ("string", "type_parameter", "type_alias_statement", "except_clause", "subscript", "splat_type")
    for node in document.nodes(*kinds):
        spelt = None if covered.holds(syntax.span(node)) else _older_spelling(node)
        if spelt:
            covered, text = spelt
            breaks = "".join(re.findall(r"\r\n|\r|\n", document.code[slice(*covered)]))
            yield TextChange(covered, (re.sub(r"(\r\n|\r|\n)", r"\\\1", breaks) + text,))


def _older_spelling(node: SgNode) -> tuple[TextRange, str] | None:
    kind, whole, parts = node.kind(), syntax.span(node), syntax.children(node)
    if sys.version_info < (3, 11):
        if kind == "except_clause" and parts[1].kind() == "*":
            return syntax.span(parts[1]), " "
        if kind == "splat_type" or (kind == "subscript" and len(parts) == 4 and parts[2].text()[0] == "*"):
            star = syntax.span(node if kind == "splat_type" else parts[2]).start
            return TextRange(star, star + 1), ""
    if sys.version_info < (3, 13):
        if kind == "type_parameter" and any(
            syntax.is_field(node, k, "type_parameters") for k in syntax.DEFINITIONS
        ):
            return whole, ""
        if kind == "type_alias_statement" and (name := re.match(r"type\s+(\w+)", node.text())):
            return whole, f"{name[1]} = 0"
    if sys.version_info < (3, 14):
        # tree-sitter has read what is between the braces, which older compilers read by stricter rules.
        if kind == "string" and re.match(r"(?i)r?[ft]", node.text()) and not node.find(kind="ERROR"):
            return whole, '""'
        if kind == "except_clause" and any(part.kind() == "," for part in parts):
            colon = next(part for part in parts if part.kind() == ":")
            return TextRange(syntax.span(parts[1]).start, syntax.span(colon).start), " Exception"
    return None


def _undefined(document: Document) -> set[tuple[str, str]]:
    names = _global_names(document)
    if names is None:
        return set()
    defined, used = names
    return {(scope, name) for scope, name in used if name not in defined and name not in _ALWAYS_DEFINED}


@lru_cache(maxsize=8)
def _global_names(document: Document) -> tuple[set[str], set[tuple[str, str]]] | None:
    """The module's names, and (scope, name) for each other that a scope looks up. None if nobody can know."""
    text, error = _compiled(document)
    if error or ("*" in text and document.nodes("wildcard_import")):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = symtable.symtable(text, "<overlay>", "exec")
    defined: set[str] = set()
    used = set()
    if text is not document.code:
        defined.update(
            name for node in document.nodes("type_parameter") for name in re.findall(r"\w+", node.text())
        )
    tables = [module]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        # A look-up is slow, and tells nothing new of a local name or of one that is defined.
        names = table.get_globals() if isinstance(table, symtable.Function) else table.get_identifiers()
        for symbol in map(table.lookup, set(names) - defined):
            if table is module or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    defined.add(symbol.get_name())
                elif symbol.is_referenced():
                    used.add((table.get_name(), symbol.get_name()))
    return defined, used
