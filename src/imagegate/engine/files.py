"""Single files of an image, read without running or exporting it."""

import base64
import io
import json
import posixpath
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import requests

from imagegate.engine import containers
from imagegate.engine.client import Engine, Image
from imagegate.errors import BadInput

LARGEST_IN_MEMORY = 1 << 30
_MOST_LINKS = 40
_STAT_HEADER = "X-Docker-Container-Path-Stat"
# Go's os.FileMode.
_DIRECTORY, _SYMLINK = 1 << 31, 1 << 27
_NOT_REGULAR = _DIRECTORY | _SYMLINK | 1 << 26 | 1 << 25 | 1 << 24


@dataclass(frozen=True)
class FileStat:
    """What stands at a path of an image or a container."""

    # With a link in the last component followed. Links among the folders may remain.
    path: str
    size: int
    mode: int
    is_file: bool
    is_directory: bool


def described(path: str, answer: requests.Response) -> tuple[FileStat, str | None]:
    """Returns what the engine's answer to a HEAD of `path` says of it, and the target if it is a link."""
    found = json.loads(base64.urlsafe_b64decode(answer.headers[_STAT_HEADER]))
    mode = found["mode"]
    entry = FileStat(path, found["size"], mode & 0o777, not mode & _NOT_REGULAR, bool(mode & _DIRECTORY))
    return entry, found["linkTarget"] if mode & _SYMLINK else None


class ImageFiles(ExitStack):
    """Reads an image's files, as a context manager. Its container is made on first use, and never started."""

    def __init__(self, engine: Engine, image: Image) -> None:
        super().__init__()
        self._engine = engine
        self._image = image
        self._container: str | None = None
        self._lock = threading.Lock()

    def stat(self, path: str) -> FileStat | None:
        """Returns what `path` leads to, or None if it leads nowhere."""
        for _ in range(_MOST_LINKS):
            with self._engine.doing(f"look for {path} in an image"):
                answer = self._engine.api.head(self._engine.url(self._endpoint()), params={"path": path})
            # A missing file is 404, and a file in the place of a folder is 500.
            if _STAT_HEADER not in answer.headers or not answer.ok:
                containers.Container(self._engine, str(self._container)).state()
                return None
            entry, target = described(path, answer)
            if target is None:
                return entry
            path = posixpath.join(posixpath.dirname(path), target)
        return None

    def read(self, path: str) -> bytes | None:
        """Returns the bytes of a regular file, or None if there is none."""
        entry = self.stat(path)
        if entry is None or not entry.is_file:
            return None
        if entry.size > LARGEST_IN_MEMORY:
            raise BadInput(
                f"{path} in the image is larger than the limit of {LARGEST_IN_MEMORY >> 30} GiB",
                remedy="Change a file of that size in the template or the base.",
            )
        with self._content(entry) as content:
            return content.read()

    def download(self, path: str, destination: Path) -> bool:
        """Copies a regular file to `destination` in flat memory, and returns whether there was one."""
        entry = self.stat(path)
        if entry is None or not entry.is_file:
            return False
        with self._content(entry) as content, destination.open("wb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
        return True

    @contextmanager
    def _content(self, entry: FileStat) -> Iterator[IO[bytes]]:
        stream = self._engine.tar_stream(self._endpoint(), path=entry.path)
        with self._engine.doing(f"read {entry.path} from an image"), stream as archive:
            yield archive.extractfile(next(iter(archive))) or io.BytesIO()

    def _endpoint(self) -> str:
        with self._lock:
            if self._container is None:
                job = containers.Job(self._image, ["/never-started"])
                self._container = self.enter_context(containers.created(self._engine, job)).id
        return f"containers/{self._container}/archive"
