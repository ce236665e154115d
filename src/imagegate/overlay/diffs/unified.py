"""Unified diffs: their parts, finding their hunks in a file, and writing them.

`git apply` can skip a patch and exit 0, and `patch --batch` reverses one that is applied, so neither is used.
"""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from imagegate.host.blobs import Data, read_all
from imagegate.overlay.diffs.binary_patch import BinaryPatch
from imagegate.overlay.document import LARGEST_EDITED_FILE, Document, Unfit
from imagegate.overlay.edits.changes import EditSite, TextChange, TextRange

NO_FILE = "/dev/null"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_BOM = "\ufeff"


@dataclass(frozen=True)
class Hunk:
    """One `@@` section of a unified diff."""

    old_start: int
    new_start: int
    # Each with its mark: ` `, `-` or `+`. A line that ends the file without a line end has none here.
    lines: tuple[str, ...]

    def side(self, mark: str) -> list[str]:
        """Returns the lines before the change for `-`, and those after it for `+`."""
        return [line[1:] for line in self.lines if line[0] in (" ", mark)]

    def reversed(self) -> "Hunk":
        """Returns the hunk that undoes this one."""
        lines = tuple({"+": "-", "-": "+", " ": " "}[line[0]] + line[1:] for line in self.lines)
        return Hunk(self.new_start, self.old_start, lines)


@dataclass(frozen=True)
class FileDiff:
    """One patch to one file."""

    old: str
    new: str
    hunks: tuple[Hunk, ...]
    # How many leading folders of the names are a prefix such as git's `a/`.
    strip: int = 0
    # `rename` or `copy`, if `new` is made of `old`.
    verb: str | None = None
    # None if the patch names no new mode.
    executable: bool | None = None
    binary: BinaryPatch | None = None
    # Why it cannot be applied, if the diff tells of a change that it does not hold.
    unreadable: str = ""
    # Where it stands: in which file, at which line, and in which commit of that file.
    source: str = ""
    line: int = 0
    commit: int = 0

    @property
    def name(self) -> str:
        """Returns the name of the file that it changes."""
        return self.old if self.new == NO_FILE else self.new

    @property
    def is_whole(self) -> bool:
        """Returns whether it sets all of the file: it creates, removes, renames or copies it, or is binary."""
        return NO_FILE in (self.old, self.new) or bool(self.verb or self.binary)


def hunk_sites(hunk: Hunk, document: Document) -> list[EditSite]:
    """Returns the places where the hunk fits, or is applied already. Among several, the line that it names decides."""
    hunk = _in_terms_of(hunk, document)
    # Where the file has the hunk's own CRs, it gets the hunk's bytes. Else it keeps its line ends.
    if any("\r" in line for line in hunk.lines):
        exact = re.findall(r".*\n|.+", document.text)
        sites = _sites(hunk, exact, exact, None)
        hunk = replace(hunk, lines=tuple(line.replace("\r\n", "\n") for line in hunk.lines))
        if sites or hunk.side("-") == hunk.side("+"):
            return sites
    kept = _LINE.findall(document.text)
    return _sites(hunk, kept, [re.sub(r"\r\n?\Z", "\n", line) for line in kept], document)


def _in_terms_of(hunk: Hunk, document: Document) -> Hunk:
    """A diff holds a file's bytes, and a document holds its text, without the byte-order mark."""
    lines = tuple(map(document.decoded, hunk.lines))
    if document.has_mark and any(line[1:2] == _BOM for line in lines):
        if not "".join(hunk.side("+")).startswith(_BOM):
            raise Unfit(
                "the diff removes the byte-order mark, which an edit keeps: bring the file with `copy`"
            )
        lines = tuple(line[0] + line[1:].removeprefix(_BOM) for line in lines)
    return replace(hunk, lines=lines)


def _sites(hunk: Hunk, kept: Sequence[str], lines: list[str], ends_of: Document | None) -> list[EditSite]:
    """`kept` are the file's lines, and `lines` the same as they are compared."""
    starts = [0, *accumulate(map(len, kept))]
    old, new = hunk.side("-"), hunk.side("+")
    if not old and lines and lines != new:
        raise Unfit("a hunk that only adds lines needs context: make the diff with -U3")
    done = _places(lines, new) if new or not lines else []
    # Where a hunk adds lines at an edge of its context, its result still holds the old lines.
    pending = [at for at in _places(lines, old) if not any(a <= at <= a + len(new) - len(old) for a in done)]
    stated = hunk.old_start - 1
    is_hidden = stated not in pending and old and lines[stated : stated + len(old)] == old
    if is_hidden and not {stated, hunk.new_start - 1} & set(done):
        raise Unfit(
            f"lines repeat at line {hunk.old_start}, so a hunk may be applied or not: give it more context"
        )
    if not pending or (not old and done):
        # A hunk that cuts off an end of the file leaves only context, which also stands beside changed lines.
        if len(old) > len(new) and old[: len(new)] == new and hunk.lines[-1][0] == "-":
            done = [at for at in done if at + len(new) == len(lines)]
        elif len(old) > len(new) and old[len(old) - len(new) :] == new and hunk.lines[0][0] == "-":
            done = [at for at in done if at == 0]
        return [EditSite(starts[at]) for at in _nearest(done, hunk.new_start)]
    return [
        EditSite(starts[at], tuple(_changes(hunk, at, starts, ends_of)))
        for at in _nearest(pending, hunk.old_start)
    ]


def _places(lines: Sequence[str], wanted: list[str]) -> list[int]:
    last = len(lines) - len(wanted)
    return [at for at in range(last + 1) if lines[at : at + len(wanted)] == wanted]


def _nearest(places: list[int], stated: int) -> list[int]:
    return [stated - 1] if stated - 1 in places else places


def _changes(hunk: Hunk, at: int, starts: Sequence[int], ends_of: Document | None) -> Iterator[TextChange]:
    first, added = at, ""
    for line in (*hunk.lines, " "):
        if line[0] == "+":
            added += line[1:].replace("\n", ends_of.newline(starts[first])) if ends_of else line[1:]
            continue
        if line[0] == " ":
            if added or at > first:
                yield TextChange(TextRange(starts[first], starts[at]), (added,))
            first, added = at + 1, ""
        at += 1


def unified_diff(before: Mapping[str, Data | None], after: Mapping[str, Data | None]) -> str:
    """Returns a diff from each file of `before` to its entry in `after`. None is a file that does not exist."""
    output: list[str] = []
    for path, new in after.items():
        old = before.get(path)
        if old == new:
            continue
        names = [
            NO_FILE if data is None else f"{side}/{path.lstrip('/')}"
            for side, data in (("a", old), ("b", new))
        ]
        is_large = max(len(old or b""), len(new or b"")) > LARGEST_EDITED_FILE
        sides = [] if is_large else [read_all(data or b"") for data in (old, new)]
        if is_large or any(b"\0" in side for side in sides):
            output.append(f"Binary files {names[0]} and {names[1]} differ\n")
            continue
        old_lines, new_lines = (re.findall(r".*\n|.+", side.decode(errors="replace")) for side in sides)
        header = [f"--- {names[0]}\n", f"+++ {names[1]}\n"]
        lines = list(difflib.unified_diff(old_lines, new_lines, names[0], names[1])) or header
        output += (
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
        )
    return "".join(output)
