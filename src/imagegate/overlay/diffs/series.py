"""What a diff, or a series of them, does to one file: its patches, applied one after another."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, groupby

from imagegate.host.blobs import Data, read_all
from imagegate.overlay.diffs.binary_patch import has_id
from imagegate.overlay.diffs.placing import Anchoring, hunk_sites, place
from imagegate.overlay.diffs.unified import NO_FILE, FileDiff, Hunk
from imagegate.overlay.document import Document, Unfit, editable, is_python, read
from imagegate.overlay.edits import kinds
from imagegate.overlay.edits.changes import Overlap, TextChange, TextRange, render
from imagegate.overlay.file_types import Link, Special

_ANOTHER_FILE = "the file is there, and is not what the diff starts from"


@dataclass(frozen=True)
class Series:
    """The patches to one file, in the order in which they apply."""

    patches: tuple[FileDiff, ...] = ()
    # The file that it starts from, if that is renamed or copied to this one.
    origin: str | None = None
    # Whether the diff makes room for it, by removing or renaming what had this name.
    replaces: bool = False
    anchoring: Anchoring = "generated"

    @property
    def sees_links(self) -> bool:
        """Returns whether a link at its path is meant itself, and not the file that it leads to."""
        return any(patch.is_link for patch in self.patches) or all(
            p.verb and not p.hunks for p in self.patches
        )

    @property
    def is_whole(self) -> bool:
        """Returns whether it sets all of the file, and not only some lines of what is there."""
        return any(patch.is_whole for patch in self.patches)

    @property
    def creates(self) -> bool:
        """Returns whether one of the patches creates the file."""
        return bool(self.origin) or any(patch.old == NO_FILE for patch in self.patches)

    @property
    def executable(self) -> bool | None:
        """Returns whether the last patch that names a mode makes the file executable. None if none does."""
        return next((p.executable for p in reversed(self.patches) if p.executable is not None), None)

    @property
    def changes_mode(self) -> bool:
        """Returns whether a patch gives another mode to a file that exists."""
        return any(patch.executable is not None and patch.old != NO_FILE for patch in self.patches)


class Misfit(Unfit):
    """Some hunk has no place in the file. `matches` others have one."""

    def __init__(self, notes: Sequence[str], matches: int) -> None:
        super().__init__("\n".join(notes))
        self.matches = matches


@dataclass(frozen=True)
class Work:
    """What patches still have to change in a file, and the names of their hunks that it has already."""

    changes: tuple[TextChange, ...]
    merged: tuple[str, ...] = ()


def work(patches: Sequence[FileDiff], document: Document, anchoring: Anchoring) -> Work:
    """Returns what patches of text still have to change. Raises Misfit if a hunk has no place."""
    texts = [patch for patch in patches if patch.hunks]
    if len(texts) == 1:
        return _work_of(texts[0], document, anchoring)
    with suppress(Unfit):
        after, merged = _after(texts, document, "all")
        if not merged and after.text != document.text:
            return Work(_difference(document.text, after.text))
    # A later patch may rewrite an earlier one's lines, so that only undoing both shows that they are there.
    done = next((n for n in range(len(texts), 0, -1) if _are_applied(texts[:n], document)), 0)
    after, merged = _after(texts[done:], document, anchoring)
    whole = (f"the patch at {patch.source}:{patch.line}" for patch in texts[:done])
    return Work(_difference(document.text, after.text), (*whole, *merged))


def starts_in(patches: Sequence[FileDiff], document: Document) -> bool:
    """Returns whether any hunk of the patches has a place in the file as it is."""
    return any(hunk_sites(hunk, document) for patch in patches for hunk in patch.hunks)


def whole_file(series: Series, path: str, base: Data | None, origin: Data | None) -> Data | None:
    """Returns what the file is to be, given what is at its path and at the series' origin. Raises Unfit."""
    patches = series.patches
    if series.origin and origin is not None:
        result = _replayed(patches, path, origin, series.anchoring)
        if base not in (None, result) and not series.replaces:
            raise Unfit(f"the file is there, and is not what the diff makes of {series.origin}")
        return result
    # Whatever a series went through, a file that is its end result has nothing left to do.
    last = max((n for n, p in enumerate(patches) if NO_FILE in (p.old, p.new)), default=None)
    if last is not None and _replayed(patches[last:], path, None, series.anchoring) == base:
        return base
    if base is not None and patches[-1].binary and has_id(read_all(base), patches[-1].binary.new_id):
        return base
    if patches[-1].is_link and patches[-1].new != NO_FILE and base == _link(patches[-1], "+"):
        return base
    return _replayed(patches, path, base, series.anchoring)


def added_text(patch: FileDiff) -> bytes:
    """Returns what the patch itself brings: its added lines, or its binary content."""
    if patch.binary:
        return patch.binary.payload
    lines = (line[1:] for hunk in patch.hunks for line in hunk.lines if line[0] == "+")
    return "".join(lines).encode(errors="surrogateescape")


def _replayed(patches: Sequence[FileDiff], path: str, data: Data | None, anchoring: Anchoring) -> Data | None:
    for edits_lines, grouped in groupby(patches, _edits_lines):
        run = list(grouped)
        if not edits_lines:
            for patch in run:
                data = _set(patch, None if data is None else read_all(data))
        elif data is None:
            raise Unfit(f"line {run[0].line} of the diff changes the file, which does not exist by then")
        elif any(patch.hunks for patch in run):
            if isinstance(data, Special):
                raise Unfit(_ANOTHER_FILE)
            text = editable(data)
            document = read(text, is_python(path, text))
            data = document.encode(_rendered(document, work(run, document, anchoring).changes))
    return data


def _edits_lines(patch: FileDiff) -> bool:
    return not (patch.binary or patch.is_link) and NO_FILE not in (patch.old, patch.new)


def _link(patch: FileDiff, mark: str) -> Link | None:
    target = "".join(patch.hunks[0].side(mark))
    return Link.to(target.encode(errors="surrogateescape")) if target else None


def _set(patch: FileDiff, data: bytes | None) -> bytes | None:
    """The file after a patch that creates it, removes it, or is no text."""
    if patch.is_link:
        before, after = _link(patch, "-"), _link(patch, "+")
        if data not in (before, after):
            raise Unfit(_ANOTHER_FILE if data is not None else "the link does not exist")
        return after
    if patch.old == NO_FILE:
        created = patch.binary.apply(b"") if patch.binary else added_text(patch)
        if data and data != created:
            raise Unfit(_ANOTHER_FILE)
        return created
    if patch.new == NO_FILE and (data is None or patch.verb):
        return None
    if data is None:
        raise Unfit("the file does not exist")
    if patch.binary:
        if patch.new != NO_FILE and has_id(data, patch.binary.new_id):
            return data
        if not has_id(data, patch.binary.old_id):
            raise Unfit(_ANOTHER_FILE)
        return None if patch.new == NO_FILE else patch.binary.apply(data)
    removed = "".join(line for hunk in patch.hunks for line in hunk.side("-")).encode(
        errors="surrogateescape"
    )
    if data.replace(b"\r\n", b"\n") != removed.replace(b"\r\n", b"\n"):
        raise Unfit(_ANOTHER_FILE)
    return None


def _work_of(patch: FileDiff, document: Document, anchoring: Anchoring, of: str = "") -> Work:
    sites = place(patch.hunks, document, anchoring)
    notes = []
    for number, (hunk, site) in enumerate(zip(patch.hunks, sites, strict=True), 1):
        if site is None:
            notes += [f"expected 1 place for hunk {number}{of}, found 0", *_nearest(hunk, document)]
    merged = tuple(f"hunk {number}{of}" for number, site in enumerate(sites, 1) if site and not site.changes)
    if notes:
        notes += [f"the file already has {', '.join(merged)}"] if merged else []
        raise Misfit(notes, sum(site is not None for site in sites))
    return Work(tuple(change for site in sites if site for change in site.changes), merged)


def _nearest(hunk: Hunk, document: Document) -> list[str]:
    if sites := hunk_sites(hunk, document):
        where = kinds.quote_line(document, sites[0].offset)
        return [f"it is for the start or the end of the file, or another hunk has its lines: {where}"]
    nearest = kinds.nearest_line("".join(hunk.side("-")), document)
    return [f"nearest: {nearest}"] if nearest else []


def _rendered(document: Document, wanted: Sequence[TextChange]) -> str:
    try:
        return render(document.text, [("", change) for change in wanted])
    except Overlap as overlap:
        raise Unfit(f"two hunks overlap at {kinds.quote_line(document, overlap.offset)}") from overlap


def _after(
    patches: Sequence[FileDiff], document: Document, anchoring: Anchoring
) -> tuple[Document, list[str]]:
    merged: list[str] = []
    for patch in patches:
        wanted = _work_of(patch, document, anchoring, f" of the patch at line {patch.line} of {patch.source}")
        document = document.with_text(_rendered(document, wanted.changes))
        merged += wanted.merged
    return document, merged


def _are_applied(patches: Sequence[FileDiff], document: Document) -> bool:
    """Whether each hunk can be undone, and doing them all again leads back to this very text."""
    with suppress(Unfit):
        earlier = document
        for patch in reversed(patches):
            sites = place([hunk.reversed() for hunk in patch.hunks], earlier, "none")
            if not all(site and site.changes for site in sites):
                return False
            earlier = earlier.with_text(_rendered(earlier, [c for s in sites if s for c in s.changes]))
        return _after(patches, earlier, "none")[0].text == document.text
    return False


def _difference(old: str, new: str) -> tuple[TextChange, ...]:
    """Changes of whole lines, so that the overlay's other edits can work between them."""
    was, now = (re.findall(r".*\n|.+", text) for text in (old, new))
    starts = [0, *accumulate(map(len, was))]
    return tuple(
        TextChange(TextRange(starts[a], starts[b]), ("".join(now[c:d]),))
        for verb, a, b, c, d in difflib.SequenceMatcher(None, was, now).get_opcodes()
        if verb != "equal"
    )
