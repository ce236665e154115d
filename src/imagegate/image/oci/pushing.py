"""Pushing an image with no engine's help: a base's blobs are mounted or copied, and the others compressed here."""

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import deflate
from msgspec.structs import replace

from imagegate import console
from imagegate.errors import Unavailable
from imagegate.hashing import sha256_of_file
from imagegate.host import storage
from imagegate.image.oci.layer import Layer, StoredBlob, blocks_of, decompressed, is_gzip, reader
from imagegate.image.oci.stacked import StackedImage
from imagegate.registry import copying
from imagegate.registry.client import Client, in_parallel
from imagegate.registry.manifests import DOCKER_MANIFEST, OCI_MANIFEST, Descriptor, Manifest, ManifestContent

_CONFIG_TYPES = {
    OCI_MANIFEST: "application/vnd.oci.image.config.v1+json",
    DOCKER_MANIFEST: "application/vnd.docker.container.image.v1+json",
}
_LAYER_TYPES = {
    OCI_MANIFEST: "application/vnd.oci.image.layer.v1.tar+gzip",
    DOCKER_MANIFEST: "application/vnd.docker.image.rootfs.diff.tar.gzip",
}
# Each part is a gzip member of its own, so the bytes do not depend on the number of cores. libdeflate gives the
# same ones on every machine, which the system's zlib does not.
_PART, _LEVEL = 4 << 20, 2


def push_blobs(image: StackedImage, client: Client) -> Manifest:
    """Stores the image's layers and config, and returns its manifest, which is not stored yet."""
    layers = list({layer.diff_id: layer for layer in image.layers}.values())
    with console.step(f"Pushing {image.summary.short_id} to {client.repository}") as step:
        count = copying.counter(step.progress)
        found = in_parallel(lambda layer: _already_compressed(image, layer, client, count), layers)
        blobs = {layer.diff_id: blob for layer, blob in zip(layers, found, strict=True) if blob}
        for layer in (layer for layer in layers if layer.diff_id not in blobs):
            if layer.tar:
                blobs[layer.diff_id] = upload(client, layer.tar(), layer.diff_id, count)
        blobs |= _from_engine(image, {layer.diff_id for layer in layers} - {*blobs}, client, count)
        config = Descriptor.of(_CONFIG_TYPES[image.media_type], image.raw_config)
        client.put_document(image.raw_config)

    def described(layer: Layer) -> Descriptor:
        blob = blobs[layer.diff_id]
        is_kept = layer.stored and layer.stored.blob.digest == blob.digest
        return blob if is_kept else replace(blob, media_type=_LAYER_TYPES[image.media_type])

    return Manifest.of(
        ManifestContent(
            schema_version=2,
            media_type=image.media_type,
            config=config,
            layers=tuple(map(described, image.layers)),
        )
    )


def upload(
    client: Client, content: Iterable[bytes], digest: str, count: copying.Count = lambda _: None
) -> Descriptor:
    """Stores the content with this digest as a gzip blob, unless the repository has that, and returns the blob."""
    hashed = hashlib.sha256()

    def parts() -> Iterator[bytes]:
        for part in blocks_of(reader(content), _PART):
            hashed.update(part)
            yield part

    with storage.scratch_directory() as folder:
        with (path := folder / "blob").open("wb") as file:
            file.writelines(_compressed(parts()))
        if f"sha256:{hashed.hexdigest()}" != digest:
            raise Unavailable(f"the layer {digest} changed as it was pushed", remedy="Run the command again.")
        return _upload_file(client, path, digest, count)


def _already_compressed(
    image: StackedImage, layer: Layer, client: Client, count: copying.Count
) -> Descriptor | None:
    """The layer's blob, if the repository has it, or could be given it from another."""
    if layer.stored:
        source, blob = layer.stored.client, layer.stored.blob
        if client.has_blob(blob.digest):
            return blob
        # A vendor may have withdrawn the base, or serve it only to the engine.
        if not (blob.urls or _is_there(layer.stored)) and image.is_at_hand():
            return None
        copying.copy_blob(source, client, blob, count)
        return blob
    if (seen := StoredBlob.last_seen(layer.diff_id)) is None:
        return None
    if client.has_blob(seen.blob.digest):
        return seen.blob
    if seen.client.repository.host == client.repository.host and _is_there(seen):
        copying.copy_blob(seen.client, client, seen.blob, count)
        return seen.blob
    return None


def _is_there(stored: StoredBlob) -> bool:
    with suppress(Unavailable):
        return stored.client.has_blob(stored.blob.digest)
    return False


def _from_engine(
    image: StackedImage, wanted: set[str], client: Client, count: copying.Count
) -> Mapping[str, Descriptor]:
    if not wanted:
        return {}
    blobs = {}
    for diff_id, path in image.exported(wanted, image.in_engine().size):
        with path.open("rb") as file:
            # The containerd store holds its layers compressed.
            is_compressed = is_gzip(file.read(2))
        if is_compressed:
            blobs[diff_id] = _upload_file(client, path, diff_id, count)
        else:
            blobs[diff_id] = upload(client, decompressed(blocks_of(path.open("rb"))), diff_id, count)
    return blobs


def _upload_file(client: Client, path: Path, digest: str, count: copying.Count) -> Descriptor:
    size = path.stat().st_size
    blob = Descriptor(
        media_type=_LAYER_TYPES[OCI_MANIFEST], digest=f"sha256:{sha256_of_file(path)}", size=size
    )
    if not client.has_blob(blob.digest):
        client.put_blob(blob.digest, lambda: copying.Sized(blocks_of(path.open("rb")), size, count))
    StoredBlob(str(client.repository), blob).remember(digest)
    return blob


def _compressed(parts: Iterable[bytes]) -> Iterator[bytearray]:
    """On every core, with only a few parts in memory at a time."""
    cores = os.cpu_count() or 1
    waiting: deque[Future[bytearray]] = deque()
    with ThreadPoolExecutor(cores) as pool:
        for part in parts:
            waiting.append(pool.submit(deflate.gzip_compress, part, _LEVEL))
            if len(waiting) > cores:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
