"""Comparing two images file by file. The engine can only export an image whole, so this is for diagnosis."""

import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from imagegate.engine.client import Engine, Image
from imagegate.engine.store.export import exported_layers
from imagegate.hashing import sha256_of_stream

Listing = dict[str, dict[str, object]]


def first_difference(engine: Engine, first: Image, second: Image) -> str | None:
    """Returns a sentence on the first file that differs, or None if the layers agree. Content ranks before times."""
    if first.layers == second.layers:
        return None
    if len(first.layers) != len(second.layers):
        return f"one has {len(first.layers)} layers, and the other {len(second.layers)}"
    pairs = list(zip(_listings(engine, first, second), _listings(engine, second, first), strict=True))
    for aspects in (("content", "mode", "owner"), ("time",)):
        for number, (one, other) in enumerate(pairs, 1):
            for name in sorted(one.keys() | other.keys()):
                if name not in one or name not in other:
                    return f"/{name} (layer {number}) is in one build only"
                if differing := [aspect for aspect in aspects if one[name][aspect] != other[name][aspect]]:
                    return f"/{name} (layer {number}) differs in its {' and '.join(differing)}"
    return "the layers hold the same files in another order"


def _listings(engine: Engine, image: Image, other: Image) -> list[Listing]:
    """One for each layer, which is empty where the other image has the same layer."""
    differing = [own if own != its else "" for own, its in zip(image.layers, other.layers, strict=True)]
    found = {layer: dict(_files(path)) for layer, path in exported_layers(engine, image, differing, 0)}
    return [found.get(layer, {}) for layer in differing]


def _files(path: Path) -> Iterator[tuple[str, dict[str, object]]]:
    with suppress(tarfile.ReadError), tarfile.open(path, mode="r|*") as layer:
        for member in layer:
            file = layer.extractfile(member) if member.isfile() else None
            content, owner = sha256_of_stream(file) if file else member.linkname, (member.uid, member.gid)
            aspects = {"content": content, "mode": member.mode, "owner": owner, "time": member.mtime}
            yield member.name.removeprefix("./"), aspects
