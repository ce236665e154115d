"""The part of a pin file that holds overlays."""

from collections.abc import Collection, Iterator
from typing import Annotated

from imagegate.config.schema import Settings, Sha256, shaped


class EditPin(Settings, frozen=True, kw_only=True):
    """How one edit fared in one file."""

    id: str
    file: str
    state: str
    matches: int
    # Which of an edit's `alternatives` applied.
    alternative: str | None = None


class FilePin(Settings, frozen=True, kw_only=True):
    """What an overlay makes of one input. `None` is a file that does not exist."""

    path: str
    before: Sha256 | None
    after: Sha256 | None
    # What the result imports or reads from other modules and the input did not, as `module:dotted.name`.
    imports: tuple[str, ...] = ()
    # Set where a diff changes the file's mode, and where a copy changes a mode that is pinned.
    executable: bool | None = None
    # Where it leads, if it is a symbolic link. `after` is then a hash of that.
    link: str | None = None
    # Set where a script leaves the file: its mode in octal, and its owner and group, as `644 0:0`.
    permissions: Annotated[str, shaped(r"^[0-7]{1,4} \d+:\d+$", "a mode and an owner")] | None = None


class OverlayPin(Settings, frozen=True, kw_only=True):
    """One overlay's edits, and the hashes of its files before and after them."""

    name: str
    # Whether it is on without --enable.
    enabled: bool = True
    diagnostic: bool = False
    edits: tuple[EditPin, ...] = ()
    # A path stands once for each input that it can get, as earlier overlays are switched on or off.
    files: tuple[FilePin, ...] = ()


def base_hashes(overlays: Collection[OverlayPin]) -> dict[str, str | None]:
    """Returns each touched file's hash in the base, which is how the first overlay to touch it finds it."""
    hashes: dict[str, str | None] = {}
    for overlay in overlays:
        for file in overlay.files:
            hashes.setdefault(file.path, file.before)
    return hashes


def final_hashes(overlays: Collection[OverlayPin], enabled: Collection[str]) -> dict[str, str | None]:
    """Returns each touched file's hash in the finished image, with `enabled` switched on beside the defaults."""
    return base_hashes(overlays) | {file.path: file.after for file in _applied(overlays, enabled)}


def final_imports(overlays: Collection[OverlayPin], enabled: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Returns what each file of that image needs from other modules, and the base's file did not."""
    imports: dict[str, tuple[str, ...]] = {}
    for file in _applied(overlays, enabled):
        imports[file.path] = (*imports.get(file.path, ()), *file.imports) if file.after else ()
    return {path: needs for path, needs in imports.items() if needs}


def final_modes(overlays: Collection[OverlayPin], enabled: Collection[str]) -> dict[str, bool]:
    """Returns whether each file of that image is executable, of those whose mode a diff changes."""
    modes: dict[str, bool] = {}
    for file in _applied(overlays, enabled):
        if file.after is None or file.permissions or file.link:
            modes.pop(file.path, None)
        if file.after and file.executable is not None:
            modes[file.path] = file.executable
    return modes


def final_permissions(overlays: Collection[OverlayPin], enabled: Collection[str]) -> dict[str, str]:
    """Returns the mode and owner of each file of that image that a script left. `final_modes` go on top."""
    found: dict[str, str] = {}
    for file in _applied(overlays, enabled):
        if file.after is None or file.link:
            found.pop(file.path, None)
        elif file.permissions:
            found[file.path] = file.permissions
    return found


def final_links(overlays: Collection[OverlayPin], enabled: Collection[str]) -> dict[str, str]:
    """Returns the target of each symbolic link that the overlays leave in that image."""
    last = {file.path: file.link for file in _applied(overlays, enabled)}
    return {path: target for path, target in last.items() if target}


def _applied(overlays: Collection[OverlayPin], enabled: Collection[str]) -> Iterator[FilePin]:
    hashes = base_hashes(overlays)
    for overlay in overlays:
        if overlay.enabled or overlay.name in enabled:
            files = [file for file in overlay.files if file.before == hashes[file.path]]
            hashes |= {file.path: file.after for file in files}
            yield from files
