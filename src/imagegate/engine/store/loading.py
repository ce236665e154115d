"""Giving an engine an image whose layers are tar files."""

import json
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from imagegate.engine.client import Engine, Image
from imagegate.engine.store import content
from imagegate.hashing import sha256
from imagegate.reference import Reference

_BLOCK = 1 << 20
_OCI = "application/vnd.oci.image"
_EPOCH = "1970-01-01T00:00:00Z"


@dataclass(frozen=True)
class LayerTar:
    """An uncompressed layer."""

    diff_id: str
    size: int
    chunks: Callable[[], Iterable[bytes]]


def history_step(text: str) -> dict[str, str]:
    """Returns an entry of a config's `history`. Its time is fixed, and Podman crashes on one that has none."""
    return {"created": _EPOCH, "created_by": text}


def load_on_top(
    engine: Engine, holder: Image, count: int, layers: Sequence[LayerTar], config: bytes, name: Reference
) -> Image:
    """Returns a new image with this config: the first `count` layers of `holder`, which are not sent, then these."""
    if manifest := content.manifest_of(engine, holder):
        # Under any other digest they would run, and be missing from a `save` or a `push`.
        lower = msgspec.to_builtins(manifest.layers[:count])
    else:
        lower = [_descriptor("layer.v1.tar", diff_id, 0) for diff_id in holder.layers[:count]]
    return _load(engine, name, config, lower, layers)


def load_layers(
    engine: Engine,
    name: Reference,
    layers: Mapping[Path, str],
    settings: Mapping[str, object],
    architecture: str,
    made_by: str,
) -> Image:
    """Returns a new image from `layers`, which maps each tar file to its digest, lowest first.

    Each file is removed once it is sent, so the disk holds the image only once.
    """
    config = {
        "created": _EPOCH,
        "os": "linux",
        "architecture": architecture,
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": list(layers.values())},
        "history": [history_step(made_by)] * len(layers),
    }
    tars = [
        LayerTar(digest, path.stat().st_size, partial(_consumed, path)) for path, digest in layers.items()
    ]
    return _load(engine, name, json.dumps(config).encode(), [], tars)


def load_blobs(engine: Engine, blobs: Mapping[content.Descriptor, Callable[[], Iterable[bytes]]]) -> None:
    """Gives the containerd store these blobs, which it keeps if one of its images lists them."""
    members = (
        piece
        for blob, chunks in blobs.items()
        for piece in _member(_path({"digest": blob.digest}), blob.size, chunks())
    )
    with content.holder(engine, list(blobs), members):
        pass


def _consumed(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            yield block
    path.unlink()


def _load(
    engine: Engine, name: Reference, config: bytes, lower: Sequence[Any], layers: Sequence[LayerTar]
) -> Image:
    """The archive is an OCI layout and a `docker save` at once, since each store reads one of the two."""
    listed = [*lower, *(_descriptor("layer.v1.tar", layer.diff_id, layer.size) for layer in layers)]
    described = _descriptor("config.v1+json", f"sha256:{sha256(config)}", len(config))
    manifest = _encoded(
        schemaVersion=2, mediaType=f"{_OCI}.manifest.v1+json", config=described, layers=listed
    )
    top = _descriptor("manifest.v1+json", f"sha256:{sha256(manifest)}", len(manifest))
    names = {"io.containerd.image.name": str(name), "org.opencontainers.image.ref.name": str(name)}
    saved = {"Config": _path(described), "RepoTags": [str(name)], "Layers": list(map(_path, listed))}
    documents = {
        "oci-layout": _encoded(imageLayoutVersion="1.0.0"),
        "index.json": _encoded(schemaVersion=2, manifests=[{**top, "annotations": names}]),
        "manifest.json": json.dumps([saved]).encode(),
        _path(top): manifest,
        _path(described): config,
    }

    def archive() -> Iterator[bytes]:
        for path, data in documents.items():
            yield b"".join(_member(path, len(data), [data]))
        for layer in {layer.diff_id: layer for layer in layers}.values():
            yield from _member(_path({"digest": layer.diff_id}), layer.size, layer.chunks())
        yield bytes(2 * tarfile.BLOCKSIZE)

    engine.load(archive(), str(name))
    return engine.expect(str(name), "load")


def _descriptor(kind: str, digest: str, size: int) -> dict[str, Any]:
    return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": size}


def _encoded(**fields: object) -> bytes:
    return json.dumps(fields).encode()


def _path(descriptor: Mapping[str, Any]) -> str:
    return f"blobs/{descriptor['digest'].replace(':', '/')}"


def _member(path: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """tarfile only writes to a file, and an HTTP request reads from an iterator, which an empty piece would end."""
    header = tarfile.TarInfo(path)
    header.size = size
    yield header.tobuf()
    yield from filter(None, chunks)
    yield from filter(None, [bytes(-size % tarfile.BLOCKSIZE)])
