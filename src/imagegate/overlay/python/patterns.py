"""Python code with placeholders, and where a file has that shape.

The notation and the parser are ast-grep's. The comparison is not, because ast-grep's ignores whatever
follows the pattern's last part: there `x[:]` matches `x[::2]`, and `a < b` matches `a < b < c`. Here only
layout, comments, quotes, redundant parentheses and trailing commas may differ.
"""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from ast_grep_py import SgNode

from imagegate.overlay.document import Document, Unfit
from imagegate.overlay.edits.changes import TextRange
from imagegate.overlay.python import syntax
from imagegate.overlay.python.scopes import Scope

PLACEHOLDER = re.compile(r"(\$\$\$)([A-Z_][A-Z0-9_]*)?|\$([A-Z_][A-Z0-9_]*)")
# A letter that stands for `$` while the pattern is parsed, so that offsets stay as they are.
_DOLLAR = "\N{GREEK SMALL LETTER MU}"

Captures = Mapping[str, tuple[SgNode, ...]]


@dataclass(frozen=True)
class Match:
    """One node, or a run of statements."""

    nodes: tuple[SgNode, ...]
    captures: Captures

    @property
    def span(self) -> TextRange:
        """Returns the range of the matched code."""
        return span_of(self.nodes)

    def spells_out(self, inner: TextRange) -> bool:
        """Returns whether `inner` is part of the pattern's own text here, and not of something that it captured."""
        captured = (span_of(nodes) for nodes in self.captures.values() if nodes)
        return self.span.holds(inner) and not any(span.holds(inner) for span in captured)


def span_of(nodes: Sequence[SgNode]) -> TextRange:
    """Returns the range from the start of the first node to the end of the last."""
    return TextRange(syntax.span(nodes[0]).start, syntax.span(nodes[-1]).end)


@dataclass(frozen=True)
class _Shape:
    kind: str
    parts: tuple["_Shape", ...] = ()
    # For a token, its meaning. None takes any token of the kind.
    value: object = None
    placeholder: str | None = None
    many: bool = False


class Pattern:
    """Python code with placeholders, parsed. Text that is not Python raises Unfit."""

    def __init__(self, text: str, filled: frozenset[str]) -> None:
        self.text = textwrap.dedent(text).strip()
        self.document = Document(PLACEHOLDER.sub(lambda found: found[0].replace("$", _DOLLAR), self.text))
        self.statements = syntax.named(self.document.root)
        self.tokens = [token for node in self.statements for token in syntax.tokens(node)]
        # The parser mends what is missing with tokens of no width.
        if self.document.nodes("ERROR") or any(not token.text() for token in self.tokens):
            raise Unfit(f"{self.text!r} is not Python")
        self.last_comment = self.text[syntax.span(self.tokens[-1]).end if self.tokens else 0 :]
        self._filled = filled
        self._shapes = tuple(map(self._shape, self.statements))
        words = [token for token in self.tokens if token.kind() == "identifier"]
        self.names = frozenset(filter(None, map(self.placeholder, words))) - {"_"}
        self._words = {word.text() for word in words if not self.placeholder(word)}

    def source(self, node: SgNode) -> str:
        """Returns the text of a node of the pattern, as the user wrote it."""
        return self.text[slice(*syntax.span(node))]

    def placeholder(self, node: SgNode) -> str | None:
        """Returns the name of the placeholder that this node is, `_` for one with no name, or else None."""
        found = PLACEHOLDER.fullmatch(self.source(node)) if node.kind() == "identifier" else None
        return (found[2] or found[3] or "_") if found else None

    @property
    def kind(self) -> str | None:
        """Returns the kind of node that a match starts with, or None if the pattern is too bare to search for."""
        first = next((shape for shape in self._shapes[:1] if not shape.placeholder), None)
        return first.kind if first else None

    def search(self, document: Document, scopes: Sequence[str] = ()) -> list[Match]:
        """Returns every match in the file, or in the definitions that `scopes` names."""
        if self.kind is None or not all(word in document.text for word in self._words):
            return []
        alone, scope = len(self._shapes) == 1, Scope(document, scopes)
        nodes = document.nodes_with(self.kind, self._words if alone else ())
        found = (
            self.at(node) if alone else self._run_from(node) for node in nodes if not scopes or node in scope
        )
        return [match for match in found if match and not _is_label(match.nodes[0])]

    def at(self, *nodes: SgNode) -> Match | None:
        """Returns the match that is exactly these nodes, or None."""
        captures = next(_match_all(self._shapes, nodes, {}), None)
        return None if captures is None else Match(nodes, captures)

    def _run_from(self, node: SgNode) -> Match | None:
        first = syntax.statement(node)
        if syntax.span(syntax.bare(first)) != syntax.span(node):
            return None
        if next(_match(self._shapes[0], node, {}), None) is None:
            return None
        run = [first, *syntax.siblings(first)[1]]
        longest = len(run) if any(shape.many for shape in self._shapes) else len(self._shapes)
        return next(filter(None, (self.at(*run[:length]) for length in range(1, longest + 1))), None)

    def _shape(self, node: SgNode) -> _Shape:
        node = syntax.bare(node)
        text = self.source(node)
        if name := self.placeholder(node):
            return _Shape(node.kind(), placeholder=name, many=text.startswith("$$$"))
        if not syntax.is_token(node):
            return _Shape(node.kind(), tuple(map(self._shape, _parts(node))))
        if any((found[2] or found[3]) in self._filled for found in PLACEHOLDER.finditer(text)):
            return _Shape(node.kind())
        return _Shape(node.kind(), value=syntax.meaning(node.kind(), text))


@cache
def pattern(text: str, filled: frozenset[str] = frozenset()) -> Pattern:
    """Returns the parsed pattern.

    `filled` names the placeholders that are replaced inside strings too, as a rewrite's are.
    """
    return Pattern(text, filled)


def _is_label(node: SgNode) -> bool:
    """The `g` of `a.g` or of `f(g=1)` is not the variable `g`."""
    return syntax.is_field(node, "attribute", "attribute") or syntax.is_field(
        node, "keyword_argument", "name"
    )


def _parts(node: SgNode) -> list[SgNode]:
    parts = syntax.children(node)
    # In `x[1,]` alone, the comma means something.
    if node.kind() == "subscript" and len(parts) == 5:
        return parts
    return [part for part in parts if part.kind() not in (",", ";")]


def _match(shape: _Shape, node: SgNode, captures: Captures) -> Iterator[Captures]:
    node = syntax.bare(node)
    if shape.kind == "argument_list" and node.kind() == "generator_expression":
        yield from _match_all(shape.parts[1:-1], [node], captures)
    elif shape.kind != node.kind():
        return
    elif shape.parts:
        yield from _match_all(shape.parts, _parts(node), captures)
    elif shape.value is None or shape.value == syntax.meaning(shape.kind, node.text()):
        yield captures


def _match_all(shapes: Sequence[_Shape], nodes: Sequence[SgNode], captures: Captures) -> Iterator[Captures]:
    if not shapes:
        if not nodes:
            yield captures
        return
    shape, rest = shapes[0], shapes[1:]
    if shape.placeholder is None:
        for found in _match(shape, nodes[0], captures) if nodes else ():
            yield from _match_all(rest, nodes[1:], found)
        return
    for length in range(len(nodes) + 1) if shape.many else [1]:
        taken = tuple(nodes[:length])
        if len(taken) < length or (taken and not taken[-1].is_named()):
            return
        name = shape.placeholder
        if name in captures and _bare_spelling(captures[name]) != _bare_spelling(taken):
            continue
        # No template can use what a nameless or a repeated placeholder took, but `spells_out` must see it.
        key = f"{name}#{len(captures)}" if name == "_" or name in captures else name
        yield from _match_all(rest, nodes[length:], {**captures, key: taken})


def _bare_spelling(nodes: Sequence[SgNode]) -> tuple[object, ...]:
    return syntax.spelling([syntax.bare(node) for node in nodes])
