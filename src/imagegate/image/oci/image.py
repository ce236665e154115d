"""An image that is known by its config and layers, and is brought into an engine only when something must run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from imagegate.engine.client import Engine, Image
from imagegate.engine.store.export import SharedExport, exported_layers
from imagegate.host import storage
from imagegate.image.oci.layer import Layer, StoredBlob
from imagegate.registry.images import ImageConfig
from imagegate.registry.manifests import Corrupt, digest_of


class _RootFs(msgspec.Struct):
    diff_ids: tuple[str, ...] = ()


class _Config(msgspec.Struct):
    rootfs: _RootFs
    architecture: str = ""
    config: ImageConfig | None = None
    history: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class EngineAccess:
    """The engine that would hold an image, which is not connected or started until it is needed."""

    connect: Callable[[], Engine]
    # Returns None where `connect` would have to start one.
    find_running: Callable[[], Engine | None]

    @classmethod
    def to(cls, engine: Engine) -> "EngineAccess":
        """Returns the access to an engine that is connected already."""
        return cls(lambda: engine, lambda: engine)


class OciImage(ABC):
    """A base in a registry, an image of an engine, or layers of ours on top of either."""

    access: EngineAccess
    # What follows FROM, or names it in the engine.
    name: str
    # Its ID and settings. Only `in_engine` gives one that a container can be made from.
    summary: Image
    layers: Sequence[Layer]
    _export: SharedExport | None = None

    @property
    @abstractmethod
    def config(self) -> Mapping[str, Any]:
        """Returns its OCI image configuration."""

    @property
    @abstractmethod
    def media_type(self) -> str:
        """Returns the media type of the manifest of any image that is built on it."""

    @abstractmethod
    def is_at_hand(self) -> bool:
        """Returns whether `in_engine` would neither start an engine nor pull a base."""

    @abstractmethod
    def _obtain(self) -> Image: ...

    def in_engine(self) -> Image:
        """Returns the image in its engine, which is given it first if need be."""
        return self._obtained

    @cached_property
    def _obtained(self) -> Image:
        return self._obtain()

    def exported(self, layers: Collection[str], expected_size: int) -> Iterator[tuple[str, Path]]:
        """Yields each of these diff IDs with a temporary tar file of that layer, read from the engine."""
        read = shared.layers if (shared := self._export) else exported_layers
        return read(self.engine, self.in_engine(), layers, expected_size)

    @contextmanager
    def sharing_an_export(self) -> Iterator[None]:
        """In this block, an export also keeps the layers that a push will need, for each export is slow."""
        if self._export:
            yield
            return
        own = (layer.diff_id for layer in self.layers if not (layer.stored or layer.tar))
        with storage.scratch_directory() as folder:
            self._export = SharedExport(folder, [each for each in own if not StoredBlob.last_seen(each)])
            try:
                yield
            finally:
                self._export = None

    @property
    def engine(self) -> Engine:
        """Returns its engine, which may not have it yet."""
        return self.access.connect()

    @property
    def history(self) -> list[str]:
        """Returns the text that each step of its build left in it."""
        return [str(step.get("created_by") or "") for step in self.config.get("history") or ()]


def read_config(raw: bytes, where: str) -> tuple[Mapping[str, Any], Image]:
    """Returns an OCI image configuration, and the image that it describes, whose size is not known."""
    try:
        whole = msgspec.json.decode(raw, type=dict[str, Any])
        config = msgspec.convert(whole, _Config)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Corrupt(f"{where} has no image config: {error}") from error
    settings = config.config or ImageConfig()
    return whole, summary_of(digest_of(raw), config.architecture, config.rootfs.diff_ids, settings)


def summary_of(digest: str, architecture: str, layers: tuple[str, ...], settings: ImageConfig) -> Image:
    """Returns what an engine would say of the image whose config has this digest, but for its size."""
    return Image(
        id=digest,
        architecture=architecture,
        size=0,
        layers=layers,
        repo_digests=(),
        env=dict(entry.partition("=")[::2] for entry in settings.env or ()),
        labels=settings.labels or {},
        user=settings.user or "",
        workdir=settings.working_dir or "",
        entrypoint=settings.entrypoint or (),
        command=settings.cmd or (),
    )
