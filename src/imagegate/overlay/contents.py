"""The whole files that an overlay brings: copies, wheels and prebuilt folders."""

import os
import re
import stat
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NoReturn

from imagegate.config.overlay import Copy, Delete, Prebuilt, Wheel
from imagegate.config.reading import checksums
from imagegate.config.reading.checkout import (
    LONGEST_LFS_POINTER,
    is_litter,
    refuse_lfs_pointer,
    refuse_private_key,
)
from imagegate.config.reading.text import shown
from imagegate.errors import BadInput, Drift
from imagegate.hashing import sha256_of_file
from imagegate.host import blobs, wheels
from imagegate.host.blobs import Allowance, Blob, Data
from imagegate.overlay.file_types import Permissions
from imagegate.overlay.paths import NEVER_COPIED, own_file

MOST_BYTES = 2 << 30
MOST_FILES = 50_000


@dataclass(frozen=True)
class Content:
    """What a file is to be. No data: it is not to exist."""

    data: Data | None
    executable: bool = False
    # A desktop left it beside the files that are meant.
    is_litter: bool = False
    # For what a script left: the hash of the file that it found, and the new one's mode and owner.
    made_from: str | None = None
    permissions: Permissions | None = None


@dataclass(frozen=True)
class AddedFiles:
    """What an edit brings, by path below its `file`. The path is empty where that is the file itself."""

    files: dict[str, Content]
    empty_folders: list[str] = field(default_factory=list)


def with_execute_bits(mode: int, executable: bool | None) -> int:
    """Returns `mode`, made executable for whoever may read it, or for nobody. None leaves it as it is."""
    if executable is None or executable == bool(mode & stat.S_IXUSR):
        return mode
    return mode | (mode & 0o444) >> 2 if executable else mode & ~0o111


def of_edit(edit: Copy | Delete | Wheel | Prebuilt, folder: Path) -> AddedFiles:
    """Returns what the edit brings. Raises BadInput for a Git LFS pointer or a private key among it."""
    if isinstance(edit, Delete):
        return AddedFiles({"": Content(None)})
    if isinstance(edit, Wheel):
        return AddedFiles(_of_wheel(_wheel_file(edit, folder)))
    if isinstance(edit, Prebuilt):
        return _of_prebuilt(own_file(folder, edit.prebuilt), folder)
    path = own_file(folder, edit.copy)
    return of_folder(path, folder) if path.is_dir() else AddedFiles(_of_files({"": path}, path))


def of_folder(folder: Path, owner: Path) -> AddedFiles:
    """Returns everything below `folder`. A link may lead to any file inside `owner`, and arrives as that file."""
    found, empty = [], []
    for parent, folders, files in os.walk(folder, onerror=_unreadable):
        if all(is_litter(Path(name)) for name in (*folders, *files)):
            empty.append(Path(parent).relative_to(folder))
        folders[:] = [name for name in folders if name not in NEVER_COPIED]
        found += [Path(parent, name) for name in (*folders, *files) if name not in NEVER_COPIED]
    paths = {}
    for path in sorted(found):
        below = path.relative_to(folder)
        if is_litter(below) and (path.is_symlink() or not path.is_file()):
            continue
        if own_file(owner, str(path.relative_to(owner))).is_file():
            paths[below.as_posix()] = path
        elif path.is_symlink():
            raise BadInput(f"{shown(path)} is a link to a folder", remedy="Put the folder itself there.")
    if all(is_litter(PurePosixPath(name)) for name in paths):
        raise BadInput(f"{shown(folder)} holds no file", remedy="Add the files, or correct the path.")
    return AddedFiles(
        _of_files(paths, folder), sorted(path.as_posix() for path in empty if not is_litter(path))
    )


def _unreadable(error: OSError) -> NoReturn:
    raise BadInput(
        f"{shown(Path(error.filename))} cannot be read: {error.strerror}", remedy="Let this user read it."
    ) from error


def _of_files(paths: dict[str, Path], origin: Path) -> dict[str, Content]:
    stats = {name: path.stat() for name, path in paths.items()}
    _check_size(origin, [status.st_size for status in stats.values()])
    allowance, files = Allowance(), {}
    for name, path in paths.items():
        try:
            data = path.read_bytes() if allowance.take(stats[name].st_size) else Blob.of(path)
        except OSError as error:
            _unreadable(error)
        files[name] = _checked(name, shown(path), data, stats[name].st_mode)
    return files


def _checked(name: str, shown_as: str, data: Data, mode: int) -> Content:
    content = Content(data, bool(mode & stat.S_IXUSR), is_litter(PurePosixPath(name)))
    if not content.is_litter:
        refuse_unfit(shown_as, data)
    return content


def refuse_unfit(shown_as: str, data: Data) -> None:
    """Raises BadInput if the content is a Git LFS pointer, or holds a private key."""
    with blobs.opened(data) as file:
        refuse_lfs_pointer(shown_as, file.read(LONGEST_LFS_POINTER))
    refuse_private_key(shown_as, data.path if isinstance(data, Blob) else data)


def _check_size(origin: Path, sizes: list[int]) -> None:
    if len(sizes) > MOST_FILES or sum(sizes) > MOST_BYTES:
        raise BadInput(
            f"{shown(origin)} is past the limit of {MOST_FILES:,} files or {MOST_BYTES >> 30} GiB",
            remedy="Install it in the base, or in the variant's template.",
        )


def _of_prebuilt(folder: Path, owner: Path) -> AddedFiles:
    manifest = own_file(owner, str((folder / checksums.MANIFEST).relative_to(owner)))
    tree = of_folder(folder, owner)
    tree.files.pop(checksums.MANIFEST, None)
    hashes = {name: blobs.hash_of(content.data) or "" for name, content in tree.files.items()}
    if differences := checksums.load(manifest).compare(hashes):
        raise Drift(
            f"the files in {shown(folder)} and their {checksums.MANIFEST} differ",
            details=[str(difference) for difference in differences],
            remedy="Fetch the files again, or, if they were rebuilt on purpose, write the list again.",
        )
    return tree


def _wheel_file(edit: Wheel, folder: Path) -> Path:
    if release := re.fullmatch(r"([A-Za-z0-9][\w.-]*) *== *([\w.+!-]+)", edit.wheel):
        requirement = wheels.Requirement(release[1], release[2], (edit.sha256,))
        return wheels.fetch([requirement], wheels.Platform(edit.python, edit.machine))[0]
    if not edit.wheel.endswith(".whl"):
        raise BadInput(f"{edit.wheel!r} names no wheel", remedy="Write name==version, or the path of a .whl.")
    path = own_file(folder, edit.wheel)
    if not path.is_file():
        raise BadInput(f"{shown(path)} is a folder", remedy="Name the wheel itself, or use `copy`.")
    with path.open("rb") as file:
        refuse_lfs_pointer(shown(path), file.read(LONGEST_LFS_POINTER))
    if (found := sha256_of_file(path)) != edit.sha256:
        raise Drift(
            f"{shown(path)} does not have its pinned hash",
            details=[f"pinned: {edit.sha256}", f"found:  {found}"],
            remedy="Find out why the file changed before you change `sha256`.",
        )
    return path


def _of_wheel(path: Path) -> dict[str, Content]:
    allowance, files = Allowance(), {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            # zipfile reads no more than the size that a member declares.
            _check_size(path, [member.file_size for member in members])
            for member in members:
                name = re.sub(r"^[^/]+\.data/(?:purelib|platlib)/", "", member.filename)
                if name.startswith("/") or re.match(r"[^/]+\.data/", name):
                    raise BadInput(
                        f"{shown(path)} installs {name} outside the folders that Python imports from",
                        remedy="Install this wheel with pip, in the base or in the variant's template.",
                    )
                with archive.open(member) as stream:
                    data = stream.read() if allowance.take(member.file_size) else blobs.of_stream(stream)
                files[name] = _checked(name, f"{name} in {shown(path)}", data, member.external_attr >> 16)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, IndexError, OSError) as error:
        raise BadInput(f"{shown(path)} is not a whole wheel: {error}", remedy="Fetch it again.") from error
    if not any(name.endswith(".dist-info/WHEEL") for name in files):
        raise BadInput(
            f"{shown(path)} is not a wheel: it has no WHEEL file", remedy="Build it with `pip wheel`."
        )
    return files
