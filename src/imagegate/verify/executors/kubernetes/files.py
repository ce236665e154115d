"""Single files of an image, read through a pod that runs it."""

import io
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

from imagegate.engine.files import LARGEST_IN_MEMORY, FileStat
from imagegate.errors import BadInput
from imagegate.verify.executors.kubernetes.container import Container
from imagegate.verify.executors.kubernetes.probes import courier


class PodFiles:
    """The `Files` that the stage's user can read. That protocol says what its methods return."""

    def __init__(self, start: Callable[[], Container]) -> None:
        """`start` is called on first use."""
        self._container, self._lock = cache(start), threading.Lock()

    def stat(self, path: str) -> FileStat | None:
        with self._lock:
            fields = self._container().ask(courier.describe, path=path)
        return FileStat(*fields) if fields else None

    def read(self, path: str) -> bytes | None:
        content = io.BytesIO()
        with self._lock:
            found = self._container().fetch(path, content, LARGEST_IN_MEMORY)
        if content.tell() > LARGEST_IN_MEMORY:
            raise BadInput(
                f"{path} in the image is larger than the limit of {LARGEST_IN_MEMORY >> 30} GiB",
                remedy="Name a smaller file.",
            )
        return content.getvalue() if found else None

    def download(self, path: str, destination: Path) -> bool:
        with self._lock, destination.open("wb") as file:
            return self._container().fetch(path, file)
