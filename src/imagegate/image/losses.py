"""What an image would lose if new pins took the place of the earlier ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from imagegate.config.overlay_pins import final_hashes
from imagegate.config.pins import Pins
from imagegate.host.blobs import hash_of
from imagegate.image.build import links
from imagegate.image.build.placement import SurveyedFiles
from imagegate.overlay.source import OverlaySource

_MOST_FILES_NAMED = 5


@dataclass(frozen=True)
class Loss:
    """An edit, a stage or a library that works under the earlier pins, and would not under the new ones."""

    # What --allow-lost takes: an edit's id, a stage's name, or a library's path.
    id: str
    kind: Literal["edit", "stage", "library"]
    message: str


def lapsed(earlier: Pins, pins: Pins, surveyed: SurveyedFiles) -> Iterator[Loss]:
    """Yields the edits and stages that the repository still declares, that were pinned, and that `pins` lack."""
    before, now = ({overlay.name: overlay.edits for overlay in each.overlays} for each in (earlier, pins))
    for overlay in surveyed.overlays:
        declared = {(step.edit.id, step.path) for step in overlay.steps}
        placed = {(edit.id, edit.file) for edit in now[overlay.name]}
        unplaced = {id_ for id_, _ in declared} - {id_ for id_, _ in placed}
        missing = (declared - placed) | _left_by_scripts(earlier, pins, surveyed, overlay)
        files: dict[str, list[str]] = {}
        for edit in before.get(overlay.name, ()):
            if edit.id in unplaced or (edit.id, edit.file) in missing:
                files.setdefault(edit.id, []).append(edit.file)
        for id_, paths in files.items():
            yield Loss(id_, "edit", f"the edit {id_} of {overlay.name} no longer applies to {_some(paths)}")
    if earlier.base != pins.base and pins.template is not None:
        changed = {file.path for file in pins.template}
        # A new base that has the Dockerfile's result already has lost nothing.
        left = {file.path: file.after for file in earlier.template or () if file.path not in changed}
        hashes = surveyed.prepared.surveyor.sources().hashes if left else {}
        if paths := [path for path, after in left.items() if hashes.get(path) != after]:
            yield Loss("template", "edit", f"the template's steps no longer change {_some(paths)}")
    for stage in surveyed.prepared.variant.config.stages:
        if (name := stage.with_overlay) and before.get(name) and not now[name]:
            message = f"the stage {stage.name} would no longer run, since no edit of {name} applies"
            yield Loss(stage.name, "stage", message)


def _left_by_scripts(
    earlier: Pins, pins: Pins, surveyed: SurveyedFiles, overlay: OverlaySource
) -> set[tuple[str, str]]:
    """The files that a script changed and no longer does. If nothing under it has moved, its author meant that."""
    ids, old = (
        {script.id for script in overlay.scripts},
        [o for o in earlier.overlays if o.name == overlay.name],
    )
    left = {(edit.id, edit.file) for pin in old for edit in pin.edits if edit.id in ids}
    if not left:
        return left
    places = {
        (step.edit.id, name)
        for step in overlay.steps
        for name in (step.path, *(place.path for place in surveyed.located[step.path].places))
    }
    left = {
        (id_, path)
        for id_, path in left - places
        if (id_, earlier.locations.get(path, (path,))[0]) not in places
    }
    if (earlier.base, earlier.requirements) != (pins.base, pins.requirements):
        return left
    hashes = {}
    for path, found in surveyed.prepared.surveyor.locate({path for _, path in left}).items():
        located, special = links.as_it_stands(found)
        hashes[path] = hash_of(special) or located.places[0].sha256
    hashes |= final_hashes(pins.overlays[: [o.name for o in pins.overlays].index(overlay.name)], ())
    inputs = {(file.path, file.before) for file in old[0].files}
    return {(id_, path) for id_, path in left if (path, hashes[path]) not in inputs}


def _some(paths: Sequence[str]) -> str:
    rest = len(paths) - _MOST_FILES_NAMED
    return ", ".join(paths[:_MOST_FILES_NAMED]) + (f" and {rest} more files" if rest > 0 else "")
