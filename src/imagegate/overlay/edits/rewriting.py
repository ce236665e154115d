"""`match` and `rewrite`.

The rewrite is laid over the matched code token by token, so that what both have in common keeps its line
breaks and comments.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from ast_grep_py import SgNode

from imagegate.config.overlay import Rewrite, several
from imagegate.overlay.document import Document, Unfit
from imagegate.overlay.edits.changes import EditSite, Piece, TextChange, TextRange
from imagegate.overlay.python import syntax
from imagegate.overlay.python.patterns import PLACEHOLDER, Match, Pattern, pattern, span_of

_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")


def rewrite_sites(edit: Rewrite, document: Document) -> list[EditSite]:
    """Returns a site for each match of the pattern, and for each place that is rewritten already."""
    anchor = pattern(edit.match)
    result = pattern(edit.rewrite, anchor.names)
    anchors = anchor.search(document, several(edit.inside))
    results = result.search(document, several(edit.inside))
    # A result may match the anchor again, as `g.clamp().cumsum()` does `$G.cumsum()`, and is then done. That
    # says nothing where everything that matches the anchor also looks like the result.
    done = [] if result.at(*anchor.statements) else results
    pending = [found for found in anchors if not any(other.spells_out(found.span) for other in done)]
    sites = [EditSite(found.span.start, (_change(document, found, result),)) for found in pending]
    for found in results:
        if not any(other.spells_out(found.span) for other in pending):
            sites.append(
                EditSite(found.span.start, (), any(found.spells_out(other.span) for other in anchors))
            )
    return sites


def fill(template: Pattern, found: Match, document: Document, offset: int) -> str:
    """Returns the template with a match's captures filled in, laid out to stand at `offset`."""
    pieces = _Rewriter(document, found, template, offset, []).write()
    return "".join(piece if isinstance(piece, str) else document.text[slice(*piece)] for piece in pieces)


def _change(document: Document, found: Match, template: Pattern) -> TextChange:
    first, span = found.nodes[0], found.span
    statement = syntax.statement(first)
    is_statement = len(found.nodes) > 1 or syntax.span(syntax.bare(statement)) == span
    line = document.line_number(span.start)
    needs_lines = len(template.statements) > 1 or bool(template.document.nodes("block"))
    if needs_lines and not (
        is_statement and document.opens_line(span.start) and document.closes_line(span.end)
    ):
        raise Unfit(f"line {line}: the rewrite is several statements, and the match shares its line")
    if template.last_comment and not document.closes_line(span.end):
        raise Unfit(f"line {line}: the comment that ends the rewrite would hide the rest of the line")
    pieces = _Rewriter(document, found, template, span.start, list(_source_tokens(found))).write()
    if not template.statements:
        # Nothing would be left of a block that held this statement alone.
        alone = is_statement and not any(syntax.siblings(statement)) and syntax.enclosing(first, "block")
        return TextChange(span, ("pass", *pieces) if alone else tuple(pieces))
    top = _unwrapped(template.statements[0])
    if not is_statement and syntax.binding(top) < syntax.binding_needed(first):
        pieces = ["(", *pieces, ")"]
    return TextChange(span, tuple(pieces))


def _unwrapped(statement: SgNode) -> SgNode:
    inner = syntax.children(statement)
    return inner[0] if statement.kind() == "expression_statement" and len(inner) == 1 else statement


@dataclass(frozen=True)
class _Token:
    key: object
    span: TextRange
    node: SgNode
    placeholder: str | None = None


def _source_tokens(found: Match) -> Iterator[_Token]:
    captured = {name: span_of(nodes) for name, nodes in found.captures.items() if nodes}
    tokens = [token for node in found.nodes for token in syntax.tokens(node)]
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        span = syntax.span(token)
        if name := next((name for name, whole in captured.items() if whole.holds(span)), None):
            if span.start == captured[name].start:
                yield _Token(("$", name), captured[name], token, name)
        elif not _is_spare_comma(token, following):
            yield _Token(syntax.meaning(token.kind(), token.text()), span, token)


def _is_spare_comma(token: SgNode, following: SgNode | None) -> bool:
    """A trailing comma that means nothing. It counts as layout."""
    parent = token.parent()
    listing = parent is not None and parent.kind() not in ("tuple", "subscript")
    return token.kind() == "," and listing and following is not None and following.kind() in _CLOSING


class _Rewriter:
    def __init__(
        self, document: Document, found: Match, template: Pattern, offset: int, old: Sequence[_Token]
    ) -> None:
        self.document, self.found, self.template, self.old = document, found, template, old
        self.newline = document.newline(offset)
        self.indent = document.indent(offset)
        self.depth = int(bool(old) and syntax.in_brackets(found.nodes[0]))

    def write(self) -> list[Piece]:
        new = self._template_tokens()
        matcher = SequenceMatcher(None, [t.key for t in self.old], [t.key for t in new], autojunk=False)
        twins = {b + step: a + step for a, b, size in matcher.get_matching_blocks() for step in range(size)}
        pieces: list[Piece] = []
        for index, token in enumerate(new):
            twin = twins.get(index)
            gap = self._template_gap(new[index - 1] if index else None, token)
            if index and twin:
                gap = self._kept_gap(twin, twins.get(index - 1) == twin - 1, gap, new[index - 1])
            pieces.append(gap)
            if token.placeholder:
                pieces += self._capture(token)
            elif twin is not None:
                pieces.append(self.document.text[slice(*self.old[twin].span)])
            else:
                pieces.append(self._literal(token))
            self.depth += (token.key in _OPENING) - (token.key in _CLOSING)

        return [*pieces, self._laid_out(self.template.last_comment)]

    def _template_tokens(self) -> list[_Token]:
        """Without the placeholders that captured nothing, or the comma beside each."""
        tokens: list[_Token] = []
        drop_comma = False
        for node in self.template.tokens:
            name = self.template.placeholder(node)
            if name and not self.found.captures[name]:
                drop_comma = not tokens or tokens[-1].key != ","
                tokens = tokens if drop_comma else tokens[:-1]
                continue
            if not (drop_comma and node.kind() == ","):
                key = ("$", name) if name else syntax.meaning(node.kind(), self.template.source(node))
                tokens.append(_Token(key, syntax.span(node), node, name))
            drop_comma = False
        return tokens

    def _template_gap(self, previous: _Token | None, token: _Token) -> str:
        gap = self.template.text[previous.span.end if previous else 0 : token.span.start]
        if "$$$" in gap:
            return self._laid_out(gap[gap.rindex("\n") :]) if "\n" in gap and not self.depth else ""
        return self._laid_out(gap)

    def _kept_gap(self, twin: int, neighbours: bool, wanted: str, previous: _Token) -> str:
        """What the file has before a token that stays, where that is still valid, or else `wanted`."""
        gap = self.document.text[self.old[twin - 1].span.end : self.old[twin].span.start]
        breaks = "\n" in gap or "\r" in gap
        if "," in gap.partition("#")[0] and previous.key in (",", *_OPENING):
            gap = gap.replace(",", "", 1)
        if "#" in wanted:
            return wanted
        if self.depth or "\\" in gap.partition("#")[0]:
            return gap if neighbours or breaks else wanted
        if not breaks:
            return gap if neighbours and not wanted.strip(" ") else wanted
        # Between statements: the file's comments and blank lines, and the rewrite's indentation.
        return gap.rstrip(" \t") + wanted.lstrip("\r\n") if wanted.strip(" ") else wanted

    def _laid_out(self, text: str) -> str:
        return re.sub(r"\n(?!\n)", f"\n{self.indent}", text).replace("\n", self.newline)

    def _literal(self, token: _Token) -> str:
        def captured(found: re.Match[str]) -> str:
            nodes = self.found.captures.get(found[2] or found[3])
            return found[0] if nodes is None else self.document.text[slice(*span_of(nodes))] if nodes else ""

        text = self.template.source(token.node).replace("\n", self.newline)
        return PLACEHOLDER.sub(captured, text)

    def _capture(self, token: _Token) -> list[Piece]:
        nodes = self.found.captures[str(token.placeholder)]
        span, first = span_of(nodes), nodes[0]
        is_multiline = self.document.line_end(span.start) < span.end
        if syntax.span(syntax.statement(first)) == syntax.span(first):
            indent = self.indent + self.template.document.indent(token.span.start)
            return _indented(self.document, nodes, indent) if is_multiline else [span]
        is_loose = len(nodes) == 1 and syntax.binding(first) < syntax.binding_needed(token.node)
        is_whole = syntax.span(token.node) == TextRange(0, len(self.template.text))
        if is_whole and self.old:
            is_loose = syntax.binding(first) < syntax.binding_needed(self.found.nodes[0])
        if is_loose or (is_multiline and not self.depth and syntax.in_brackets(first)):
            return ["(", span, ")"]
        return [span]


def _indented(document: Document, statements: Sequence[SgNode], indent: str) -> list[Piece]:
    """Statements of several lines at another depth. The lines of their strings stay as they are."""
    whole = span_of(statements)
    old = document.indent(whole.start)
    if old == indent:
        return [whole]
    strings = [syntax.span(string) for node in statements for string in node.find_all(kind="string")]
    pieces: list[Piece] = []
    position = whole.start
    for line in re.compile(rf"(?<=[\r\n]){old}(?![\r\n])").finditer(document.text, *whole):
        if not any(string.start < line.start() < string.end for string in strings):
            pieces += [TextRange(position, line.start()), indent]
            position = line.end()
    return [*pieces, TextRange(position, whole.end)]
