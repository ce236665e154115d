"""A layer, and where its bytes can be had."""

import gzip
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import IO, Any, cast

import msgspec
import zstandard

from imagegate.image import facts
from imagegate.reference import Reference
from imagegate.registry.client import Client
from imagegate.registry.manifests import Descriptor

BLOCK = 1 << 20
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


class StoredBlob(msgspec.Struct, frozen=True):
    """A blob in a repository of a registry."""

    repository: str
    blob: Descriptor

    @property
    def client(self) -> Client:
        """Returns the client of that repository."""
        return client_of(self.repository)

    def chunks(self) -> Iterator[bytes]:
        """Yields its content, decompressed. Only a reader that goes on to the end has had the digest checked."""
        return decompressed(self.client.stream(self.blob))

    @classmethod
    def last_seen(cls, digest: str) -> "StoredBlob | None":
        """Returns where the content with this digest was last known to lie, compressed."""
        return facts.recall(digest, "stored", cls)

    def remember(self, digest: str) -> None:
        """Notes for `last_seen` that this blob decompresses to `digest`."""
        facts.note(digest, "stored", self)


@dataclass(frozen=True)
class Layer:
    """One layer. With neither `stored` nor `tar`, only an engine has its bytes."""

    # The digest of its tar.
    diff_id: str
    # Of a base in a registry, whose blob is kept as it is.
    stored: StoredBlob | None = None
    # Of a layer that imagegate writes: its tar, as often as it is asked for, and that tar's size.
    tar: Callable[[], Iterator[bytes]] | None = None
    size: int = 0


@cache
def client_of(repository: str) -> Client:
    """Returns one client for each repository, so that its login and connections are used again."""
    return Client(Reference.parse(repository))


def is_gzip(start: bytes) -> bool:
    """Returns whether a blob that starts so is compressed with gzip."""
    return start.startswith(_GZIP)


def decompressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the content of a blob in any of the three forms that a layer may have."""
    stream = reader(chunks)
    start = stream.peek(len(_ZSTD))
    if is_gzip(start):
        yield from blocks_of(cast(IO[bytes], gzip.GzipFile(fileobj=stream)))
    elif start.startswith(_ZSTD):
        yield from blocks_of(zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True))
    else:
        yield from blocks_of(stream)


def blocks_of(stream: IO[bytes], size: int = BLOCK) -> Iterator[bytes]:
    """Yields what is left of a stream, and closes it."""
    with stream:
        while block := stream.read(size):
            yield block


def reader(chunks: Iterable[bytes]) -> io.BufferedReader:
    """Returns the chunks as a file, to be read once and in order."""
    return io.BufferedReader(_Chunks(iter(chunks)), BLOCK)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(left))
        buffer[:count], self._left = left[:count], left[count:]
        return count
