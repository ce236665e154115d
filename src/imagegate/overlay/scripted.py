"""What a script made of each file, taken as an edit. The script itself has run elsewhere, in a container."""

import csv
import posixpath
from collections.abc import Iterator, Mapping, Sequence

from imagegate.host.blobs import Data, hash_of, read_all
from imagegate.overlay import memo
from imagegate.overlay.file_types import Special
from imagegate.overlay.patching import EditReport, FileOutcome, Problem, lost
from imagegate.overlay.source import FileEdit, OverlaySource

_ANOTHER_FILE = (
    "the script changed another version of this file than the overlays have here",
    "if the image's user may not look into its folder, change it in the variant's template",
)


def outcomes(
    source: OverlaySource, steps: Sequence[FileEdit], files: Mapping[str, Data | None]
) -> dict[str, FileOutcome]:
    """Returns the outcome of each of one script's steps. Its Python is checked as that of other edits is."""
    fitting = {s.path: s for s in steps if s.content and s.content.made_from == hash_of(files[s.path])}
    installed = set(_installed(steps))
    python = [
        step
        for path, step in fitting.items()
        if path.endswith(".py") and path not in installed and _is_new_text(step)
    ]
    reviews = memo.reviews(python, files) if python else {}
    results = {}
    for step in steps:
        assert step.content
        path, before, after = step.path, files[step.path], step.content.data
        if path not in fitting:
            report = EditReport(source.name, step.edit.id, path, "ambiguous", 0, notes=_ANOTHER_FILE)
            results[path] = FileOutcome(before, (report,))
            continue
        imports, problems = reviews.get(path, ((), ()))
        gone = lost(source.definition.keeps, before, after)
        problems += tuple(Problem(f"{path} loses '{name}', which `keeps` lists") for name in gone)
        report = EditReport(source.name, step.edit.id, path, "applied", 1)
        results[path] = FileOutcome(before if problems else after, (report,), problems, None, imports)
    return results


def failures(source: OverlaySource) -> Iterator[Problem]:
    """Yields a problem for each script that failed, or has not run."""
    for script in source.scripts:
        if failure := source.script_failures.get(script.id, "has not run"):
            yield Problem(f"the script {script.id} {failure}", drift=True)


def _is_new_text(step: FileEdit) -> bool:
    assert step.content
    data = step.content.data
    return data is not None and not isinstance(data, Special) and hash_of(data) != step.content.made_from


def _installed(steps: Sequence[FileEdit]) -> Iterator[str]:
    """The files of the distributions that the script installs, which are taken as they come, like a wheel's."""
    for step in steps:
        if step.path.endswith(".dist-info/RECORD") and step.content and step.content.data:
            site = posixpath.dirname(posixpath.dirname(step.path))
            rows = csv.reader(read_all(step.content.data).decode(errors="replace").splitlines())
            yield from (name for row in rows if row for name in (row[0], posixpath.join(site, row[0])))
