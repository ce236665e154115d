"""`overlay`: one overlay, from a folder of files into another."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import UNSET, UnsetType

from imagegate import console
from imagegate.host.blobs import hash_of
from imagegate.overlay import folders
from imagegate.overlay.diffs.unified import unified_diff
from imagegate.overlay.outcome import Files, Outcome, edit_fields, merged_hunks
from imagegate.overlay.patching import EditReport
from imagegate.overlay.pinned import changed_modes
from imagegate.overlay.source import link_paths
from imagegate.workflows.results import Result, terminal_only


class AppliedOverlay(Result):
    """How each edit fared, and the SHA-256 of each file that results. Only a dry run has the diff."""

    edits: object
    skipped: object
    enabled: bool
    files: dict[str, str | None]
    deleted: list[str]
    diff: str | UnsetType
    reports: Sequence[EditReport] = terminal_only()
    # How many files the output lacked.
    written: int = terminal_only()


def apply(
    name: str, source_root: str, output_root: str, enabled: bool, pins: str, dry: bool
) -> AppliedOverlay:
    """Writes all the overlay's files below `output_root`, or none. The source is only read."""
    pins_path = Path(pins).expanduser() if pins else None
    source = folders.as_built(folders.find_overlay(name), pins_path)
    root, output = Path(source_root).expanduser(), Path(output_root).expanduser()
    if output_root:
        folders.check_output(output, root, source, source.paths())
    base = folders.read_files(root, source.paths(), link_paths([source]))
    is_on = enabled or source.definition.enabled
    outcome = folders.run_overlay(source, base, is_on, pins_path)
    new = folders.unwritten(output, outcome.contents) if output_root else {}
    if not is_on:
        remedy = "Add --enabled to apply it."
        console.note(f"{source.name} is off by default, so its files stay as they are. {remedy}")
    elif all(report.skipped for report in outcome.reports):
        console.warn(f"every edit of {source.name} is optional, and none found anything in {root}")
    for line in merged_hunks(outcome.reports):
        console.note(line)
    if not dry:
        folders.write_files(output, new, root, outcome)
    files = {path: hash_of(data) for path, data in outcome.contents.items() if data is not None}
    deleted = [path for path in outcome.contents if path not in files and base[path] is not None]
    edits, diff = edit_fields(outcome.reports), _diff(base, outcome) if dry else UNSET
    return AppliedOverlay(
        edits["edits"], edits["skipped"], is_on, files, deleted, diff, outcome.reports, len(new)
    )


def _diff(base: Files, outcome: Outcome) -> str:
    modes = (f"{path} gets the mode {755 if bit else 644}\n" for path, bit in changed_modes(outcome).items())
    return unified_diff(base, outcome.contents) + "".join(modes)
