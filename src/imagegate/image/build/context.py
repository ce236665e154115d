"""A build context: a Dockerfile and the files that it copies."""

import os
import shutil
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint, sha256, sha256_of_file
from imagegate.image.build.context_files import check_file, is_executable, select

# An empty file of this name stands for the folder that holds it, and is not written itself.
EMPTY_FOLDER = ".imagegate-empty"
_EARLIEST_TIME = 1_000_000_000


@dataclass(frozen=True)
class File:
    # A path for what may be too large to hold in memory.
    content: bytes | Path
    mode: int = 0o644

    @cached_property
    def hash(self) -> str:
        if isinstance(self.content, bytes):
            return sha256(self.content)
        return (
            sha256(os.fsencode(self.content.readlink()))
            if self.content.is_symlink()
            else sha256_of_file(self.content)
        )


@dataclass(frozen=True)
class Context:
    dockerfile: str
    files: Mapping[str, File]

    @property
    def key(self) -> str:
        return fingerprint(
            self.dockerfile, {name: (file.hash, file.mode) for name, file in self.files.items()}
        )

    def write(self, folder: Path) -> None:
        """Writes the Dockerfile and its files, so that plain `docker build` of `folder` builds them."""
        write_files({**self.files, "Dockerfile": File(self.dockerfile.encode())}, folder)


def write_files(files: Mapping[str, File], folder: Path) -> None:
    """Writes the files with modes and times that depend on nothing but themselves."""
    for name, file in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.name == EMPTY_FOLDER:
            continue
        if isinstance(file.content, bytes):
            path.write_bytes(file.content)
        else:
            shutil.copyfile(file.content, path, follow_symlinks=False)
        if path.is_symlink():
            continue
        path.chmod(file.mode)
        # BuildKit takes a file of the same name, size and time for unchanged (buildkit#2592), and
        # Python does the same for bytecode. A time made from the content changes when that does.
        moment = _EARLIEST_TIME + int(file.hash[:7], 16)
        os.utime(path, (moment, moment))
    for parent, _, _ in os.walk(folder):
        os.chmod(parent, 0o755)  # whatever the umask, since new folders reach the image as they are here


def repository_files(repository: Repository, named: tuple[str, ...], named_by: str) -> dict[str, File]:
    """Returns what a variant's `context` names, less litter and what the repository's .dockerignore lists.

    Raises BadInput for a private key, a Git LFS pointer, and anything that could not reach the image.
    """
    files = {}
    for name in select(repository, named, named_by) if named else ():
        path = repository.root / name
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            files[(name / EMPTY_FOLDER).as_posix()] = File(b"")
        else:
            state = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            files[name.as_posix()] = _checked_file(path, status.st_mode, state)
    # A path named through a link arrives by the link's target, which `select` has found to be named too.
    return {
        name: files[name] for name in sorted(files) if not any(str(p) in files for p in Path(name).parents)
    }


@cache
def _checked_file(path: Path, mode: int, _state: tuple[int, ...]) -> File:
    """Remembered, with its hash, while the file stays as it is: a context may hold gigabytes."""
    if not stat.S_ISLNK(mode):
        try:
            check_file(path)
        except BadInput as error:
            remedy = f"{error.remedy} If the image does not need it, list it in .dockerignore."
            raise BadInput(error.problem, remedy=remedy) from None
    return File(path, 0o755 if is_executable(mode) else 0o644)
