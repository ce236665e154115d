"""A build context: a Dockerfile and the files that it copies."""

import io
import os
import shutil
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import IO

from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint, sha256, sha256_of_file
from imagegate.host.blobs import Data
from imagegate.image.build.context_files import check_file, is_executable, select

# An empty file of this name stands for the folder that holds it, and is not written itself.
EMPTY_FOLDER = ".imagegate-empty"
# The context's folder for all that imagegate adds.
FOLDER = "imagegate-files"
EARLIEST_TIME = 1_000_000_000


@dataclass(frozen=True)
class File:
    """A file's content and mode."""

    # A path for what may be too large to hold in memory.
    content: bytes | Path
    mode: int = 0o644

    @classmethod
    def of(cls, data: Data, mode: int = 0o644) -> "File":
        """Returns a file with this content, which stays on disk if it is there."""
        if isinstance(data, bytes):
            return cls(data, mode)
        file = cls(data.path, mode)
        # A blob was hashed when it was made, and an overlay may have thousands.
        vars(file).update(hash=data.sha256)
        return file

    @cached_property
    def hash(self) -> str:
        """Returns the SHA-256 of the content, or of the target's name if the file is a link."""
        if isinstance(self.content, bytes):
            return sha256(self.content)
        if self.content.is_symlink():
            return sha256(os.fsencode(self.content.readlink()))
        return sha256_of_file(self.content)

    @property
    def size(self) -> int:
        """Returns how many bytes the file has."""
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    @property
    def mtime(self) -> int:
        """Returns a time that is made from the content, and so changes when that does.

        BuildKit takes a file of the same name, size and time for unchanged (buildkit#2592), and Python does the
        same for bytecode.
        """
        return EARLIEST_TIME + int(self.hash[:7], 16)

    def open(self) -> IO[bytes]:
        """Returns a stream of the content."""
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")


@dataclass(frozen=True)
class Steps:
    """Some lines of a Dockerfile, and the files that they read."""

    lines: list[str]
    files: dict[str, File]


@dataclass(frozen=True)
class Context:
    """A whole Dockerfile, and the files that it reads by their paths beside it."""

    dockerfile: str
    files: Mapping[str, File]

    @property
    def key(self) -> str:
        """Returns a hash of all that the builder gets."""
        return fingerprint(self.dockerfile, {name: (f.hash, f.mode) for name, f in self.files.items()})

    def write(self, folder: Path) -> None:
        """Writes the Dockerfile and its files, so that plain `docker build` of `folder` builds them."""
        write_files({**self.files, "Dockerfile": File(self.dockerfile.encode())}, folder)


def content_name(content: object) -> str:
    """Returns a short name that follows `content`, so that BuildKit sees a change even after times were reset."""
    return fingerprint(content)[:12]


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
        os.utime(path, (file.mtime, file.mtime))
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
