"""Copying by digest: blobs, then children, then the manifest, so that what exists is always whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from imagegate.registry.client import Client, in_parallel
from imagegate.registry.manifests import DEEPEST_INDEX, Corrupt, Descriptor, Manifest


@dataclass(frozen=True)
class _Stream:
    """Its length lets requests send Content-Length, which some registries insist on."""

    source: Client
    blob: Descriptor
    count: Callable[[int], None]

    def __len__(self) -> int:
        return self.blob.size

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.source.stream(self.blob):
            self.count(len(chunk))
            yield chunk


def copy(
    source: Client,
    destination: Client,
    manifest: Manifest,
    tag: str | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> None:
    """Copies a manifest and all that it names, and sets `tag` last.

    Layers pass through memory a piece at a time, and only where the registry cannot mount them.
    """
    mount_from = source.repository if source.repository.host == destination.repository.host else None
    moved = 0

    def count(size: int) -> None:
        nonlocal moved
        moved += size
        progress(moved)

    def copy_blob(blob: Descriptor) -> None:
        if not destination.has_blob(blob.digest) and not (blob.urls and not source.has_blob(blob.digest)):
            destination.put_blob(blob.digest, lambda: _Stream(source, blob, count), mount_from)

    def copy_manifest(manifest: Manifest, tag: str | None, depth: int) -> None:
        if depth > DEEPEST_INDEX:
            raise Corrupt(f"{source.repository} nests indexes deeper than the limit of {DEEPEST_INDEX}")
        if destination.resolve(manifest.digest) is None:
            in_parallel(copy_blob, {blob.digest: blob for blob in manifest.blobs}.values())
            for child in manifest.children:
                copy_manifest(source.required_manifest(child.digest), None, depth + 1)
        elif tag is None:
            return
        destination.put_manifest(manifest, tag)

    copy_manifest(manifest, tag, depth=0)
