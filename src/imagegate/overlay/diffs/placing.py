"""Where the hunks of a patch go in a file. A patch that `git apply` takes goes to the same lines.

`git apply` can skip a patch and exit 0, and `patch --batch` reverses one that is applied, so neither is used.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile
from typing import Literal

from imagegate.overlay.diffs.unified import Hunk
from imagegate.overlay.document import Document, Unfit
from imagegate.overlay.edits.changes import EditSite, TextChange, TextRange

# Which hunks must stand at the start or the end of the file. To git, all that name line 1 or have no context below.
# `generated` asks it only of a side with no context, and only if the other has a tool's three lines: a hunk that
# was written by hand has little anywhere.
Anchoring = Literal["all", "generated", "none"]

_USUAL_CONTEXT = 3
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_BOM = "\ufeff"


@dataclass(frozen=True)
class _Fit:
    """A place where a hunk's old lines stand, or, if `site` has no changes, its new ones."""

    lines: range
    site: EditSite
    is_last: bool = False


def hunk_sites(hunk: Hunk, document: Document) -> list[EditSite]:
    """Returns the one place where the hunk alone fits best, or is applied already. Empty if there is none."""
    return [site for site in place([hunk], document, "none") if site]


def place(hunks: Sequence[Hunk], document: Document, anchoring: Anchoring) -> list[EditSite | None]:
    """Returns each hunk's place, or None if it has none. A hunk that the file has already changes nothing.

    Of several places, the nearest to the hunk's own line is taken, and no two hunks take the same.
    """
    taken: list[tuple[range, int]] = []

    def distance(hunk: Hunk, fit: _Fit) -> tuple[bool, int, int]:
        line = fit.lines.start + 1 + sum(growth for lines, growth in taken if lines.stop <= fit.lines.start)
        is_stated = bool(fit.site.changes) and fit.lines.start + 1 == hunk.old_start
        return not is_stated, abs(line - hunk.new_start), -line

    def is_free(fit: _Fit) -> bool:
        return all(fit.lines.stop <= lines.start or lines.stop <= fit.lines.start for lines, _ in taken)

    sites: list[EditSite | None] = []
    for hunk in hunks:
        fits = sorted(_fits(hunk, document), key=lambda fit: distance(hunk, fit))
        pending, done = (
            [fit for fit in fits if bool(fit.site.changes) == wanted] for wanted in (True, False)
        )
        free = list(filter(is_free, pending))
        rule = "none" if anchoring == "generated" and max(_context(hunk)) < _USUAL_CONTEXT else anchoring
        ranked = [
            *(fit for fit in done if fit.lines.start + 1 == hunk.new_start and fit is fits[0]),
            *(fit for fit in free if _is_anchored(hunk, fit, "all")),
            *(fit for fit in free if rule != "all" and _is_anchored(hunk, fit, "generated")),
            *filter(is_free, done),
            *([*free, *pending, *done] if rule == "none" else ()),
        ]
        sites.append(ranked[0].site if ranked else None)
        for fit in ranked[:1]:
            taken.append((fit.lines, len(hunk.side("+")) - len(fit.lines)))
    return sites


def _is_anchored(hunk: Hunk, fit: _Fit, anchoring: Anchoring) -> bool:
    above, below = _context(hunk)
    opens_file = hunk.old_start <= 1 and (anchoring == "all" or not above)
    return (not opens_file or fit.lines.start == 0) and (below > 0 or fit.is_last)


def _context(hunk: Hunk) -> tuple[int, int]:
    """How many unchanged lines open the hunk, and how many close it."""
    first, last = (len([*takewhile(lambda line: line[0] == " ", hunk.lines[::step])]) for step in (1, -1))
    return first, last


def _fits(hunk: Hunk, document: Document) -> list[_Fit]:
    hunk = _in_terms_of(hunk, document)
    # Where the file has the hunk's own CRs, it gets the hunk's bytes. Else it keeps its line ends.
    if any("\r" in line for line in hunk.lines):
        exact = re.findall(r".*\n|.+", document.text)
        fits = _fits_among(hunk, exact, exact, None)
        hunk = replace(hunk, lines=tuple(line.replace("\r\n", "\n") for line in hunk.lines))
        if fits or hunk.side("-") == hunk.side("+"):
            return fits
    kept = _LINE.findall(document.text)
    compared = [re.sub(r"\r\n?\Z", "\n", line) for line in kept] if "\r" in document.text else kept
    return _fits_among(hunk, kept, compared, document)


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


def _fits_among(hunk: Hunk, kept: Sequence[str], lines: list[str], ends_of: Document | None) -> list[_Fit]:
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
    if not old and done:
        pending = []
    # Where it removes lines at an edge, its old lines still hold the result.
    done = [at for at in done if not any(a <= at <= a + len(old) - len(new) for a in pending)]
    # A hunk that cuts off an end of the file leaves only context, which also stands beside changed lines.
    if len(old) > len(new) and old[: len(new)] == new and hunk.lines[-1][0] == "-":
        done = [at for at in done if at + len(new) == len(lines)]
    elif len(old) > len(new) and old[len(old) - len(new) :] == new and hunk.lines[0][0] == "-":
        done = [at for at in done if at == 0]
    return [
        *(_Fit(range(at, at + len(new)), EditSite(starts[at])) for at in done),
        *(
            _Fit(
                range(at, at + len(old)),
                EditSite(starts[at], tuple(_changes(hunk, at, starts, ends_of))),
                at + len(old) == len(lines),
            )
            for at in pending
        ),
    ]


def _places(lines: Sequence[str], wanted: list[str]) -> list[int]:
    starts = range(len(lines) - len(wanted) + 1)
    return [
        at
        for at in starts
        if not wanted or (lines[at] == wanted[0] and lines[at : at + len(wanted)] == wanted)
    ]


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
