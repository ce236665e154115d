"""One overlay from a folder to a folder, with no image."""

import os
import stat
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from pathlib import Path

from imagegate.config.overlay_pins import base_hashes
from imagegate.config.pins import Pins
from imagegate.config.reading import yaml_file
from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Drift, suggest
from imagegate.host import blobs, storage
from imagegate.host.blobs import Allowance, Blob, Data
from imagegate.overlay import pinned
from imagegate.overlay.contents import with_execute_bits
from imagegate.overlay.file_types import Link, special_at
from imagegate.overlay.outcome import Files, Outcome, failure, try_overlay
from imagegate.overlay.source import DEFINITION, OverlaySource, load_overlay, read_overlay

_AGAIN = "the command again."


def find_overlay(name: str) -> OverlaySource:
    """Returns the overlay of this name in the release repository's `overlays/`, or else the one at this path."""
    path = Path(name)
    if path.name == DEFINITION or (os.sep in name or name == "."):
        return read_overlay(path.parent if path.name == DEFINITION else path)
    repository = _repository()
    if name not in repository.names("overlays", DEFINITION) and (path / DEFINITION).is_file():
        return read_overlay(path)
    return load_overlay(repository, name)


def _repository() -> Repository:
    return Repository.find_if_any() or Repository(Path.cwd())


def read_files(root: Path, paths: Iterable[str], links: Collection[str] = ()) -> Files:
    """Returns the content of each path below `root`, or None. A link at one of `links` is not followed."""
    if not root.is_dir():
        raise BadInput(
            f"{shown(root)} is not a folder",
            remedy="Point --source-root at the folder that holds the packages.",
        )
    files = {path: _below(root, path, follow=path not in links) for path in paths}
    found = {path: Link.to(os.readlink(files.pop(path))) for path in links if files[path].is_symlink()}
    for file in files.values():
        if file.exists() and not file.is_file():
            raise BadInput(f"{shown(file)} is not a file", remedy="Name a file in the edit's `file`.")
    allowance = Allowance()

    def content(file: Path) -> Data:
        return file.read_bytes() if allowance.take(file.stat().st_size) else Blob.of(file)

    return {**{path: content(file) if file.exists() else None for path, file in files.items()}, **found}


def as_built(source: OverlaySource, pins_path: Path | None) -> OverlaySource:
    """Returns the overlay as a build with these pins takes it. Raises BadInput if it needs an image."""
    if source.scripts:
        raise BadInput(
            f"{source.origin}: the script {source.scripts[0].id} runs only in an image",
            remedy="List the overlay in a variant, and run `invoke pin`.",
        )
    pins = yaml_file.load(pins_path, Pins).overlays if pins_path else ()
    return source.keeping(base_hashes(pins)).as_pinned(pins)


def run_overlay(source: OverlaySource, base: Files, is_on: bool, pins_path: Path | None) -> Outcome:
    """Returns the files that belong in the output, held to the pins if there are any.

    An overlay that is off gives the base's own bytes.
    """
    outcome = try_overlay(source, base)
    if pins_path:
        pins = yaml_file.load(pins_path, Pins)
        pin = next((pin for pin in pins.overlays if pin.name == source.name), None)
        if pin is None:
            raise Drift(
                f"{shown(pins_path)} does not pin the overlay {source.name}",
                remedy=f"List it in the variant, and run: {pinned.pin_command(pins.variant)}\n"
                + suggest(source.name, [other.name for other in pins.overlays]),
            )
        allowed: dict[str, list[str | None]] = {}
        for file in pin.files:
            allowed.setdefault(file.path, []).append(file.before)
        pinned.check_inputs(allowed, base, [outcome], pins.variant)
        with_modes = {file.path for file in pin.files if file.executable is not None}
        pinned.check_result(pin, base, outcome, is_on, pins.variant, with_modes)
    # Off, its anchors need not hold. A file that is not there at all means a wrong folder.
    if not outcome.ok and (is_on or any(r.failed and base[r.file] is None for r in outcome.reports)):
        raise failure([outcome], _AGAIN)
    return outcome if is_on else Outcome(source, base, ())


def check_output(output: Path, source_root: Path, overlay: OverlaySource, paths: Iterable[str]) -> None:
    """Raises BadInput if the output would lie inside the source or an overlay."""
    protected = {
        "the source": source_root,
        "the release repository's overlays": _repository().root / "overlays",
        "the overlay": overlay.folder,
    }
    for target in [_real(output), *(_real(_below(output, path, follow=False).parent) for path in paths)]:
        for name, folder in protected.items():
            if target.is_relative_to(_real(folder)):
                raise BadInput(
                    f"the output {shown(target)} lies inside {name}, {shown(folder)}",
                    remedy="Give --output-root a folder of its own.",
                )


def unwritten(output: Path, files: Files) -> dict[str, Data]:
    """Returns the files that the output still lacks. Raises BadInput if one that it has differs."""
    if output.exists() and not output.is_dir():
        raise BadInput(f"{shown(output)} is not a folder", remedy="Give --output-root a folder of its own.")
    targets = {path: _below(output, path, follow=not isinstance(data, Link)) for path, data in files.items()}
    different = [
        path
        for path, target in targets.items()
        if os.path.lexists(target) and not _holds(target, files[path])
    ]
    if different:
        raise BadInput(
            f"{shown(output)} holds an output that differs",
            details=different,
            remedy="Nothing was written. Remove the folder, or give --output-root another one.",
        )
    return {
        path: data for path, data in files.items() if data is not None and not os.path.lexists(targets[path])
    }


def _holds(target: Path, data: Data | None) -> bool:
    return (
        special_at(target) == data if isinstance(data, Link) else target.is_file() and Blob.of(target) == data
    )


def write_files(output: Path, files: dict[str, Data], source_root: Path, outcome: Outcome) -> None:
    """Writes all the files, or none.

    A new folder appears whole, and in one that exists a failure takes back what was added.
    """
    origins = {step.path: step.origin for step in outcome.source.steps if step.origin}
    with ExitStack() as staging, storage.additions() as announce:
        root = output if output.exists() else staging.enter_context(storage.staged_directory(_real(output)))
        for path, data in files.items():
            target, original = _below(root, path), _below(source_root, origins.get(path, path), follow=False)
            announce(target)
            if isinstance(data, Link):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(data.target)
                continue
            mode = stat.S_IMODE(original.stat().st_mode) if original.is_file() else 0o644
            with blobs.opened(data) as stream:
                storage.write_atomically(
                    target, stream, with_execute_bits(mode, outcome.executable.get(path))
                )
        for path in outcome.source.empty_folders if outcome.reports else ():
            if not (target := _below(root, path)).exists():
                announce(target)
                target.mkdir(parents=True)


def _real(path: Path) -> Path:
    # Unlike `Path.resolve`, this does not raise on a circle of links.
    return Path(os.path.realpath(path))


def _below(root: Path, path: str, follow: bool = True) -> Path:
    """An absolute path starts at the root too."""
    file = root / path.lstrip("/")
    if not _real(file if follow else file.parent).is_relative_to(_real(root)):
        raise BadInput(
            f"{shown(file)} leads out of {shown(root)} by a link, to {_real(file)}",
            remedy="Put the file itself there, or name the folder that really holds it.",
        )
    return file
