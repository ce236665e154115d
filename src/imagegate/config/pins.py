"""`pins/<variant>.yaml`: everything that a build must find again."""

from collections.abc import Collection, Mapping

from msgspec import structs

from imagegate.config.kernel_pins import KernelPin
from imagegate.config.overlay_pins import (
    FilePin,
    OverlayPin,
    base_hashes,
    final_hashes,
    final_modes,
    final_permissions,
)
from imagegate.config.reading import yaml_file
from imagegate.config.schema import Format, Settings, Sha256
from imagegate.hashing import fingerprint


class BasePin(Settings, frozen=True, kw_only=True):
    """`reference` with `digest` (a registry's image) or with `id` (a local one), or `recipe` with `hash`."""

    reference: str | None = None
    digest: str | None = None
    id: str | None = None
    recipe: str | None = None
    hash: str | None = None
    stand_in: bool = False
    # What image.yaml named, where `pin --base` put another in its place.
    instead_of: str | None = None

    def __post_init__(self) -> None:
        if not (self.reference and (self.digest or self.id)) and not (self.recipe and self.hash):
            raise ValueError("the base is not pinned\nRestore the file from git, or delete it and run `pin`.")

    def __str__(self) -> str:
        if self.recipe:
            return f"recipe {self.recipe}"
        name = str(self.reference).partition("@")[0]
        return f"{name}@{self.digest}" if self.digest else f"{self.reference} (local)"


class PlatformPins(Settings, frozen=True, kw_only=True):
    """Those of the fields of `Pins` that differ between platforms."""

    platform: str
    template: tuple[FilePin, ...] | None = None
    overlays: tuple[OverlayPin, ...] = ()
    locations: dict[str, tuple[str, ...]] = {}
    kernels: tuple[KernelPin, ...] = ()


class Pins(Settings, frozen=True, kw_only=True):
    """One variant's pin file."""

    format: Format
    variant: str
    base: BasePin
    # Set only if there are several: the one that the fields below are of.
    platform: str = ""
    # Each `name==version` of the variant's `requirements`, to a hash of the hashes that are listed for it.
    # Each of its `source_wheels` stands here too, with a hash of its inputs.
    requirements: dict[str, Sha256] = {}
    # The Python files of the base's packages that a plain Dockerfile's own steps change. None: they are not watched.
    template: tuple[FilePin, ...] | None = None
    overlays: tuple[OverlayPin, ...] = ()
    # Each touched file's real path in the image, then that of any twin.
    locations: dict[str, tuple[str, ...]] = {}
    kernels: tuple[KernelPin, ...] = ()
    stages: tuple[str, ...] = ()
    other_platforms: tuple[PlatformPins, ...] = ()

    @classmethod
    def joined(cls, each: Mapping[str, "Pins"]) -> "Pins":
        """Returns one pin file's content for the pins of these platforms."""
        first, *others = (structs.replace(pins, platform=name) for name, pins in each.items())
        if not others:
            return structs.replace(first, platform="")
        return structs.replace(first, other_platforms=tuple(pins._own() for pins in others))

    @property
    def platforms(self) -> tuple[str, ...]:
        """Returns the platforms that are pinned, if there are several."""
        return (self.platform, *(each.platform for each in self.other_platforms)) if self.platform else ()

    def on(self, platform: str) -> "Pins":
        """Returns the same pins with this platform's in front, or as they are if they name no such platform."""
        for chosen in (each for each in self.other_platforms if each.platform == platform):
            others = tuple(self._own() if each is chosen else each for each in self.other_platforms)
            return structs.replace(self, **structs.asdict(chosen), other_platforms=others)
        return self

    def alone(self) -> "Pins":
        """Returns the pins in front, as those of a variant with one platform."""
        return structs.replace(self, platform="", other_platforms=())

    def _own(self) -> PlatformPins:
        return PlatformPins(**{name: getattr(self, name) for name in PlatformPins.__struct_fields__})

    def to_yaml(self) -> str:
        """Returns the text of the pin file."""
        return f"# Written by `invoke pin --variant={self.variant}`. Do not edit.\n{yaml_file.dump(self)}"

    def build_hash(self, enabled: Collection[str] = ()) -> str:
        """Returns a hash of what these pins put into an image. Stages, and overlays that are off, do not count.

        It covers every platform, so all the images of one index have the same.
        """
        if self.other_platforms:
            return fingerprint({name: self.on(name).alone().build_hash(enabled) for name in self.platforms})
        before = base_hashes(self.overlays)
        changed = {
            path: after
            for path, after in final_hashes(self.overlays, enabled).items()
            if after != before[path]
        }
        modes = final_modes(self.overlays, enabled)
        # Each is left out where it is empty, so that pins which lack it keep their hash.
        newer = [self.requirements, modes, final_permissions(self.overlays, enabled), self.template]
        return fingerprint(self.base, changed, self.kernels, *filter(None, newer))

    def diagnostic_overlays(self, enabled: Collection[str] = ()) -> tuple[str, ...]:
        """Returns the diagnostic overlays that are on, with `enabled` switched on beside the defaults."""
        return tuple(o.name for o in self.overlays if o.diagnostic and (o.enabled or o.name in enabled))
