"""Single layers of an image. Without the containerd store that takes an export, which costs as much as the base."""

import json
import posixpath
import shutil
import tarfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.store import content
from imagegate.errors import Unavailable
from imagegate.hashing import sha256
from imagegate.host import storage

_BLOCK = 1 << 20
# For the headers of a layer's files, which the engine's sizes leave out.
_SLACK = 16 << 20


def exported_layers(
    engine: Engine, image: Image, wanted: Collection[str], expected_size: int
) -> Iterator[tuple[str, Path]]:
    """Yields each wanted diff ID with a temporary tar file of that layer, which may be compressed."""
    if manifest := content.manifest_of(engine, image):
        pairs = zip(image.layers, manifest.layers, strict=True)
        return _from_content_store(engine, {layer: blob for layer, blob in pairs if layer in wanted})
    return _from_export(engine, image, wanted, expected_size)


class SharedExport:
    """One export for all who read an image's layers: the first also takes those that are wanted `later`."""

    def __init__(self, folder: Path, later: Collection[str]) -> None:
        self._folder, self._later = folder, set(later)
        self._files: dict[str, Path] = {}

    def layers(
        self, engine: Engine, image: Image, wanted: Collection[str], expected_size: int
    ) -> Iterator[tuple[str, Path]]:
        """As `exported_layers`, but the files last as long as the folder."""
        if set(wanted) - self._files.keys():
            missing = {*wanted, *self._later} - self._files.keys()
            size = image.size if missing - set(wanted) else expected_size
            for layer, path in exported_layers(engine, image, missing, size):
                self._files[layer] = self._folder / sha256(layer.encode())
                storage.link_or_copy(path, self._files[layer])
        return ((layer, self._files[layer]) for layer in wanted)


def _from_content_store(
    engine: Engine, wanted: Mapping[str, content.Descriptor]
) -> Iterator[tuple[str, Path]]:
    with storage.scratch_directory() as folder:
        paths = {blob.digest: folder / sha256(blob.digest.encode()) for blob in wanted.values()}
        with console.step("Reading an image's layers"):
            for digest, stream in content.blobs(engine, list(wanted.values())):
                with paths[digest].open("wb") as file:
                    shutil.copyfileobj(stream, file, _BLOCK)
        yield from ((layer, paths[blob.digest]) for layer, blob in wanted.items())


def _from_export(
    engine: Engine, image: Image, wanted: Collection[str], expected_size: int
) -> Iterator[tuple[str, Path]]:
    """An export says only at its end which member is which layer. Members far above `expected_size` are taken for the
    base's and not kept; if that was wrong, the image is exported again.
    """
    with storage.scratch_directory() as folder:

        def path_of(name: str) -> Path:
            return folder / sha256(name.encode())

        names = _export(engine, image, path_of, lambda member: member.size <= 2 * expected_size + _SLACK)
        members = {layer: name for layer, name in zip(image.layers, names, strict=True) if layer in wanted}
        if missing := {name for name in members.values() if not path_of(name).exists()}:
            _export(engine, image, path_of, lambda member: member.name in missing)
        if missing := {name for name in missing if not path_of(name).exists()}:
            raise content.MissingBlobs.of(engine, sorted(missing))
        yield from ((layer, path_of(name)) for layer, name in members.items())


def _export(
    engine: Engine, image: Image, path_of: Callable[[str], Path], keep: Callable[[tarfile.TarInfo], bool]
) -> list[str]:
    """Returns the names of the members that are the image's layers, bottom first."""
    names: list[str] = []
    listed: list[str] = []
    links = {}
    with (
        engine.doing("export an image"),
        console.step("Reading an image's layers") as step,
        # An archive that is cut short leaves `names` empty.
        suppress(tarfile.ReadError),
        engine.tar_stream(f"images/{image.handle}/get") as archive,
    ):
        for member in archive:
            step.progress(member.offset)
            # A layer that occurs twice is stored once.
            if member.issym():
                target = posixpath.join(posixpath.dirname(member.name), member.linkname)
                links[member.name] = posixpath.normpath(target)
            elif member.isfile() and (stream := archive.extractfile(member)):
                if member.name == "manifest.json":
                    listed = json.load(stream)[0]["Layers"]
                elif keep(member):
                    with path_of(member.name).open("wb") as file:
                        shutil.copyfileobj(stream, file, _BLOCK)
        names = listed
    if len(names) != len(image.layers):
        raise Unavailable(
            f"the engine's export of the image {image.short_id} is not whole",
            remedy="Check the engine's free disk space, and run the command again.",
        )
    return [links.get(name, name) for name in names]
