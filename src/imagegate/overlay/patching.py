"""One overlay on one file: bytes in, bytes out, and nothing raised.

What holds for every result that comes with no problem:

- each edit found as many places as it expects, and no two changes overlap;
- Python compiles, and uses no name that it does not define;
- the overlay, run on its own result, has nothing left to do, unless a diff's context stands twice;
- the names under `keeps` are all still there.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Literal

from imagegate.config import overlay as schema
from imagegate.host.blobs import Data, read_all
from imagegate.overlay.diffs import series
from imagegate.overlay.diffs.unified import NO_FILE
from imagegate.overlay.document import Document, Unfit, editable, is_python, read
from imagegate.overlay.edits import kinds
from imagegate.overlay.edits.changes import EditSite, Overlap, TextChange, render
from imagegate.overlay.file_types import Link, Special
from imagegate.overlay.python import soundness
from imagegate.overlay.python.names import Import, new_attributes, new_statements
from imagegate.overlay.source import FileEdit

State = Literal["applied", "present", "missing", "ambiguous"]

_MOST_LINES_SHOWN = 8
_TOO_DEEP = "the code is nested too deeply to be edited"


@dataclass(frozen=True)
class EditReport:
    """How one edit fared in one file."""

    overlay: str
    id: str
    file: str
    state: State
    matches: int
    alternative: str | None = None
    # For one that failed: what was expected and found, and what came nearest.
    notes: tuple[str, ...] = ()
    # It found nothing, and the overlay allows that.
    skipped: bool = False
    # The hunks of a diff that the file has already.
    merged: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        """Returns whether the edit did not find the places that it must."""
        return self.state in ("missing", "ambiguous") and not self.skipped


@dataclass(frozen=True)
class Problem:
    """What is wrong with a result whose edits all found their places."""

    text: str
    # Whether the base is at fault, and not the overlay.
    drift: bool = False


@dataclass(frozen=True)
class FileOutcome:
    """What one overlay made of one file. If anything failed, `data` is the file as it was."""

    data: Data | None
    reports: tuple[EditReport, ...]
    problems: tuple[Problem, ...] = ()
    # None where no edit says anything of the file's mode.
    executable: bool | None = None
    imports: tuple[Import, ...] = ()


@dataclass(frozen=True)
class _Finding:
    state: State
    matches: int = 0
    changes: tuple[TextChange, ...] = ()
    notes: tuple[str, ...] = ()
    alternative: str | None = None
    merged: tuple[str, ...] = ()


_NO_FILE = _Finding("missing", notes=("the file does not exist",))


def patch_file(
    overlay: str,
    steps: Sequence[FileEdit],
    keeps: Sequence[str],
    base: Data | None,
    origin: Data | None = None,
) -> FileOutcome:
    """Returns the file after an overlay's steps for it. `origin` is the file that a diff renames or copies to it."""
    path = steps[0].path
    found, data = _survey(steps, base, origin)
    reports = tuple(r for step, each in zip(steps, found, strict=True) for r in _reports(overlay, step, each))
    if any(report.failed for report in reports):
        return FileOutcome(base, reports)
    if len(whole := [step.edit.id for step in steps if step.is_whole]) > 1:
        return FileOutcome(
            base, reports, (Problem(f"the edits {' and '.join(whole)} each set all of {path}"),)
        )
    changes = [(step.edit.id, c) for step, finding in zip(steps, found, strict=True) for c in finding.changes]
    imports: tuple[Import, ...] = ()
    problems: list[Problem] = []
    try:
        before = _document(steps, data) if changes and data is not None else None
        data = before.encode(render(before.text, changes)) if before else data
        if data is not None and data != base and not isinstance(data, Special):
            before = before or _first_version(steps, origin, data)
            imports = _new_imports(steps, base, before, data)
            problems += _unsound(steps, before, data)
    except Overlap as overlap:
        where = kinds.quote_line(_document(steps, data or b""), overlap.offset)
        problems.append(Problem(f"the edits {overlap.first} and {overlap.second} overlap in {path}: {where}"))
    except Unfit as error:
        problems.append(Problem(f"{path}: {error}"))
    except RecursionError:
        problems.append(Problem(f"{path}: {_TOO_DEEP}"))
    problems += (Problem(f"{path} loses '{name}', which `keeps` lists") for name in lost(keeps, base, data))
    executable = _executable([step for step, each in zip(steps, found, strict=True) if each.matches])
    return FileOutcome(base if problems else data, reports, tuple(problems), executable, imports)


def review(step: FileEdit, base: Data | None) -> tuple[tuple[Import, ...], tuple[Problem, ...]]:
    """Returns what the Python that a script left newly imports, and what is wrong with it, as for any edit."""
    assert step.content and step.content.data is not None
    steps, data = [step], step.content.data
    try:
        before = None if base is None or isinstance(base, Special) else _document(steps, base)
        return _new_imports(steps, base if before else None, before, data), tuple(
            _unsound(steps, before, data)
        )
    except (Unfit, RecursionError):
        # What cannot be read here is still compiled in the image, by `files`.
        return (), ()


def states(steps: Sequence[FileEdit], data: Data | None) -> list[State]:
    """Returns the state that each step would report on this file, taken as it is."""
    return [_find(step, steps, data).state for step in steps]


def unchecked(steps: Sequence[FileEdit], data: Data) -> Data:
    """Returns the file after some of an overlay's in-place steps, without checking that the result is sound."""
    changes = [(step.edit.id, change) for step in steps for change in _find(step, steps, data).changes]
    return _document(steps, data).encode(render(_document(steps, data).text, changes)) if changes else data


def lost(names: Sequence[str], before: Data | None, after: Data | None) -> Iterator[str]:
    """Yields the names that stand less often than they did: as words, as parts of words, or outside comments."""
    if not names or before is None or before == after:
        return
    texts = [read_all(data or b"").decode(errors="replace") for data in (before, after)]
    for name in names:
        if name in texts[0]:
            old, new = (_mentions(name, text) for text in texts)
            if any(now < then for then, now in zip(old, new, strict=True)):
                yield name


def _mentions(name: str, text: str) -> tuple[int, ...]:
    lines = [line for line in text.splitlines() if name in line]
    word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    in_code = sum(line.partition("#")[0].count(name) for line in lines)
    return text.count(name), sum(len(word.findall(line)) for line in lines), in_code


def _executable(steps: Sequence[FileEdit]) -> bool | None:
    """A copy can add the bit and not take it away, since a checkout on Windows has it on no file."""
    said = [step.diff.executable for step in steps if step.diff and step.diff.changes_mode]
    brought = (step.content or step.diff for step in steps)
    return said[-1] if said else any(each and each.executable for each in brought) or None


def _survey(
    steps: Sequence[FileEdit], base: Data | None, origin: Data | None
) -> tuple[list[_Finding], Data | None]:
    """Whole files are put in place first, and the other edits look at those."""
    whole = {n: _find_whole(step, base, origin) for n, step in enumerate(steps) if step.is_whole}
    data = next((data for _, data in whole.values()), base)
    return [whole[n][0] if n in whole else _find(step, steps, data) for n, step in enumerate(steps)], data


def _find_whole(step: FileEdit, base: Data | None, origin: Data | None) -> tuple[_Finding, Data | None]:
    if step.content:
        data = step.content.data
    else:
        assert step.diff
        patches = step.diff.patches
        needs_file = patches[0].old != NO_FILE and not any(patch.new == NO_FILE for patch in patches)
        if needs_file and base is None and origin is None:
            return _NO_FILE, None
        try:
            data = series.whole_file(step.diff, step.path, base, origin)
        except Unfit as error:
            return _Finding("ambiguous", notes=tuple(str(error).splitlines())), base
    return _Finding("present" if data == base else "applied", 1), data


def _first_version(steps: Sequence[FileEdit], origin: Data | None, data: Data) -> Document | None:
    """What a diff edits after it has created or moved the file, so that those edits are checked as any are."""
    diff = next((step.diff for step in steps if step.diff and step.is_whole), None)
    if diff is None or not steps[0].path.endswith(".py"):
        return None
    first = series.added_text(diff.patches[0]) if diff.patches[0].old == NO_FILE else origin
    return None if first is None or first == data else _document(steps, first)


def _document(steps: Sequence[FileEdit], data: Data) -> Document:
    structural = any(
        isinstance(s.edit, schema.InPlaceEdit) and not isinstance(s.edit, schema.Replace) for s in steps
    )
    text = editable(data)
    return read(text, structural or is_python(steps[0].path, text))


def _find(step: FileEdit, steps: Sequence[FileEdit], data: Data | None) -> _Finding:
    if step.is_whole:
        return _find_whole(step, data, None)[0]
    if data is None:
        return _NO_FILE
    if isinstance(data, Special):
        what = f"a symbolic link: edit {data.target} instead" if isinstance(data, Link) else "a folder"
        return _Finding("ambiguous", notes=(f"an earlier edit makes it {what}",))
    if step.diff and not any(patch.hunks for patch in step.diff.patches):
        return _Finding("applied", 1)
    try:
        document = _document(steps, data)
        if step.diff:
            return _find_hunks(step.diff, document)
        if isinstance(step.edit, schema.Alternatives):
            return _find_alternative(step.edit, document)
        assert isinstance(step.edit, schema.InPlaceEdit)
        return _find_in_place(step.edit, document, explain=not step.edit.optional)
    except Unfit as error:
        return _Finding("ambiguous", notes=(str(error),))
    except RecursionError:
        return _Finding("ambiguous", notes=(_TOO_DEEP,))


def _find_alternative(edit: schema.Alternatives, document: Document) -> _Finding:
    for alternative in edit.alternatives:
        if kinds.sites(alternative, document):
            return replace(_find_in_place(alternative, document), alternative=alternative.id)
    notes = ["no alternative fits"]
    for alternative in () if edit.optional else edit.alternatives:
        first, *rest = _find_in_place(alternative, document).notes or ("found nothing",)
        notes += [f"{alternative.id}: {first}", *(f"  {note}" for note in rest)]
    return _Finding("missing", notes=tuple(notes))


def _find_in_place(edit: schema.InPlaceEdit, document: Document, *, explain: bool = True) -> _Finding:
    sites = kinds.sites(edit, document)
    expected = edit.expected if isinstance(edit, schema.PlacedEdit) else schema.Count()
    changes = tuple(change for site in sites for change in site.changes)
    anchored = [site for site in sites if site.anchored]
    # Code that merely looks like the result may make up the count, and never breaks it.
    matches = len(sites) if len(sites) in expected else max(len(anchored), min(len(sites), expected.min))
    if matches in expected:
        state: State = "applied" if changes else "present" if sites else "missing"
        return _Finding(state, matches, changes)
    notes = [f"expected {expected} {kinds.sought(edit)}, found {matches}"]
    if sites:
        notes += _listed(sites, document)
    if matches < expected.min and explain and not sites and (nearest := kinds.nearest(edit, document)):
        notes.append(f"nearest: {nearest}")
        if isinstance(edit, schema.Replace) and not edit.plain and edit.find in document.text:
            notes.append("comments, strings and parts of words are searched only with `plain: true`")
    return _Finding("missing" if matches < expected.min else "ambiguous", matches, notes=tuple(notes))


def _listed(sites: Sequence[EditSite], document: Document) -> list[str]:
    offsets = sorted(site.offset for site in sites)
    return [f"found: {kinds.quote_line(document, offset)}" for offset in offsets[:_MOST_LINES_SHOWN]]


def _find_hunks(diff: series.Series, document: Document) -> _Finding:
    try:
        work = series.work(diff.patches, document, diff.anchoring)
    except series.Misfit as misfit:
        # Of a series, some patch may have fitted, so it is never one that found nothing.
        matches = misfit.matches or int(len(diff.patches) > 1 and series.starts_in(diff.patches, document))
        return _Finding("missing", matches, notes=tuple(str(misfit).splitlines()))
    hunks = sum(len(patch.hunks) for patch in diff.patches)
    return _Finding("applied" if work.changes else "present", hunks, work.changes, merged=work.merged)


def _reports(overlay: str, step: FileEdit, found: _Finding) -> list[EditReport]:
    """One for each patch of a series that fits, and else one."""
    edit, counts = step.edit, [found.matches]
    if step.diff and len(step.diff.patches) > 1 and found.state in ("applied", "present"):
        counts = [len(patch.hunks) or 1 for patch in step.diff.patches]
    allowed = edit.optional or not found.notes or (found == _NO_FILE and edit.may_lack is not None)
    skipped = found.state == "missing" and not found.matches and allowed
    return [
        EditReport(
            overlay, edit.id, step.path, found.state, count, found.alternative, found.notes, skipped, merged
        )
        for count, merged in zip(counts, chain([found.merged], repeat(())), strict=False)
    ]


def _is_unread(steps: Sequence[FileEdit]) -> bool:
    """Whether a whole file is taken as it comes: a wheel's files, and all that is not Python."""
    return isinstance(steps[0].edit, schema.Wheel) or not steps[0].path.endswith(".py")


def _new_imports(
    steps: Sequence[FileEdit], base: Data | None, before: Document | None, data: Data
) -> tuple[Import, ...]:
    path = steps[0].path
    found: set[Import] = set()
    if any(step.is_whole for step in steps) and not _is_unread(steps):
        found |= new_statements(path, _document(steps, base or b""), _document(steps, data))
    if before and before.is_python:
        after = _document(steps, data)
        found |= new_statements(path, before, after) | new_attributes(path, before, after)
    return tuple(sorted(found))


def _unsound(steps: Sequence[FileEdit], before: Document | None, data: Data) -> Iterator[Problem]:
    path = steps[0].path
    if before is None and _is_unread(steps):
        return
    after = _document(steps, data)
    if after.is_python and (error := soundness.syntax_error(before, after)):
        yield Problem(f"{path} would not compile: {error}")
        return
    if before is None:
        return
    for name in soundness.undefined_names(before, after) if after.is_python else ():
        yield Problem(
            f"{path} would use the name '{name}', which nothing in it defines or imports", drift=True
        )
    for step in steps:
        if not (step.is_whole or step.diff) and _has_work(step, steps, data):
            yield Problem(f"the edit {step.edit.id} would change {path} again if the overlay ran twice")


def _has_work(step: FileEdit, steps: Sequence[FileEdit], data: Data) -> bool:
    if isinstance(step.edit, schema.InPlaceEdit):
        return any(site.changes for site in kinds.sites(step.edit, _document(steps, data)))
    return bool(_find(step, steps, data).changes)
