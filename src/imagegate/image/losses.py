"""What an image would lose if new pins took the place of the earlier ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from imagegate.config.pins import Pins
from imagegate.image.variant import Variant

_MOST_FILES_NAMED = 5


@dataclass(frozen=True)
class Loss:
    """An edit, a stage or a library that works under the earlier pins, and would not under the new ones."""

    # What --allow-lost takes: an edit's id, a stage's name, or a library's path.
    id: str
    kind: Literal["edit", "stage", "library"]
    message: str


def lapsed(earlier: Pins, pins: Pins, variant: Variant) -> Iterator[Loss]:
    """Yields the edits and stages that the repository still declares, that were pinned, and that `pins` lack."""
    before, now = ({overlay.name: overlay.edits for overlay in each.overlays} for each in (earlier, pins))
    for overlay in variant.overlays:
        declared = {(step.edit.id, step.path) for step in overlay.steps}
        placed = {(edit.id, edit.file) for edit in now[overlay.name]}
        unplaced = {id_ for id_, _ in declared} - {id_ for id_, _ in placed}
        files: dict[str, list[str]] = {}
        for edit in before.get(overlay.name, ()):
            if edit.id in unplaced or (edit.id, edit.file) in declared - placed:
                files.setdefault(edit.id, []).append(edit.file)
        for id_, paths in files.items():
            yield Loss(id_, "edit", f"the edit {id_} of {overlay.name} no longer applies to {_some(paths)}")
    for stage in variant.config.stages:
        if (name := stage.with_overlay) and before.get(name) and not now[name]:
            message = f"the stage {stage.name} would no longer run, since no edit of {name} applies"
            yield Loss(stage.name, "stage", message)


def _some(paths: Sequence[str]) -> str:
    rest = len(paths) - _MOST_FILES_NAMED
    return ", ".join(paths[:_MOST_FILES_NAMED]) + (f" and {rest} more files" if rest > 0 else "")
