"""Thousands of files from the cache at once, where looking each up alone would take most of a build's time."""

import contextlib
import os
from collections.abc import Iterable

from imagegate.hashing import sha256, sha256_of_stream
from imagegate.host import storage
from imagegate.host.blobs import LARGEST_HELD, Blob


def cached_files(digests: Iterable[str | None]) -> dict[str | None, Blob]:
    """Returns those of the blobs with these SHA-256s that the cache holds whole."""
    folder, found = (storage.cache_dir() / "blobs").resolve(), dict[str | None, Blob]()
    for digest in filter(None, set(digests)):
        path = folder / digest
        with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if digest == (sha256(file.readall()) if size <= LARGEST_HELD else sha256_of_stream(file)):
                found[digest] = Blob(path, digest, size)
    return found
