"""Where imagegate keeps things, and how it writes them: locked, and whole or not at all."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

import msgspec
import platformdirs

from imagegate import console
from imagegate.hashing import sha256

T = TypeVar("T")

_CHECKSUM_SIZE = 64


def state_dir() -> Path:
    """Returns the folder for what cannot be made again: the local key, the embedded registry, stage results."""
    return Path(os.environ.get("IMAGEGATE_HOME") or platformdirs.user_state_dir("imagegate")).absolute()


def cache_dir() -> Path:
    """Returns the folder for what can be made again: wheels, compiled kernels, files read from bases."""
    return Path(os.environ.get("IMAGEGATE_CACHE") or platformdirs.user_cache_dir("imagegate")).absolute()


def docker_folder() -> Path:
    """Returns the folder where the `docker` command keeps logins, certificates and contexts."""
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


@contextmanager
def lock(path: Path, purpose: str) -> Iterator[None]:
    """Holds `path`.lock against other threads and processes. The kernel frees it if the holder dies."""
    # It imports asyncio, which is slow, and most commands that only read take no lock.
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    guard = filelock.FileLock(f"{path}.lock")
    try:
        held = guard.acquire(blocking=False)
    except filelock.Timeout:
        with console.step(f"Waiting for another command ({purpose})"):
            held = guard.acquire()
    with held:
        yield


@contextmanager
def draft_for(destination: Path) -> Iterator[Path]:
    """Yields a free path on the file system of `destination`. What the block does not move from there is removed."""
    folder = destination.parent
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=f".{destination.name}.", suffix=".part") as scratch:
        yield Path(scratch, "new")


def write_atomically(path: Path, data: bytes | IO[bytes], mode: int = 0o644) -> None:
    """Puts a file with these bytes, or this stream's, at `path`: whole, or not at all."""
    with staged_file(path, mode) as file:
        shutil.copyfileobj(io.BytesIO(data) if isinstance(data, bytes) else data, file)


@contextmanager
def staged_file(path: Path, mode: int = 0o644) -> Iterator[IO[bytes]]:
    """Yields an empty file that takes the place of `path` if the block succeeds."""
    with draft_for(path) as draft, draft.open("wb") as file:
        draft.chmod(mode)
        yield file
        file.flush()
        os.fsync(file)
        draft.replace(path)


def write_checked(path: Path, value: object) -> None:
    """Stores a value behind its own hash, for `read_checked`."""
    data = msgspec.msgpack.encode(value)
    write_atomically(path, sha256(data).encode() + data)


def read_checked(path: Path, kind: type[T]) -> T | None:
    """Returns the value that `write_checked` stored, or None if it is absent or damaged."""
    try:
        stored = path.read_bytes()
    except FileNotFoundError:
        return None
    checksum, data = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
    return msgspec.msgpack.decode(data, type=kind) if sha256(data).encode() == checksum else None


@contextmanager
def additions() -> Iterator[Callable[[Path], None]]:
    """Yields a function to call before a new file is written. If the block fails, those files go again.

    So do the folders that were made for them.
    """

    def remove(path: Path) -> None:
        with suppress(OSError):
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()

    def announce(path: Path) -> None:
        for made in [*(folder for folder in reversed(path.parents) if not folder.exists()), path]:
            undo.callback(remove, made)

    with ExitStack() as undo:
        yield announce
        undo.pop_all()


@contextmanager
def staged_directory(destination: Path) -> Iterator[Path]:
    """Yields an empty folder that takes the place of `destination` if the block succeeds."""
    with draft_for(destination) as draft:
        draft.mkdir()
        yield draft
        if destination.exists():
            destination.rename(draft.with_name("old"))
        draft.rename(destination)


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """Yields a temporary folder in the cache, since the system's own is often too small for an image's files."""
    parent = cache_dir() / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def link_or_copy(source: Path, destination: Path) -> None:
    """Makes a hard link to `source`, or a copy where the file system allows no link."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
