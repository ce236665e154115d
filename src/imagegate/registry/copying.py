"""Copying by digest: blobs, then children, then the manifest, so that what exists is always whole."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from imagegate.registry.client import Client, in_parallel
from imagegate.registry.manifests import DEEPEST_INDEX, Corrupt, Descriptor, Manifest

# Is told the size of each piece that is sent.
Count = Callable[[int], None]


@dataclass(frozen=True)
class Sized:
    """A body to upload. Its length lets requests send Content-Length, which some registries insist on."""

    chunks: Iterable[bytes]
    size: int
    count: Count

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.chunks:
            self.count(len(chunk))
            yield chunk


def counter(progress: Callable[[int], None]) -> Count:
    """Returns a function that adds up sizes, and tells `progress` the sum so far."""
    moved = 0

    def count(size: int) -> None:
        nonlocal moved
        moved += size
        progress(moved)

    return count


def copy_blob(source: Client, destination: Client, blob: Descriptor, count: Count) -> None:
    """Mounts the blob, or else passes it through memory a piece at a time. One that lies elsewhere stays there."""
    if not (blob.urls and not source.has_blob(blob.digest)):
        mount_from = source.repository if source.repository.host == destination.repository.host else None
        destination.put_blob(blob.digest, lambda: Sized(source.stream(blob), blob.size, count), mount_from)


def copy(
    source: Client,
    destination: Client,
    manifest: Manifest,
    tag: str | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> None:
    """Copies a manifest and all that it names, and sets `tag` last."""
    count = counter(progress)

    def copy_if_lacking(blob: Descriptor) -> None:
        if not destination.has_blob(blob.digest):
            copy_blob(source, destination, blob, count)

    def copy_manifest(manifest: Manifest, tag: str | None, depth: int) -> None:
        if depth > DEEPEST_INDEX:
            raise Corrupt(f"{source.repository} nests indexes deeper than the limit of {DEEPEST_INDEX}")
        if destination.resolve(manifest.digest) is None:
            in_parallel(copy_if_lacking, {blob.digest: blob for blob in manifest.blobs}.values())
            for child in manifest.children:
                copy_manifest(source.required_manifest(child.digest), None, depth + 1)
        elif tag is None:
            return
        destination.put_manifest(manifest, tag)

    copy_manifest(manifest, tag, depth=0)
