"""What a new base does to each edit, with what upstream changed around it."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from imagegate.config import overlay as schema
from imagegate.config.overlay_pins import EditPin, OverlayPin, base_hashes
from imagegate.host.blobs import Data, hash_of, read_all, unread
from imagegate.overlay.diffs import placing
from imagegate.overlay.document import Unfit, is_python, read
from imagegate.overlay.edits import kinds
from imagegate.overlay.outcome import Files, Outcome
from imagegate.overlay.patching import EditReport
from imagegate.overlay.source import FileEdit, OverlaySource
from imagegate.overlay.stack import try_stack

# applies   it still has work to do
# merged    its result is in the new base already
# lapsed    it found a place before, finds none now, and is allowed not to
# drifted   it no longer finds the places that it expects
Fate = Literal["applies", "merged", "lapsed", "drifted"]

LARGEST_COMPARED = 2 << 20
# A change counts as around an edit within this many lines of it.
_REACH = 4
_REACH_IN_TROUBLE = 12
_CONTEXT = 3


@dataclass(frozen=True)
class EditMove:
    """How one edit fares in one file of a new base."""

    overlay: str
    id: str
    file: str
    fate: Fate
    state: str
    matches: int
    # As the old pins have it. None if they lack this edit in this file.
    matches_before: int | None
    file_changed: bool
    # Hunks of a unified diff from the old base to the new. None where the two files cannot be compared.
    upstream: str | None
    notes: tuple[str, ...]


def try_all(sources: Sequence[OverlaySource], base: Files) -> list[Outcome]:
    """Returns how every overlay fares. One that is off is tried alone, and then after the others that are off."""
    usual = [source.name for source in sources if source.definition.enabled]
    outcomes = {outcome.source.name: outcome for outcome in try_stack(sources, base, usual)}
    for position, source in enumerate(sources):
        for extra in ([source], sources[: position + 1]) if source.name not in usual else ():
            tried = try_stack(sources[: position + 1], base, [*usual, *(other.name for other in extra)])[-1]
            if tried.ok or source.name not in outcomes:
                outcomes[source.name] = tried
            if tried.ok:
                break
    return [outcomes[source.name] for source in sources]


def edit_moves(
    outcomes: Sequence[Outcome], pins: Sequence[OverlayPin], old: Files, new: Files
) -> Iterator[EditMove]:
    """Yields how each edit fares on the new base. `old` holds those of the old base's files that can still be had."""
    pinned = {(overlay.name, edit.id, edit.file): edit for overlay in pins for edit in overlay.edits}
    old_hashes, new = base_hashes(pins), unread(new)
    for outcome in outcomes:
        steps = {(step.edit.id, step.path): step for step in outcome.source.steps}
        for report in outcome.reports:
            pin, path = pinned.get((report.overlay, report.id, report.file)), report.file
            if report.skipped and pin is None:
                continue
            changed = path in old_hashes and old_hashes[path] != hash_of(new[path])
            step, fate = steps[report.id, path], _fate(report)
            upstream: str | None = ""
            if changed:
                upstream = _around(step, old[path], new[path], fate) if path in old else None
            yield EditMove(
                report.overlay,
                report.id,
                path,
                fate,
                report.state,
                report.matches,
                pin.matches if pin else None,
                changed,
                upstream,
                report.notes if report.failed else tuple(_remarks(report, pin, step, changed)),
            )
        yield from _lapsed_scripts(outcome, pinned)


def _lapsed_scripts(outcome: Outcome, pinned: Mapping[tuple[str, str, str], EditPin]) -> Iterator[EditMove]:
    source, placed = outcome.source, {(report.id, report.file) for report in outcome.reports}
    worked = {id_ for id_, failure in source.script_failures.items() if not failure}
    for (name, id_, path), pin in pinned.items():
        if name == source.name and id_ in worked and (id_, path) not in placed:
            notes = ("the script no longer changes it",)
            yield EditMove(name, id_, path, "lapsed", "missing", 0, pin.matches, False, "", notes)


def _fate(report: EditReport) -> Fate:
    if report.failed:
        return "drifted"
    return "lapsed" if report.skipped else "merged" if report.state == "present" else "applies"


def _remarks(report: EditReport, pin: EditPin | None, step: FileEdit, changed: bool) -> Iterator[str]:
    if report.skipped:
        yield "it is optional, so the image will go without it"
    if report.state != "applied":
        return
    if report.merged:
        yield f"upstream has merged {', '.join(report.merged)}"
    if step.content and changed and not step.is_scripted:
        yield "it sets the whole file, so the image will not have upstream's change"
    if pin is None:
        yield "it had no place in this file before"
    elif pin.state == "present":
        yield "the old base had its result already, and the new one does not"
    elif pin.matches != report.matches:
        yield f"it found {pin.matches} place{'s' * (pin.matches != 1)} before, and finds {report.matches} now"
    if pin and pin.alternative != report.alternative:
        yield f"its alternative {report.alternative} applies, in place of {pin.alternative}"


def _around(step: FileEdit, was: Data | None, now: Data | None, fate: Fate) -> str | None:
    """Upstream's changes near the edit's places in either file. All of them, if it had no place to be near."""
    # A new file is no change to read, and an import goes wherever the others end.
    if fate == "applies" and (was is None or isinstance(step.edit, schema.AddImport)):
        return ""
    if max(len(was or b""), len(now or b"")) > LARGEST_COMPARED:
        return None
    old, new = (None if data is None else read_all(data) for data in (was, now))
    if b"\0" in (old or b"") or b"\0" in (new or b""):
        return None
    old_places, new_places = _lines_of(step, old), _lines_of(step, new)
    if step.is_scripted and step.content and step.content.data and new:
        new_places = [_differing_lines(new, read_all(step.content.data))]
    is_placed = bool(old_places) or step.is_scripted
    reach = _REACH if fate == "applies" else _REACH_IN_TROUBLE

    def is_near(row: _Row) -> bool:
        return not is_placed or _near(row.old, old_places, reach) or _near(row.new, new_places, reach)

    runs = (list(run) for rows in _compared(old, new) for near, run in groupby(rows, is_near) if near)
    return "\n".join(line for run in runs if not all(row.is_same for row in run) for line in _hunk(run))


def _differing_lines(old: bytes, new: bytes) -> range:
    """From the first line of `old` that differs to the last."""
    was, now = old.splitlines(), new.splitlines()
    first, last = (
        next(
            (n for n, (a, b) in enumerate(zip(was[::step], now[::step], strict=False)) if a != b),
            min(len(was), len(now)),
        )
        for step in (1, -1)
    )
    return range(first, max(first, len(was) - last))


class _Row(NamedTuple):
    """One row of the two files side by side. A side with no line has the position of its next one."""

    old: int
    new: int
    was: str | None
    now: str | None

    @property
    def is_same(self) -> bool:
        return self.was == self.now


@lru_cache(maxsize=16)
def _compared(old: bytes | None, new: bytes | None) -> list[list[_Row]]:
    """Each hunk as rows, so that a rewritten function can be cut to the part that an edit is in."""
    was, now = ([line.decode(errors="replace") for line in (data or b"").splitlines()] for data in (old, new))
    return [
        [
            _Row(min(a + offset, b), min(c + offset, d), *pair)
            for _, a, b, c, d in group
            for offset, pair in enumerate(zip_longest(was[a:b], now[c:d]))
        ]
        for group in difflib.SequenceMatcher(None, was, now).get_grouped_opcodes(_CONTEXT)
    ]


def _hunk(rows: Sequence[_Row]) -> Iterator[str]:
    olds, news = sum(row.was is not None for row in rows), sum(row.now is not None for row in rows)
    yield f"@@ -{rows[0].old + bool(olds)},{olds} +{rows[0].new + bool(news)},{news} @@"
    for is_same, grouped in groupby(rows, lambda row: row.is_same):
        run = list(grouped)
        yield from (f"{' ' if is_same else '-'}{row.was}" for row in run if row.was is not None)
        yield from (f"+{row.now}" for row in run if row.now is not None and not is_same)


def _near(line: int, places: Sequence[range], reach: int) -> bool:
    return any(place.start - reach <= line < place.stop + reach for place in places)


def _lines_of(step: FileEdit, data: bytes | None) -> list[range]:
    """Where the edit would act in this file, as lines counted from 0."""
    if data is None or step.is_whole:
        return []
    edit = step.edit
    edits = edit.alternatives if isinstance(edit, schema.Alternatives) else [edit]
    hunks = [hunk for patch in step.diff.patches for hunk in patch.hunks] if step.diff else []
    try:
        document = read(data, is_python(step.path, data))
        sites = [site for hunk in hunks for site in placing.hunk_sites(hunk, document)]
        sites += [
            site for e in edits if isinstance(e, schema.InPlaceEdit) for site in kinds.sites(e, document)
        ]
    except (Unfit, RecursionError):
        return []
    offsets = ([site.offset, *(end for change in site.changes for end in change.span)] for site in sites)
    return [range(document.line_number(min(each)) - 1, document.line_number(max(each))) for each in offsets]
