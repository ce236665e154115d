"""One overlay's diffs and whole files, merged with what a new base changed in the same files."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from imagegate.config.overlay import Copy, several
from imagegate.config.reading.text import shown
from imagegate.errors import BadInput, Drift
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.host.blobs import Data, hash_of, read_all
from imagegate.overlay.diffs.series import whole_file
from imagegate.overlay.diffs.unified import NO_FILE, FileDiff
from imagegate.overlay.document import Unfit
from imagegate.overlay.outcome import Files
from imagegate.overlay.paths import NEVER_COPIED, in_image
from imagegate.overlay.refresh.merging import Merged, has_markers, merge
from imagegate.overlay.refresh.rewriting import rebased, rewritten
from imagegate.overlay.source import DEFINITION, FileEdit, OverlaySource, folder_overlay, read_overlay


@dataclass(frozen=True)
class Conflict:
    """A file that could not be carried over."""

    overlay: str
    id: str
    file: str
    reason: str
    # Where its marked-up text belongs, if it has any.
    path: Path | None = None


@dataclass
class Refreshed:
    """An overlay on the new base. Nothing has been written for it."""

    source: OverlaySource
    # The new content of each of the overlay's own files that changes, by real path.
    files: dict[Path, bytes] = field(default_factory=dict)
    conflicts: dict[Conflict, Data | None] = field(default_factory=dict)


def refresh(source: OverlaySource, old: Files, new: Files, conflicts: Path, scratch: Path) -> Refreshed:
    """Returns the overlay carried over from the files `old` to the files `new`.

    A conflict is settled by its file below `conflicts`, once that holds no markers. The returned overlay may read
    its files from `scratch`.
    """
    found = Refreshed(source)
    results: dict[tuple[str, str], Data] = {}
    patches: dict[Path, dict[FileDiff, tuple[Data | None, Data | None]]] = defaultdict(dict)
    copies: dict[Path, list[tuple[FileEdit, Data | None]]] = defaultdict(list)

    def add_conflict(step: FileEdit, merged: Merged, path: Path | None = None) -> None:
        found.conflicts[Conflict(source.name, step.edit.id, step.path, merged.conflict, path)] = merged.data

    for step, was, ours, now in _sides(source, old, new):
        marked = conflicts / fingerprint(*map(hash_of, (was, ours, now)))[:8] / step.path.lstrip("/")
        merged = merge(was, ours, now)
        if merged.conflict and marked.is_file() and not has_markers(settled := marked.read_bytes()):
            merged = Merged(settled)
        if merged.conflict:
            add_conflict(step, merged, None if merged.data is None else marked)
        elif not step.diff:
            copies[_copied_file(source, step)].append((step, merged.data))
        elif was != now and merged.data is not None and any(patch.hunks for patch in step.diff.patches):
            results[step.edit.id, step.path] = merged.data
            if _result_if_any(step, new) != merged.data or (merged.data != now and not step.diff.creates):
                for patch, sides in rebased(step.diff, step.path, was, now, merged.data).items():
                    patches[Path(patch.source).resolve()][patch] = sides
    for path, merges in copies.items():
        step, data = merges[0]
        if any(other != data for _, other in merges):
            add_conflict(step, Merged(None, f"{shown(path)} goes to several files, which now differ"))
        elif data is not None and step.content and data != step.content.data:
            found.files[path] = read_all(data)
    found.files |= {path: rewritten(path.read_bytes(), own) for path, own in patches.items()}
    found.files = {path: data for path, data in found.files.items() if data != path.read_bytes()}
    if found.files and not found.conflicts:
        found.source = _with_files(source, found.files, scratch)
    # What was written is read and applied again, so that no slip of the rewriting can reach an image.
    for step in () if found.conflicts else found.source.steps:
        if (wanted := results.get((step.edit.id, step.path))) is not None and _result_if_any(
            step, new
        ) != wanted:
            add_conflict(
                step, Merged(None, "it merges, but its patches cannot be rewritten to give that result")
            )
    return found


def _sides(
    source: OverlaySource, old: Files, new: Files
) -> Iterator[tuple[FileEdit, Data | None, Data | None, Data | None]]:
    """Each step that can be carried over, with its file in the old base, after the step, and in the new base."""
    scripted: set[str] = set()
    for step in source.steps:
        start = step.origin or step.path
        if step.is_scripted:
            scripted.add(step.path)
        elif step.diff and step.diff.patches[-1].verb and step.diff.patches[-1].new == NO_FILE:
            # It is renamed, and is merged under its new name.
            continue
        elif (step.diff or isinstance(step.edit, Copy)) and start in old and start not in scripted:
            was, now = old[start], new[start]
            # A file that is gone is a loss, or a rename that upstream has made too, and `pin` judges both.
            if now is None and was is not None and (step.edit.optional or step.edit.may_lack or step.origin):
                continue
            try:
                yield step, was, _result(step, old), now
            except Unfit:
                # It was mended by hand for the new base.
                continue


def _result(step: FileEdit, files: Files) -> Data | None:
    if step.content:
        return step.content.data
    assert step.diff
    return whole_file(step.diff, step.path, files.get(step.path), files.get(step.origin or ""))


def _result_if_any(step: FileEdit, files: Files) -> Data | None:
    try:
        return _result(step, files)
    except Unfit:
        return None


def _copied_file(source: OverlaySource, step: FileEdit) -> Path:
    assert isinstance(step.edit, Copy)
    named = source.folder / step.edit.copy
    if named.is_file():
        return named.resolve()
    roots = [in_image(root) for root in several(step.edit.file)]
    below = (step.path.removeprefix(f"{root}/") for root in roots if step.path.startswith(f"{root}/"))
    return (named / next(below, step.path)).resolve()


def _with_files(source: OverlaySource, files: dict[Path, bytes], scratch: Path) -> OverlaySource:
    copy = scratch / source.name
    shutil.copytree(
        source.folder,
        copy,
        copy_function=_link,
        ignore=shutil.ignore_patterns(*NEVER_COPIED),
        ignore_dangling_symlinks=True,
    )
    for staged in copy.rglob("*"):
        if (real := (source.folder / staged.relative_to(copy)).resolve()) in files:
            storage.write_atomically(staged, files[real], staged.stat().st_mode & 0o777)
    try:
        read = read_overlay(copy) if (copy / DEFINITION).is_file() else folder_overlay(source.name, copy)
    except BadInput as error:
        raise Drift(
            f"the refreshed overlay {source.name} would not be valid",
            details=[error.problem.replace(shown(copy), shown(source.folder)), *error.details],
            remedy="Nothing was written. If upstream has merged all of a patch, take that patch out.",
        ) from error
    return replace(read, folder=source.folder)


def _link(source: str, destination: str) -> None:
    storage.link_or_copy(Path(os.path.realpath(source)), Path(destination))
