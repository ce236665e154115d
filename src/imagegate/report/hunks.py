"""A recorded patch, read back line by line."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

_HUNK = re.compile(r"@@ -(\d+)(,0)?\S* \+(\d+)")
_WORD = re.compile(r"\w+|\W")
_UNSEEN = "..."


@dataclass(frozen=True)
class Line:
    """One line of a hunk, with its numbers in the old file and the new."""

    # "@" opens a hunk; else "+", "-" or " ".
    sign: str
    text: str
    # Its numbers in the two files, counted from 1.
    old: int | None = None
    new: int | None = None


def read_lines(diff: str) -> list[Line]:
    """Returns the lines of one file's unified diff, without its heading."""
    lines: list[Line] = []
    old = new = 0
    for text in diff.split("\n"):
        sign = text[:1]
        if hunk := _HUNK.match(text):
            old, new = int(hunk[1]) + bool(hunk[2]), int(hunk[3])
            lines.append(Line("@", text))
        elif lines and sign in ("+", "-", " "):
            lines.append(Line(sign, text[1:], None if sign == "+" else old, None if sign == "-" else new))
            old, new = old + (sign != "+"), new + (sign != "-")
    return lines


def edited_lines(diff: str) -> list[tuple[str, str]]:
    """Returns the lines that a patch adds and removes, wherever in the file it does so."""
    return [(line.sign, line.text) for line in read_lines(diff) if line.sign in "+-"]


def with_changed_parts(lines: Sequence[Line]) -> Iterator[tuple[Line, slice]]:
    """Returns each line, with the part of it that differs from the line that it replaces, or that replaces it."""
    runs = [list(run) for _, run in groupby(lines, key=lambda line: line.sign)]
    for number, run in enumerate(runs):
        neighbour = {"-": runs[number + 1 : number + 2], "+": runs[max(number - 1, 0) : number]}
        others = next(iter(neighbour.get(run[0].sign, [])), [])
        is_paired = len(others) == len(run) and others[0].sign in "+-"
        for position, line in enumerate(run):
            yield line, _changed_part(line.text, others[position].text) if is_paired else slice(0, 0)


def _changed_part(text: str, other: str) -> slice:
    """In whole words: `.clamp().cumsum` and `.cumsum` share a `c` by chance."""
    words, other_words = _WORD.findall(text), _WORD.findall(other)
    first = _shared_start(words, other_words)
    last = len(words) - _shared_start(words[first:][::-1], other_words[first:][::-1])
    return slice(len("".join(words[:first])), len("".join(words[:last])))


def _shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def between(one: str, other: str) -> str:
    """Returns the diff from one patch's result to another's, for two whole patches of the same original.

    The original is not at hand, but every line in which the results differ is in one of the patches.
    """
    patches = read_lines(one), read_lines(other)
    original = {line.old: line.text for patch in patches for line in patch if line.old}
    first, second = (_result(original, patch) for patch in patches)
    return "\n".join(list(difflib.unified_diff(first, second, n=2, lineterm=""))[2:])


def _result(original: dict[int, str], patch: Sequence[Line]) -> list[str]:
    result: list[str] = []
    following = 1
    for line in patch:
        if line.old:
            result += (original.get(number, _UNSEEN) for number in range(following, line.old))
            following = line.old + 1
        if line.new:
            result.append(line.text)
    return result + [original.get(n, _UNSEEN) for n in range(following, max(original, default=0) + 1)]
