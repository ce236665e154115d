"""An image that imagegate wrote: its own layers and config, on top of another image."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from imagegate import console
from imagegate.engine.client import Image
from imagegate.engine.store.loading import LayerTar, history_step, load_on_top
from imagegate.errors import Unavailable
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.image.oci.held import history_of, media_type_on
from imagegate.image.oci.image import OciImage, read_config
from imagegate.image.oci.layer import Layer
from imagegate.reference import Reference

# A smaller layer is sent again, which is quicker than asking whether the engine has it.
_WORTH_ASKING = 1 << 20
# Of the parent's config. The rest is of its own build, such as the container that Docker's old builder used.
_KEPT = ("architecture", "os", "os.version", "os.features", "variant", "created")


class StackedImage(OciImage):
    """Its ID is its config's digest, which is the same on every machine and in every engine."""

    def __init__(
        self,
        parent: OciImage,
        added: Sequence[tuple[str, Layer]],
        settings: Mapping[str, Any],
        name: Callable[[Image], Reference],
    ) -> None:
        """`added` gives each new layer with its line of the history, and `settings` is the config's `config`."""
        self.parent, self.access = parent, parent.access
        self.layers = [*parent.layers, *(layer for _, layer in added)]
        config = {
            **{key: value for key, value in parent.config.items() if key in _KEPT and value},
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in self.layers]},
            "history": [*history_of(parent), *(history_step(f"imagegate: {text}") for text, _ in added)],
        }
        self.raw_config = json.dumps(config, sort_keys=True, separators=(",", ":")).encode()
        self._config, self.summary = read_config(self.raw_config, "a new image")
        self.reference = name(self.summary)
        self.name = str(self.reference)

    @property
    def config(self) -> Mapping[str, Any]:
        return self._config

    @property
    def media_type(self) -> str:
        return media_type_on(self.parent, self._config["config"])

    def is_at_hand(self) -> bool:
        return self.parent.is_at_hand()

    def _obtain(self) -> Image:
        engine, record = self.engine, self._record(self.summary.id)
        # With no lock: an engine that is given one image twice at once ends up with that image.
        if (image := self._recorded(record)) is None:
            image = self._load()
            storage.write_atomically(record, image.id.encode())
        # A name can be moved, so the image is remembered by its ID.
        if (named := engine.inspect(self.name)) is None or named.id != image.id:
            engine.tag(image, self.reference)
        return replace(image, id=self.summary.id, engine_id=image.id)

    def _load(self) -> Image:
        chains = list(self._chains())
        found = ((count, self._recorded(record)) for count, record in reversed(chains))
        count, holder = next(((count, image) for count, image in found if image), (0, None))
        if holder is None:
            count, holder = len(self.parent.layers), self.parent.in_engine()
        lacking = [LayerTar(each.diff_id, each.size, each.tar) for each in self.layers[count:] if each.tar]
        with console.step(f"Loading {self.summary.short_id} into the engine"):
            image = load_on_top(self.engine, holder, count, lacking, self.raw_config, self.reference)
        if image.layers != self.summary.layers:
            raise Unavailable(
                f"the engine did not load {self.name} with its layers",
                remedy="Check the engine's free disk space, and run the command again.",
            )
        for record in (record for length, record in chains if length > count):
            storage.write_atomically(record, image.id.encode())
        return image

    def _chains(self) -> Iterator[tuple[int, Path]]:
        """For each large layer of ours: how many layers end with it, and the record of an image that has those."""
        for count in range(len(self.parent.layers) + 1, len(self.layers) + 1):
            if self.layers[count - 1].size >= _WORTH_ASKING:
                yield count, self._record(self.summary.layers[:count])

    def _record(self, key: object) -> Path:
        return storage.cache_dir() / "builds" / fingerprint(self.engine.host, key)

    def _recorded(self, record: Path) -> Image | None:
        return self.engine.inspect(record.read_text()) if record.exists() else None
