"""The files that a person has changed: in a container, or in a copy of a package."""

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from imagegate import console
from imagegate.config.reading.checkout import is_litter
from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.engine import changes
from imagegate.engine.client import Engine
from imagegate.errors import BadInput
from imagegate.hashing import sha256
from imagegate.image import labels
from imagegate.image.build.placement import SurveyedFiles, apply_overlays
from imagegate.image.inspect.survey import Surveyor
from imagegate.overlay.file_types import FOLDER, Link, special_at

SHELL_LABEL = f"{labels.PREFIX}shell"
LARGEST_FILE = 100_000_000

# What a program, an editor or a GPU runtime leaves behind.
_SCRATCH = re.compile(
    r"^/(tmp|run|dev|proc|sys|var/(tmp|run|log|cache|lib/apt))(/|$)"
    r"|^/etc/(ld\.so\.cache$|ld\.so\.conf\.d/.*nvcr|nvidia/|mtab$)"
    r"|(^|/)(__pycache__|\.git|\.cache|\.nv|\.triton|\.(mypy|pytest|ruff)_cache)(/|$)"
    r"|(\.pyc|\.sw[po]|\.orig|\.rej|~|/\.\w+_history|/\.viminfo|/\.lesshst)$"
)
# Tokens and keys are kept in such files, and an overlay gets committed.
_PERSONAL = re.compile(r"^/(root|home/[^/]+)/\.|(^|/)\.(env|netrc|ssh)(/|$)|\.key$")
_DRIVER_LINK = re.compile(
    r"/lib(cuda|nvidia-|nvcuvid|nvoptix|(EGL|GLES\w+|GLX|vdpau)_nvidia|GLX_indirect|glxserver_nvidia)[^/]*\.so"
)
_PERSONAL_REASON = "may hold a secret; --only takes it"


@dataclass(frozen=True)
class Edit:
    """One file's content before and after a person changed it."""

    # None where there is no such file.
    before: bytes | None
    after: bytes | None
    # Its permission bits. None where they stay as they were.
    mode: int | None = None
    # Those of the file that it replaces.
    old_mode: int = 0o644
    # Where it is in the container. Two copies of a package that were edited alike are one edit.
    real_path: str = field(default="", compare=False)

    @property
    def kind(self) -> str:
        """Returns "added", "changed" or "deleted"."""
        return "deleted" if self.after is None else "added" if self.before is None else "changed"


@dataclass(frozen=True)
class _Found:
    """What stands at a path of a container. It has no data if no overlay could hold it."""

    data: bytes | None
    mode: int
    owner: tuple[int, int]


@dataclass
class Edits:
    """The changes that were found."""

    # By the path that an overlay would name.
    files: dict[str, Edit] = field(default_factory=dict)
    # Changes that are not taken, each with the reason.
    left_out: dict[str, str] = field(default_factory=dict)


def shell_mark(repository: Repository) -> str:
    """Returns the label value that marks a container as a shell of this repository's."""
    return sha256(os.fsencode(repository.root))[:16]


def is_scratch(path: str) -> bool:
    """Returns whether the path is something that programs leave behind, such as bytecode, a log or a cache."""
    return bool(_SCRATCH.search(path)) or is_litter(PurePosixPath(path))


def is_mount_point(path: str, size: int) -> bool:
    """Returns whether this may be the empty file that a GPU runtime leaves where it mounted a driver's."""
    return not size and not path.endswith((".py", ".pyi", "py.typed"))


def choose_container(engine: Engine, repository: Repository, variant: str, named: str) -> changes.Listed:
    """Returns the container named, or the variant's only running one, or the last that `shell` kept here."""
    if named:
        if container := changes.find(engine, named):
            return container
        raise BadInput(
            f"the engine at {engine.host} has no container {named}", remedy="`docker ps -a` lists them."
        )
    mark = shell_mark(repository)
    found = changes.labelled(engine, f"{labels.PREFIX}variant={variant}")
    ours = [container for container in found if container.labels.get(SHELL_LABEL) == mark]
    running = [c for c in found if c.running and c.labels.get(SHELL_LABEL, mark) == mark]
    if len(running) > 1:
        raise BadInput(
            f"{len(running)} containers of {variant} are running",
            details=[container.name for container in running],
            remedy="Name one with --container.",
        )
    if not (running or ours):
        raise BadInput(
            f"no container of {variant} is running, and no shell has left one",
            remedy=f"Edit files in `invoke shell --variant={variant}`, or give --container or --package.",
        )
    return (running or ours)[0]


def of_container(surveyor: Surveyor, container: changes.Listed, only: Sequence[str]) -> Edits:
    """Returns the files in which the container differs from its image. `only` narrows them to some paths."""
    engine, edits = surveyor.engine, Edits()
    image = engine.inspect(container.image_id)
    if image is None:
        raise BadInput(
            f"the image of the container {container.name} is gone, so there is nothing to compare it with",
            remedy="Copy the package out with `docker cp`, and give --package.",
        )
    changed = changes.changed_paths(engine, container.id)
    only = [*only, *_real_paths(engine, container.id, surveyor, only)]
    paths = {path: exists for path, exists in changed.items() if _is_wanted(path, only, edits)}
    with changes.untouched(engine, image) as reference:
        before = _read(engine, reference, paths)
        after = _read(engine, container.id, [path for path, exists in paths.items() if exists])
        folders = [path for path, was in before.items() if was.data is FOLDER and path not in after]
        before |= _read(
            engine,
            reference,
            [p for f in folders for p in changes.below(engine, reference, f) if not is_scratch(p)],
        )
    for path in sorted({*before, *after}):
        _add_change(path, before.get(path), after.get(path), edits)
    names = _import_paths(surveyor, edits.files)
    for path, name in names.items():
        # Vendors install a package twice, and an overlay patches both copies alike.
        if name != path and edits.files.setdefault(name, edits.files[path]) != edits.files.pop(path):
            edits.left_out[path] = f"another copy of {name} was edited differently"
    return edits


def of_package(surveyed: SurveyedFiles, folder: Path, only: Sequence[str]) -> Edits:
    """Returns the files in which a copy of a package differs from both the base's and the built image's.

    A file that the copy lacks does not count as deleted.
    """
    top = folder
    while (top.parent / "__init__.py").is_file():
        top = top.parent
    edits, copies = Edits(), {}
    for file in sorted(folder.rglob("*")):
        path = file.relative_to(top.parent).as_posix()
        if (file.is_symlink() or not file.is_dir()) and _is_wanted(path, only, edits):
            if file.is_file() or file.is_symlink():
                copies[path] = file
            else:
                edits.left_out[path] = "is no regular file"
    located = surveyed.prepared.surveyor.locate(copies)
    if located and not any(found.has_package for found in located.values()):
        console.warn(f"the image has no package '{top.name}', so all of {shown(folder)} is new")
    patched = apply_overlays(surveyed, surveyed.prepared.variant.overlays_on).files
    differing: dict[str, bytes] = {}
    for path, file in copies.items():
        place, data = located[path].places[0], special_at(file) or file.read_bytes()
        if isinstance(data, Link):
            if not (place.link and place.link.target == data.target) and data != patched.get(path):
                differing[path] = data
        elif sha256(data) != place.sha256 and data != patched.get(path):
            differing[path] = data
    originals = surveyed.prepared.surveyor.contents({path: located[path] for path in differing})
    for path, data in differing.items():
        link = located[path].places[0].link
        original = Link.to(link.target) if link and isinstance(data, Link) else originals[path]
        starts = [patched[path], original] if path in patched else [original]
        before = min(starts, key=lambda start: _distance(start, data)) if len(starts) > 1 else starts[0]
        # Of a copy's modes, only a new file's executable bit says anything: it may have passed through Windows.
        is_new_program = before is None and not isinstance(data, Link) and os.access(copies[path], os.X_OK)
        if before != data:
            edits.files[path] = Edit(before, data, 0o755 if is_new_program else None)
    return edits


def _real_paths(engine: Engine, container: str, surveyor: Surveyor, only: Sequence[str]) -> list[str]:
    """Where the paths of `only` lead through links, since an engine lists changes by their real paths."""
    located = surveyor.locate({part.rstrip("/") or "/" for part in only})
    found = [
        place.path for each in located.values() for place in each.places if place.mode or place.is_directory
    ]
    return [*found, *(changes.real_path(engine, container, part) for part in only if part.startswith("/"))]


def _is_wanted(path: str, only: Sequence[str], edits: Edits) -> bool:
    asked = [part for part in only if f"/{part.strip('/')}/" in f"/{path}/"]
    if only and not asked:
        if not is_scratch(path):
            edits.left_out[path] = "is not named by --only"
        return False
    # What lies below a folder that was asked for is judged as anything else is.
    below = f"/{path}/".partition(f"/{max(asked, key=len).strip('/')}/")[2].rstrip("/") if asked else path
    if is_scratch(below):
        return False
    if _PERSONAL.search(below):
        edits.left_out[path] = _PERSONAL_REASON
        return False
    return True


def _read(engine: Engine, container: str, paths: Iterable[str]) -> dict[str, _Found]:
    found = {}
    for path, header, stream in changes.entries(engine, container, paths):
        data: bytes | None = (
            Link.to(header.linkname) if header.issym() else FOLDER if header.isdir() else None
        )
        if stream and header.size <= LARGEST_FILE:
            data = stream.read()
        found[path] = _Found(data, header.mode & 0o7777, (header.uid, header.gid))
    return found


def _add_change(path: str, was: _Found | None, now: _Found | None, edits: Edits) -> None:
    sides = [side.data for side in (was, now) if side]
    before, after = (side.data if side else None for side in (was, now))
    if None in sides:
        edits.left_out[path] = (
            f"is a pipe, a device, or larger than {console.size(LARGEST_FILE)}; add it in the template"
        )
    elif any(side is FOLDER for side in sides):
        if was and now and was != now:
            edits.left_out[path] = "is a folder whose mode, owner or type changed; do that in a `run` edit"
    elif not was and after is not None and is_mount_point(path, len(after)):
        edits.left_out[path] = "is new and empty, as a driver's mount point is"
    elif not was and isinstance(after, Link) and _DRIVER_LINK.search(path):
        edits.left_out[path] = "is a link that a GPU runtime makes to its driver"
    else:
        old_mode = was.mode if was and not isinstance(before, Link) else 0o644
        mode = now.mode if now and now.mode != old_mode and not isinstance(after, Link) else None
        if before != after or mode is not None:
            edits.files[path] = Edit(before, after, mode, old_mode, path)
        if was and now and was.owner != now.owner:
            edits.left_out[f"the owner of {path}"] = "a file keeps its owner; change it in a `run` edit"


def _import_paths(surveyor: Surveyor, paths: Iterable[str]) -> dict[str, str]:
    """Each file as the image's Python would import it, which outlasts a move to another base. Else as it is."""
    tails = {path: [path.split("/", depth)[-1] for depth in range(path.count("/"), 0, -1)] for path in paths}
    located = surveyor.locate({tail for each in tails.values() for tail in each})
    names = {}
    for path, candidates in tails.items():
        # With / as the working directory, every folder of the system would pass for a namespace package.
        fitting = (
            t
            for t in candidates
            if f"/{t}" != path and path in ((p.link or p).path for p in located[t].places)
        )
        names[path] = next(fitting, path)
    return names


def _distance(one: bytes | None, other: bytes) -> int:
    lines = ((data or b"").decode(errors="replace").splitlines() for data in (one, other))
    return sum(1 for _ in difflib.unified_diff(next(lines), next(lines), n=0))
