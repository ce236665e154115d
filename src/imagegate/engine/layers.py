"""Which of an image's layers a file can lie in, told from sizes alone."""

from dataclasses import dataclass

from imagegate.engine.client import Engine, Image


@dataclass(frozen=True)
class LayerSizes:
    """An image's layers, and how much each step of its history added."""

    # Bottom first.
    layers: tuple[str, ...]
    # The bytes of files that each step of the history added, top first. Steps that added none are left out.
    added: tuple[int, ...]

    @classmethod
    def of(cls, engine: Engine, image: Image) -> "LayerSizes":
        """Returns the image's sizes. `added` is empty where the history does not add up to the image's size."""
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
