"""Functions and classes by name, as `inside`, `decorate` and `wrap_returns` give it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from ast_grep_py import SgNode

from imagegate.overlay.document import Document
from imagegate.overlay.edits.changes import TextRange
from imagegate.overlay.python import syntax


class Scope:
    """The part of a file that lies in definitions with one of these names. No names is all of it."""

    def __init__(self, document: Document, names: Sequence[str]) -> None:
        found = [syntax.span(node) for name in names for node in definitions(document, name)]
        self.spans = found if names else [TextRange(0, len(document.text))]

    def holds(self, inner: TextRange) -> bool:
        """Returns whether the range lies inside the scope."""
        return any(span.holds(inner) for span in self.spans)

    def __contains__(self, node: SgNode) -> bool:
        return self.holds(syntax.span(node))


def definitions(document: Document, name: str) -> list[SgNode]:
    """Returns the functions and classes whose qualified name ends in `name`."""
    last = name.rpartition(".")[2]
    return [
        node
        for own, node in _named(document)
        if (own == last if last.isidentifier() else fnmatchcase(own, last))
        and ends_with(qualified_name(node), name)
    ]


def qualified_name(definition: SgNode) -> str:
    """Returns a definition's name behind those of the definitions around it, such as `Class.method`."""
    outer = syntax.all_enclosing(definition, *syntax.DEFINITIONS)
    return ".".join(syntax.field(node, "name").text() for node in [*reversed(outer), definition])


def ends_with(name: str, wanted: str) -> bool:
    """Returns whether the last parts of a dotted name fit `wanted`, whose parts may hold `*`."""
    parts, globs = name.split("."), wanted.split(".")
    return len(parts) >= len(globs) and all(map(fnmatchcase, reversed(parts), reversed(globs)))


@lru_cache(maxsize=8)
def _named(document: Document) -> list[tuple[str, SgNode]]:
    return [(syntax.field(node, "name").text(), node) for node in document.nodes(*syntax.DEFINITIONS)]
