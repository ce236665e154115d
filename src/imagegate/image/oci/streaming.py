"""Single files of an image, read from its layers as they stream past, with no engine."""

import posixpath
import shutil
import tarfile
from collections.abc import Collection

from imagegate import console
from imagegate.host import blobs
from imagegate.host.blobs import Blob
from imagegate.image.oci.image import OciImage
from imagegate.image.oci.layer import BLOCK, Layer, reader


def read_files(image: OciImage, paths: Collection[str]) -> dict[str, Blob]:
    """Returns those of these regular files that it finds, by real path. Each must exist in the finished image.

    It reads from the top down, and stops with the layer that has the last of them.
    """
    found: dict[str, Blob] = {}
    with console.step(f"Reading {len(paths)} files from the layers of {image.summary.short_id}"):
        for layer in reversed(image.layers):
            if not (wanted := {*paths} - {*found}) or not (layer.tar or layer.stored):
                break
            files, links = _read(layer, wanted)
            # A hard link comes after its file, which has streamed past by then.
            targets = _read(layer, links.values())[0] if links else {}
            if not {*links.values()} <= {*targets}:
                break
            found |= files | {path: targets[target] for path, target in links.items()}
    return found


def _read(layer: Layer, wanted: Collection[str]) -> tuple[dict[str, Blob], dict[str, str]]:
    files, links = {}, {}
    chunks = layer.stored.chunks() if layer.stored else layer.tar() if layer.tar else iter(())
    with tarfile.open(fileobj=reader(chunks), mode="r|", bufsize=BLOCK) as archive:
        while member := archive.next():
            if (path := _absolute(member.name)) not in wanted:
                continue
            if member.islnk():
                links[path] = _absolute(member.linkname)
            elif member.isfile() and (content := archive.extractfile(member)):
                with blobs.draft() as draft:
                    with draft.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    files[path] = blobs.keep(draft)
        # The blob's digest is checked at its end.
        for _ in chunks:
            pass
    return files, links


def _absolute(name: str) -> str:
    return posixpath.normpath(f"/{name.lstrip('/')}")
