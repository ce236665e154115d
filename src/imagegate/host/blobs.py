"""A file's content: in memory while it is small, and else left on disk and known by its hash."""

import io
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from imagegate.hashing import sha256, sha256_of_file, sha256_of_stream
from imagegate.host import storage

LARGEST_HELD = 4 << 20
HELD_TOGETHER = 16 << 20


@dataclass(frozen=True, eq=False)
class Blob:
    """Content on disk. It equals any blob or bytes with the same content."""

    path: Path
    sha256: str
    size: int

    @classmethod
    def of(cls, path: Path) -> "Blob":
        """Returns the content of the file that `path` leads to."""
        return cls(path.resolve(), sha256_of_file(path), path.stat().st_size)

    def __len__(self) -> int:
        return self.size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blob | bytes) and len(other) == self.size and hash_of(other) == self.sha256

    def __hash__(self) -> int:
        return hash(self.sha256)


Data = bytes | Blob


class Contents(Mapping[str, bytes | None]):
    """Files by path, each read into memory when it is looked up. `unread` gives them without that."""

    def __init__(self, data: Mapping[str, Data | None]) -> None:
        self.data = data

    def __getitem__(self, path: str) -> bytes | None:
        return None if (data := self.data[path]) is None else read_all(data)

    def __contains__(self, path: object) -> bool:
        return path in self.data

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)


def unread(files: Mapping[str, Data | None]) -> Mapping[str, Data | None]:
    """Returns the same files, with those that are on disk left there."""
    return files.data if isinstance(files, Contents) else files


class Allowance:
    """Says which of many files to hold in memory, so that memory does not grow with their size or number."""

    def __init__(self) -> None:
        self._left = HELD_TOGETHER

    def take(self, size: int) -> bool:
        """Returns whether a file of this size may be held, and counts it if so."""
        fits = size <= min(LARGEST_HELD, self._left)
        self._left -= size * fits
        return fits


def hash_of(data: Data | None) -> str | None:
    """Returns the content's SHA-256, or None for a file that does not exist."""
    return None if data is None else data.sha256 if isinstance(data, Blob) else sha256(data)


def read_all(data: Data) -> bytes:
    """Returns all of the content, in memory."""
    return data.path.read_bytes() if isinstance(data, Blob) else data


def opened(data: Data) -> IO[bytes]:
    """Returns a stream of the content."""
    return data.path.open("rb") if isinstance(data, Blob) else io.BytesIO(data)


def path_of(digest: str) -> Path:
    """Returns where the cache has the blob with this SHA-256, if it does."""
    return _folder() / digest


def cached(digest: str) -> Blob | None:
    """Returns the cache's blob with this SHA-256, if it is there and whole."""
    path = path_of(digest)
    return blob if path.is_file() and (blob := Blob.of(path)).sha256 == digest else None


def draft() -> AbstractContextManager[Path]:
    """Returns a context with a path to write to, beside the cache's blobs. Its file goes unless `keep` takes it."""
    return storage.draft_for(_folder() / "blob")


def keep(path: Path) -> Blob:
    """Moves a draft into the cache, and returns it."""
    blob = Blob.of(path)
    return Blob(path.replace(_folder() / blob.sha256).resolve(), blob.sha256, blob.size)


def of_stream(stream: IO[bytes]) -> Blob:
    """Returns a seekable stream's content as a blob of the cache, which is written only if it lacks it."""
    if blob := cached(sha256_of_stream(stream)):
        return blob
    stream.seek(0)
    with draft() as path:
        with path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        return keep(path)


def _folder() -> Path:
    return storage.cache_dir() / "blobs"
