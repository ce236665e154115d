"""What an edit asks for, and how the requests of all edits become one new text.

A change replaces a span with new text and with spans of the old text. Another change may lie inside such a
kept span, which is how nested calls are both wrapped. Any other meeting of two changes is an overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class TextRange(NamedTuple):
    """The characters from `start` up to `end`, which is not included."""

    start: int
    end: int

    def holds(self, other: "TextRange") -> bool:
        """Returns whether `other` lies wholly inside this range."""
        return self.start <= other.start and other.end <= self.end


Piece = str | TextRange


@dataclass(frozen=True)
class TextChange:
    """Replaces `span` by `pieces`, which are new text or ranges of the old text."""

    span: TextRange
    pieces: tuple[Piece, ...]


@dataclass(frozen=True)
class EditSite:
    """A place that an edit is about. With no changes, the edit's result is there already."""

    offset: int
    changes: tuple[TextChange, ...] = ()
    # False for a place that only looks like the result, which other code may do by chance.
    anchored: bool = True


class Overlap(Exception):
    """The changes of two edits meet at `offset`, so they cannot both be made."""

    def __init__(self, first: str, second: str, offset: int) -> None:
        self.first, self.second, self.offset = first, second, offset


def insertion(offset: int, text: str) -> TextChange:
    """Returns the change that inserts text at an offset."""
    return TextChange(TextRange(offset, offset), (text,))


def surrounding(span: TextRange, before: str, after: str) -> TextChange:
    """Returns the change that puts text on both sides of a span."""
    return TextChange(span, (before, span, after))


@dataclass
class _Nest:
    edit: str
    change: TextChange
    inner: list["_Nest"] = field(default_factory=list)


def render(text: str, changes: Sequence[tuple[str, TextChange]]) -> str:
    """Returns `text` after `changes`, each given with its edit's id.

    Insertions at one offset keep their order. Raises Overlap.
    """
    whole = TextRange(0, len(text))
    stack = [_Nest("", TextChange(whole, (whole,)))]
    for edit, change in sorted(dict.fromkeys(changes), key=lambda item: _order(item[1].span)):
        span = change.span
        while len(stack) > 1 and span.start >= stack[-1].change.span.end:
            stack.pop()
        outer = stack[-1]
        kept = any(isinstance(piece, TextRange) and piece.holds(span) for piece in outer.change.pieces)
        if not kept or (len(stack) > 1 and span == outer.change.span):
            raise Overlap(outer.edit, edit, span.start)
        outer.inner.append(_Nest(edit, change))
        stack.append(outer.inner[-1])
    return _text(text, stack[0])


def _order(span: TextRange) -> tuple[int, bool, int]:
    return span.start, span.end > span.start, -span.end


def _text(text: str, nest: _Nest) -> str:
    output = []
    for piece in nest.change.pieces:
        if isinstance(piece, str):
            output.append(piece)
            continue
        position = piece.start
        for inner in nest.inner:
            if piece.holds(inner.change.span):
                output += [text[position : inner.change.span.start], _text(text, inner)]
                position = inner.change.span.end
        output.append(text[position : piece.end])
    return "".join(output)
