"""One overlay on all its files, and the error for what went wrong."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from imagegate.config.overlay import Diff, Edit
from imagegate.errors import BadInput, Drift, ImagegateError
from imagegate.host.blobs import Data, read_all
from imagegate.overlay import memo, scripted
from imagegate.overlay.diffs.files import COMPILED, is_compiled_source
from imagegate.overlay.document import Unfit, editable, read
from imagegate.overlay.file_types import Permissions
from imagegate.overlay.patching import EditReport, FileOutcome, Problem, patch_file
from imagegate.overlay.python import soundness
from imagegate.overlay.python.names import Import
from imagegate.overlay.source import FileEdit, OverlaySource

Files = Mapping[str, Data | None]


@dataclass(frozen=True)
class Outcome:
    """What one overlay made of its files, and how each edit fared."""

    source: OverlaySource
    # Every path of the overlay. A file in which anything failed is as it was.
    contents: Files
    # One for each edit and file, with those that were allowed to find nothing.
    reports: tuple[EditReport, ...]
    problems: tuple[Problem, ...] = ()
    # Whether a file is to be executable, for each of which an edit says so.
    executable: Mapping[str, bool] = field(default_factory=dict)
    imports: tuple[Import, ...] = ()
    # Of each file that a script left. `executable` goes on top.
    permissions: Mapping[str, Permissions] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, bytes | None]:
        """Returns the contents, all read into memory."""
        return {path: None if data is None else read_all(data) for path, data in self.contents.items()}

    @property
    def ok(self) -> bool:
        """Returns whether every edit found its places, and the result has no problem."""
        return not self.problems and not any(report.failed for report in self.reports)


def steps_by_path(steps: Iterable[FileEdit]) -> dict[str, list[FileEdit]]:
    """Returns the steps, grouped by the file that they change."""
    grouped = defaultdict(list)
    for step in steps:
        grouped[step.path].append(step)
    return grouped


def try_overlay(source: OverlaySource, files: Files, *, remember: bool = False) -> Outcome:
    """Applies one overlay, and returns how each edit fared. Nothing is raised for one that fails.

    A path that `files` lacks is absent. With `remember`, results are read from and written to the cache.
    """
    contents = {path: files.get(path) for path in source.paths()}
    results: list[FileOutcome] = []
    executable: dict[str, bool] = {}
    permissions: dict[str, Permissions] = {}
    # A script sees what the edits above it have done, and those below it see what it has done.
    for script, group in groupby(source.steps, lambda step: step.is_scripted and step.edit.id):
        steps = list(group)
        done = (
            scripted.outcomes(source, steps, contents)
            if script
            else _edited(source, steps, contents, remember)
        )
        for step in steps if script else ():
            executable.pop(step.path, None)
            if step.content and step.content.permissions:
                permissions[step.path] = step.content.permissions
        executable |= {path: r.executable for path, r in done.items() if r.executable is not None}
        contents |= {path: result.data for path, result in done.items()}
        results += done.values()
    imports = tuple(needed for result in results for needed in result.imports)
    problems = [*scripted.failures(source), *(problem for result in results for problem in result.problems)]
    by_edit = defaultdict(list)
    for result in results:
        for report in result.reports:
            by_edit[report.id].append(report)
    reports = [report for edit in source.definition.edits for report in _judged(edit, by_edit[edit.id])]
    if not problems and not any(report.failed for report in reports):
        problems += _unmet(imports, contents)
    permissions = {path: each for path, each in permissions.items() if contents[path] is not None}
    return Outcome(source, contents, tuple(reports), tuple(problems), executable, imports, permissions)


def _edited(
    source: OverlaySource, steps: Sequence[FileEdit], files: Files, remember: bool
) -> dict[str, FileOutcome]:
    patch = memo.remembered if remember else patch_file
    origins = {step.path: files[step.origin] for step in steps if step.origin}
    return {
        path: patch(source.name, own, source.definition.keeps, files[path], origins.get(path))
        for path, own in steps_by_path(steps).items()
    }


def _judged(edit: Edit, reports: Sequence[EditReport]) -> Iterator[EditReport]:
    """An edit's reports, where whether it may pass over one file depends on the others."""
    lacks_all = all(report.skipped for report in reports)
    for report in reports:
        is_absent = report.notes == ("the file does not exist",)
        if lacks_all:
            yield replace(report, skipped=False) if edit.may_lack == "some" and not edit.optional else report
        elif isinstance(edit, Diff) and is_absent and is_compiled_source(report.file):
            yield replace(
                report, skipped=False, notes=(COMPILED, "to go without it, name it under `exclude`")
            )
        else:
            yield report


def _unmet(imports: Sequence[Import], files: Files) -> Iterator[Problem]:
    """Where the module is one of the overlay's own files, there is no need to wait for the image."""
    for needed in imports:
        parts = str(needed).split(".")
        for length in range(1, len(parts) + 1):
            path = "/".join(parts[:length]) + ".py"
            if path not in files or f"{path[:-3]}/__init__.py" in files:
                continue
            if (data := files[path]) is None:
                yield Problem(f"{needed.file} would import {path}, which does not exist", drift=True)
            elif length < len(parts) and not _defines(data, parts[length]):
                yield Problem(f"{needed.file} would use {needed}, which {path} does not define", drift=True)


def _defines(data: Data, name: str) -> bool:
    try:
        return soundness.defines(read(editable(data), True), name)
    except Unfit:
        return True


def edit_fields(reports: Sequence[EditReport]) -> dict[str, object]:
    """Returns the `edits` and `skipped` fields of `--json`."""
    return {
        "edits": [
            {"id": r.id, "file": r.file, "state": r.state, "matches": r.matches, "overlay": r.overlay}
            | ({"alternative": r.alternative} if r.alternative else {})
            | ({"notes": r.notes} if r.failed else {})
            | ({"merged": r.merged} if r.merged else {})
            for r in reports
            if not r.skipped
        ],
        "skipped": [{"id": r.id, "file": r.file, "overlay": r.overlay} for r in reports if r.skipped],
    }


def merged_hunks(reports: Iterable[EditReport]) -> list[str]:
    """Returns a line for each file that has some or all of a diff's hunks already."""
    return [
        f"{r.overlay}, edit {r.id}: {r.file} already has {', '.join(r.merged)}" for r in reports if r.merged
    ]


def failure_details(outcomes: Sequence[Outcome]) -> list[str]:
    """Returns the lines that describe each failed edit and each problem."""
    details = []
    for outcome in outcomes:
        for report in outcome.reports:
            if report.failed:
                first, *rest = report.notes
                details += [f"edit {report.id}: {report.file}: {first}", *(f"  {note}" for note in rest)]
        details += dict.fromkeys(problem.text for problem in outcome.problems)
    return details


def failure(outcomes: Sequence[Outcome], then: str) -> ImagegateError:
    """Returns one error for everything that failed. `then` is what to run once it is mended."""
    failed = [outcome for outcome in outcomes if not outcome.ok]
    reports = [report for outcome in outcomes for report in outcome.reports]
    titles = []
    for outcome in failed:
        ids = list(dict.fromkeys(report.id for report in outcome.reports if report.failed))
        edits = f", edit{'s' * (len(ids) > 1)} {', '.join(ids)}" if ids else ""
        titles.append(f"overlay {outcome.source.name}{edits}")
    drifted = any(r.failed for r in reports) or any(p.drift for outcome in failed for p in outcome.problems)
    origins = " and ".join(outcome.source.origin for outcome in failed)
    return (Drift if drifted else BadInput)(
        "; ".join(titles),
        details=failure_details(failed),
        remedy=f"Nothing was written. Update {origins}, then run {then}",
        fields=edit_fields(reports),
    )
