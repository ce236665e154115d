"""Which of an image's layers a file can lie in, told from sizes alone."""

import re
import sys
from dataclasses import dataclass

from imagegate.engine.client import Engine, Image
from imagegate.engine.store import content

# By the end of a layer's media type: the most bytes that one of its own can stand for. zstd has no useful limit.
_MOST_GROWTH = {"tar": 1, "gzip": 1032}


@dataclass(frozen=True)
class LayerSizes:
    """An image's layers, and how much each step of its history added."""

    # Bottom first.
    layers: tuple[str, ...]
    # At most so many bytes of files did each step of the history add, top first. Steps that added none are left out.
    added: tuple[int, ...]

    @classmethod
    def of(cls, engine: Engine, image: Image) -> "LayerSizes":
        """Returns the image's sizes. `added` is empty where the history does not add up to the image's size."""
        # That store's history counts blocks on disk, and a sparse or compressed file is larger than those.
        if manifest := content.manifest_of(engine, image):
            return cls(image.layers, tuple(map(_most_bytes, reversed(manifest.layers))))
        with engine.doing(f"read the history of {image.short_id}"):
            added = tuple(step["Size"] for step in engine.api.history(image.handle) if step["Size"] > 0)
        # A history may leave layers out, and some stores count compressed bytes. Neither adds up.
        return cls(image.layers, added if sum(added) == image.size else ())

    def holding(self, size: int) -> tuple[str, ...]:
        """Returns the lower layers that decide the bytes of any file of this size.

        A layer holds whole files, so one that is smaller than the file cannot have changed it.
        """
        smaller = next((count for count, added in enumerate(self.added) if added >= size), 0)
        return self.layers[: len(self.layers) - smaller]


def _most_bytes(layer: content.Descriptor) -> int:
    growth = _MOST_GROWTH.get(re.split("[.+]", layer.media_type)[-1])
    return layer.size * growth if growth else sys.maxsize
