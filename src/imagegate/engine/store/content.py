"""Single blobs of the containerd image store: an image's manifest, its config, or one of its layers.

The API only exports whole images. But an image may be loaded without the blobs that the store has, so one that lists
just the wanted blobs is loaded, exported and removed. That takes the same time for any size of base.
"""

import io
import itertools
import json
import secrets
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import msgspec

from imagegate.engine.client import Engine, Image
from imagegate.errors import Unavailable
from imagegate.hashing import sha256
from imagegate.host import blobs as cache

# The family of names that no image keeps for long.
UNFINISHED = "localhost/imagegate/unfinished"
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CONFIG = "application/vnd.oci.image.config.v1+json"
_TAR = "application/vnd.oci.image.layer.v1.tar"


class Descriptor(msgspec.Struct, frozen=True, rename="camel"):
    """One blob."""

    media_type: str
    digest: str
    size: int


class Manifest(msgspec.Struct, frozen=True):
    """The blobs of an image, for the one platform that `inspect` describes."""

    config: Descriptor
    # Bottom first.
    layers: tuple[Descriptor, ...] = ()


class MissingBlobs(Unavailable):
    """An image runs from its unpacked files, so the store may lack its packed layers."""

    @classmethod
    def of(cls, engine: Engine, digests: Sequence[str]) -> "MissingBlobs":
        """Returns the error for these blobs."""
        return cls(
            f"the engine at {engine.host} lacks parts of an image, and cannot export it",
            details=digests[:5],
            remedy="Remove the image and its base from the engine, and run the command again.",
        )


def has_content_store(engine: Engine) -> bool:
    """Returns whether the engine keeps its images in containerd, as Docker does from version 29."""
    # That store came with API 1.42, and `info` is slow.
    return tuple(map(int, engine.api.api_version.split("."))) >= (1, 42) and (
        ["driver-type", "io.containerd.snapshotter.v1"] in (engine.info.get("DriverStatus") or ())
    )


def manifest_of(engine: Engine, image: Image) -> Manifest | None:
    """Returns the image's manifest, or None if the engine keeps none or does not name it, as before Docker 28."""
    found = _find_manifest(engine, image)
    return msgspec.json.decode(found, type=Manifest) if found else None


def manifest_and_config(engine: Engine, image: Image) -> tuple[bytes, bytes] | None:
    """Returns the exact bytes of both, or None where `manifest_of` does."""
    found = _find_manifest(engine, image)
    return (found, _document(engine, msgspec.json.decode(found, type=Manifest).config)) if found else None


def all_manifests(engine: Engine) -> dict[str, list[Manifest]]:
    """Returns, by image ID, the manifest of each platform that the engine has. It is empty for another store."""
    if not has_content_store(engine):
        return {}
    with engine.doing("list its images"):
        answer = engine.api.get(engine.url("images/json"), params={"manifests": "1"})
        answer.raise_for_status()
    listed = [
        (image["Id"], msgspec.convert(each["Descriptor"], Descriptor))
        for image in answer.json()
        for each in image.get("Manifests") or ()
        if each["Kind"] == "image" and each["Available"]
    ]
    read, found = {}, defaultdict(list)
    # Another command may remove an image meanwhile.
    with suppress(MissingBlobs):
        for digest, stream in blobs(engine, [manifest for _, manifest in listed]):
            read[digest] = msgspec.json.decode(stream.read(), type=Manifest)
    for image, manifest in listed:
        if manifest.digest in read:
            found[image].append(read[manifest.digest])
    return dict(found)


def blobs(engine: Engine, wanted: Sequence[Descriptor]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields each digest with its content, in any order. Each must be read before the next is asked for."""
    left = {_member(blob.digest): blob.digest for blob in wanted}
    if not left:
        return
    with (
        holder(engine, wanted) as name,
        engine.doing("read a part of an image"),
        engine.tar_stream(f"images/{name}/get") as archive,
    ):
        for member in archive:
            if member.name in left and (content := archive.extractfile(member)):
                yield left.pop(member.name), content
    if left:
        raise MissingBlobs.of(engine, list(left.values()))


def has_blob(engine: Engine, blob: Descriptor) -> bool:
    """Returns whether the store has this blob, and reads none of it."""
    with holder(engine, [blob]) as name, engine.doing("look for a part of an image"):
        answer = engine.api.get(engine.url(f"images/{name}/json"), params={"manifests": "1"})
        answer.raise_for_status()
    return any(each["Available"] for each in answer.json().get("Manifests") or ())


def _find_manifest(engine: Engine, image: Image) -> bytes | None:
    if not has_content_store(engine):
        return None
    with engine.doing(f"inspect {image.short_id}"):
        answer = engine.api.get(engine.url(f"images/{image.handle}/json"), params={"manifests": "1"})
        answer.raise_for_status()
    # An index has several, and `inspect` does not say which of them it describes.
    held = [each for each in answer.json().get("Manifests") or () if each["Kind"] == "image"]
    fitting = [each for each in held if each["ImageData"]["Platform"]["architecture"] == image.architecture]
    for each in sorted(fitting, key=lambda each: not each["Available"]):
        raw = _document(engine, msgspec.convert(each["Descriptor"], Descriptor))
        if len(fitting) == 1 or _layers_of(engine, raw) == image.layers:
            return raw
    return None


def _layers_of(engine: Engine, manifest: bytes) -> tuple[str, ...]:
    config = json.loads(_document(engine, msgspec.json.decode(manifest, type=Manifest).config))
    return tuple(config["rootfs"].get("diff_ids") or ())


def _document(engine: Engine, wanted: Descriptor) -> bytes:
    kept = cache.cached(wanted.digest.removeprefix("sha256:"))
    if kept is None:
        (kept,) = (cache.of_stream(io.BytesIO(content.read())) for _, content in blobs(engine, [wanted]))
    return cache.read_all(kept)


@contextmanager
def holder(engine: Engine, held: Sequence[Descriptor], members: Iterable[bytes] = ()) -> Iterator[str]:
    """Yields the name of an image that has these blobs for its layers. It is for no platform, so it is not unpacked.

    `members` are pieces of a tar that bring blobs which the store lacks.
    """
    name = f"{UNFINISHED}:{secrets.token_hex(6)}"
    config = _encoded(architecture="none", os="none", comment=name, rootfs={"type": "layers", "diff_ids": []})
    layers = [Descriptor(_TAR, blob.digest, blob.size) for blob in held]
    manifest = _encoded(
        schemaVersion=2, mediaType=_MANIFEST, config=_describe(_CONFIG, config), layers=layers
    )
    entry = {**_describe(_MANIFEST, manifest), "annotations": {"io.containerd.image.name": name}}
    files = {
        "oci-layout": _encoded(imageLayoutVersion="1.0.0"),
        "index.json": _encoded(schemaVersion=2, manifests=[entry]),
        **{_member(f"sha256:{sha256(data)}"): data for data in (config, manifest)},
    }
    try:
        engine.load(itertools.chain(members, [_archive(files)]), "a list of an image's parts")
        yield name
    finally:
        # If this fails, `clean` removes it.
        with suppress(Unavailable):
            engine.remove(name)


def _encoded(**fields: object) -> bytes:
    return msgspec.json.encode(fields)


def _describe(media_type: str, data: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": f"sha256:{sha256(data)}", "size": len(data)}


def _member(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _archive(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()
