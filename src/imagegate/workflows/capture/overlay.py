"""From edited files to an overlay, which is tried on the variant before it is written."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml
from msgspec import UNSET, UnsetType

from imagegate import console
from imagegate.config.reading.convert import entries
from imagegate.config.reading.text import read_text, shown
from imagegate.config.repository import Repository
from imagegate.engine import interactive
from imagegate.engine.connect import connect, find_running
from imagegate.errors import BadInput, Drift
from imagegate.host import storage
from imagegate.host.blobs import unread
from imagegate.image.base.resolve import find_base
from imagegate.image.build.context import File
from imagegate.image.build.image import survey_variant
from imagegate.image.build.placement import SurveyedFiles, apply_overlays
from imagegate.image.scripts.overlays import survey_overlays
from imagegate.image.variant import KIT, Variant
from imagegate.overlay.diffs.unified import unified_diff
from imagegate.overlay.file_types import Link
from imagegate.overlay.source import OverlaySource, read_overlay
from imagegate.overlay.stack import pin_stack
from imagegate.workflows.capture.edits import SHELL_LABEL, Edit, choose_container, of_container, of_package
from imagegate.workflows.capture.writing import overlay_files, suits_a_diff
from imagegate.workflows.results import Result, terminal_only

_MOST_SHOWN = 20


@dataclass(frozen=True)
class CapturedOverlay:
    """A new overlay that has not been written yet."""

    # By path in the overlay's folder.
    files: dict[str, File]
    # Earlier overlays whose edits it undoes.
    overrides: tuple[str, ...]


class CaptureResult(Result):
    """The overlay that `capture` wrote, or would write. It has none if `dry` could not look into the base."""

    variant: str
    files: Sequence[str] | UnsetType = UNSET
    left_out: Mapping[str, str] | UnsetType = UNSET
    overlay: Path | UnsetType = UNSET
    overrides: Sequence[str] | UnsetType = UNSET
    diff: str | UnsetType = UNSET
    summary: str = terminal_only(default="")


def capture(
    variant_name: str, name: str, container: str, package: str, only: Sequence[str], dry: bool
) -> CaptureResult:
    """Writes the changes in a container or a package's copy as the overlay `name`, and lists it in the variant."""
    if container and package:
        raise BadInput(
            "--container and --package both say where the edits are", remedy="Give one of the two."
        )
    if not (copy := Path(package).expanduser().resolve()).is_dir():
        raise BadInput(f"{shown(copy)} is not a folder", remedy="Give --package the package's own folder.")
    repository = Repository.find()
    variant_name = repository.choose_variant(variant_name)
    folder = _new_folder(repository, variant_name, name)
    variant = Variant.load(repository, variant_name).per_platform()[0]
    engine = (find_running if dry else connect)(variant.config.runs_on)
    if engine is None or (dry and not find_base(repository, engine, variant.pins.base, variant.name)):
        summary = (
            f"Would fetch or build the base of {variant.name}, and compare with it. Nothing was changed."
        )
        return CaptureResult(variant.name, summary=summary)
    source = None if package else choose_container(engine, repository, variant.name, container)
    surveyed = survey_variant(variant)
    if source:
        where, edits = f"the container {source.name}", of_container(surveyed.prepared.surveyor, source, only)
    else:
        where, edits = package, of_package(surveyed, copy, only)
    for path, reason in list(edits.left_out.items())[:_MOST_SHOWN]:
        console.warn(f"left out {path}: {reason}")
    if len(edits.left_out) > _MOST_SHOWN:
        console.warn(f"left out {len(edits.left_out) - _MOST_SHOWN} more, which --json lists")
    result = CaptureResult(variant.name, sorted(edits.files), edits.left_out)
    if not edits.files:
        remedy = "Edit a file there first. One in a mount or in /tmp is not seen."
        return replace(result, error=BadInput(f"{where} has no change to capture", remedy=remedy))

    overlay = _draft(surveyed, name, edits.files)
    _check_folder(folder, overlay)
    if overlay.overrides:
        console.warn(f"{name} undoes edits of {', '.join(overlay.overrides)}, and says so under `overrides`")
    definition, relisted = repository.variant_path(variant.name), with_overlay(repository, variant.name, name)
    diff = unified_diff(
        {p: e.before for p, e in edits.files.items()}, {p: e.after for p, e in edits.files.items()}
    )
    result = replace(result, overlay=folder, overrides=overlay.overrides, diff=diff)
    if dry:
        return replace(result, summary=f"{diff}Would write {shown(folder)}, from {where}.")
    with storage.staged_directory(folder) as staged:
        _write_files(staged, overlay.files)
    storage.write_atomically(definition.resolve(), relisted, definition.stat().st_mode & 0o777)
    # A shell's container has done its work, unless something in it was not taken.
    if source and SHELL_LABEL in source.labels and not (source.running or edits.left_out):
        interactive.remove(engine, source.id)
    lines = [f"{edit.kind:<8} {path}" for path, edit in sorted(edits.files.items())]
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN} more, which --json lists"]
    lines.append(f"Wrote {shown(folder)} from {where}, and listed it in {shown(definition)}.")
    return replace(result, summary="\n".join([*lines, f"Next: invoke pin --variant={variant.name}"]))


def _new_folder(repository: Repository, variant: str, name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) or name == KIT:
        raise BadInput(
            f"{name!r} cannot be an overlay's name",
            remedy=f"Use letters, digits, '.', '_' and '-', and not '{KIT}'.",
        )
    folder = repository.root / "overlays" / name
    if name in repository.variant(variant).overlays:
        raise _taken(folder)
    return folder


def _check_folder(folder: Path, overlay: CapturedOverlay) -> None:
    """It may exist only as a capture left it that was killed before it had listed it."""
    found = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    if folder.exists() and found != {name: file.content for name, file in overlay.files.items()}:
        raise _taken(folder)


def _taken(folder: Path) -> BadInput:
    return BadInput(f"{shown(folder)} exists", remedy="Choose another --name: no overlay is replaced.")


def _draft(surveyed: SurveyedFiles, name: str, edits: Mapping[str, Edit]) -> CapturedOverlay:
    """Raises what `pin` would, if the overlay does not go on top of the variant's others."""
    variant, surveyor = surveyed.prepared.variant, surveyed.prepared.surveyor
    originals = {**surveyed.originals.data, **surveyor.contents(located := surveyor.locate(edits)).data}
    patched = unread(apply_overlays(surveyed, variant.overlays_on).files)
    for path, edit in edits.items():
        link = located[path].places[0].link
        found = Link.to(link.target) if link and isinstance(edit.before, Link) else originals[path]
        if edit.before != patched.get(path, found) and not suits_a_diff(edit):
            raise Drift(
                f"{path} was edited from another version than {variant.name} has now",
                remedy=f"Nothing was written. Make the edit again in `invoke shell --variant={variant.name}`.",
            )

    def attempt(overrides: tuple[str, ...]) -> CapturedOverlay:
        files = overlay_files(edits, overrides)
        with storage.scratch_directory() as scratch:
            _write_files(scratch / name, files)
            try:
                _pin_with(surveyed, read_overlay(scratch / name))
            except (BadInput, Drift) as refusal:
                remedy = (
                    f"Nothing was written. Mend the edit, or make it again in `invoke shell {variant.flags}`."
                )
                raise type(refusal)(refusal.problem, details=refusal.details, remedy=remedy) from refusal
        return CapturedOverlay(files, overrides)

    # Whoever edits a line that an overlay wrote means to. Name as few of those overlays as will do.
    sharing = (
        o for o in surveyed.overlays if o.name in variant.overlays_on and edits.keys() & set(o.paths())
    )
    best = attempt(tuple(overlay.name for overlay in sharing))
    for spared in best.overrides:
        try:
            best = attempt(tuple(other for other in best.overrides if other != spared))
        except Drift:
            continue
    return best


def _pin_with(surveyed: SurveyedFiles, source: OverlaySource) -> None:
    """Does all that `pin` would with one more overlay, but write."""
    on = [*surveyed.prepared.variant.overlays_on, source.name]
    tried = survey_overlays(surveyed.prepared, [*surveyed.overlays, source], surveyed.kernels, on)
    pin_stack(tried.overlays, tried.originals, surveyed.prepared.variant.name, remember=True)
    apply_overlays(tried, on)


def with_overlay(repository: Repository, variant: str, name: str) -> bytes:
    """Returns the variant's image.yaml with one more overlay, and its comments and layout as they were."""
    path = repository.variant_path(variant)
    text, overlays = read_text(path), [*repository.variant(variant).overlays, name]
    # PyYAML's own parser, whose marks count characters where libyaml's may count bytes.
    root = yaml.compose(text, yaml.SafeLoader)
    assert isinstance(root, yaml.MappingNode)
    key, value = entries(root).get("overlays", (None, None))
    inline = yaml.safe_dump(overlays, default_flow_style=True, width=10_000).strip()
    item = yaml.safe_dump([name], default_flow_style=True).strip()[1:-1]
    if key is None or value is None or not any(key is own for own, _ in root.value):
        first = root.value[0][0].start_mark
        start = end = first.index
        new = f"overlays: {inline}" + (", " if root.flow_style else "\n" + " " * first.column)
    elif not isinstance(value, yaml.SequenceNode) or value.start_mark.index < key.end_mark.index:
        # Nothing follows the key, or an alias does.
        found = re.compile(r"[ \t]*:([ \t]*\*[\w-]+)?").match(text, key.end_mark.index)
        assert found
        (start, end), new = found.span(), f": {inline}"
    elif value.flow_style:
        start = end = value.value[-1].end_mark.index if value.value else value.end_mark.index - 1
        new = f", {item}" if value.value else item
    else:
        last = value.value[-1].start_mark
        start = end = f"{text}\n".index("\n", last.index)
        new = f"\n{text[last.index - last.column : last.index]}{item}"
    edited = text[:start] + new + text[end:]
    return (edited.replace("\n", "\r\n") if b"\r\n" in path.read_bytes() else edited).encode()


def _write_files(folder: Path, files: Mapping[str, File]) -> None:
    for name, file in files.items():
        assert isinstance(file.content, bytes)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(file.content)
        (folder / name).chmod(file.mode)
