"""One overlay on all its files, and the error for what went wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from imagegate.errors import BadInput, Drift, ImagegateError
from imagegate.host.blobs import Data, read_all
from imagegate.overlay import memo
from imagegate.overlay.document import Unfit, editable, read
from imagegate.overlay.patching import EditReport, Problem, patch_file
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

    @property
    def files(self) -> dict[str, bytes | None]:
        """Returns the contents, all read into memory."""
        return {path: None if data is None else read_all(data) for path, data in self.contents.items()}

    @property
    def ok(self) -> bool:
        """Returns whether every edit found its places, and the result has no problem."""
        return not self.problems and not any(report.failed for report in self.reports)


def steps_by_path(source: OverlaySource) -> dict[str, list[FileEdit]]:
    """Returns the overlay's steps, grouped by the file that they change."""
    steps = defaultdict(list)
    for step in source.steps:
        steps[step.path].append(step)
    return steps


def try_overlay(source: OverlaySource, files: Files, *, remember: bool = False) -> Outcome:
    """Applies one overlay, and returns how each edit fared. Nothing is raised for one that fails.

    A path that `files` lacks is absent. With `remember`, results are read from and written to the cache.
    """
    patch = memo.remembered if remember else patch_file
    origins = {step.path: files.get(step.origin) for step in source.steps if step.origin}
    results = {
        path: patch(source.name, steps, source.definition.keeps, files.get(path), origins.get(path))
        for path, steps in steps_by_path(source).items()
    }
    after_all = {path: results[path].data if path in results else files.get(path) for path in source.paths()}
    imports = tuple(needed for result in results.values() for needed in result.imports)
    problems = [problem for result in results.values() for problem in result.problems]
    by_edit = defaultdict(list)
    for result in results.values():
        for report in result.reports:
            by_edit[report.id].append(report)
    reports: list[EditReport] = []
    for edit in source.definition.edits:
        lacks_all = edit.may_lack == "some" and not edit.optional and all(r.skipped for r in by_edit[edit.id])
        reports += (replace(report, skipped=False) if lacks_all else report for report in by_edit[edit.id])
    if not problems and not any(report.failed for report in reports):
        problems += _unmet(imports, after_all)
    executable = {path: r.executable for path, r in results.items() if r.executable is not None}
    return Outcome(source, after_all, tuple(reports), tuple(problems), executable, imports)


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
            for r in reports
            if not r.skipped
        ],
        "skipped": [{"id": r.id, "file": r.file, "overlay": r.overlay} for r in reports if r.skipped],
    }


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
