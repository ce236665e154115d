"""One variant as it is pinned, with the overlays that this run switches on."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from imagegate.config.overlay import Copy, Overlay
from imagegate.config.pins import BasePin, Pins
from imagegate.config.reading.requirements import read_requirements
from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.config.stages import BaseStage
from imagegate.config.variant import RecipeBase, VariantConfig
from imagegate.errors import BadInput, Drift, suggest
from imagegate.hashing import fingerprint
from imagegate.host.wheels import Requirement
from imagegate.image.native.source_inputs import SourceInputs, read_source
from imagegate.overlay.source import OverlaySource, folder_overlay, load_definition, load_overlay

KIT = "kit"


@dataclass(frozen=True, eq=False)
class Variant:
    """A variant's image.yaml (`config`) with its pins. Its overlays and requirements are read on first use."""

    repository: Repository
    name: str
    config: VariantConfig
    pins: Pins
    # Overlays that are off by default, and on here.
    enabled: tuple[str, ...] = ()
    # Without the caches of `warm-up`.
    cold: bool = False
    # Set in those that `per_platform` gives, if image.yaml lists any.
    platform: str = ""

    @classmethod
    def find(cls, name: str, enabled: Collection[str] = ()) -> "Variant":
        """Returns the variant that `--variant` and `--enable` name, in the repository around the working folder."""
        repository = Repository.find()
        return cls.load(repository, repository.choose_variant(name), enabled)

    @classmethod
    def load(cls, repository: Repository, name: str, enabled: Collection[str] = ()) -> "Variant":
        """Returns the pinned variant. Raises Drift if its files say something else than its pins do."""
        config, pins = repository.variant(name), repository.pins(name)
        for overlay in enabled:
            if overlay not in config.overlays:
                raise BadInput(
                    f"{shown(repository.variant_path(name))} lists no overlay '{overlay}'",
                    remedy=suggest(overlay, config.overlays),
                )
        switched = sorted(pin.name for pin in pins.overlays if pin.name in enabled and not pin.enabled)
        variant = cls(repository, name, config, pins, tuple(switched))
        if differences := variant._differences():
            raise Drift(
                f"{shown(repository.pins_path(name))} is stale",
                details=differences,
                remedy=f"If the change is meant, run: invoke pin --variant={name}",
            )
        return variant

    def per_platform(self, only: str = "") -> tuple["Variant", ...]:
        """Returns the variant for each of its platforms, or for `only`, with that platform's pins and `runs_on`."""
        names = (self.platform,) if self.platform else self.config.platform_names
        if only and only not in names:
            raise BadInput(
                f"{self.described_in} does not list {only} under `platforms`", remedy=suggest(only, names)
            )
        return (self,) if self.platform or not names else tuple(map(self._on, (only,) if only else names))

    def _on(self, platform: str) -> "Variant":
        config = structs.replace(self.config, runs_on=self.config.runs_on_for(platform))
        return replace(self, config=config, pins=self.pins.on(platform), platform=platform)

    @property
    def architecture(self) -> str:
        """Returns the processor of `platform`, as OCI names it, or "" if that is not set."""
        return self.platform.partition("/")[2]

    @property
    def on_platform(self) -> str:
        """Returns the words that tell this platform from the variant's others, or "" if it has none."""
        return f" on {self.platform}" if self.platform and self.config.platform_names[1:] else ""

    @property
    def flags(self) -> str:
        """Returns the flags that name this variant and its enabled overlays on a command line."""
        return " ".join([f"--variant={self.name}", *(f"--enable={name}" for name in self.enabled)])

    @property
    def described_in(self) -> str:
        """Returns the path of its image.yaml, as messages show it."""
        return shown(self.repository.variant_path(self.name))

    @cached_property
    def overlay_definitions(self) -> dict[str, Overlay]:
        """Returns each overlay's settings by name, without reading its files, which a promoter may lack."""
        kit = {KIT: Overlay(edits=(Copy(id=KIT, copy="."),))} if self.config.kit else {}
        return kit | {name: load_definition(self.repository, name) for name in self.config.overlays}

    @cached_property
    def overlays(self) -> tuple[OverlaySource, ...]:
        """Returns the site's kit, then every overlay of the variant, on or off, with its files."""
        listed = tuple(load_overlay(self.repository, name) for name in self.config.overlays)
        if self.config.kit is None:
            return listed
        folder = self.repository.root / self.config.kit
        if not folder.is_dir() or not any(folder.iterdir()):
            raise BadInput(
                f"{self.described_in}: the kit {self.config.kit} is not a folder with files in it",
                remedy="Put the site's files there, laid out as Python imports them, or correct `kit:`.",
            )
        return (folder_overlay(KIT, folder), *listed)

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Returns the entries of the variant's `requirements` file, if it has one."""
        named = self.config.requirements
        return read_requirements(self.repository.file(named, self.described_in)) if named else []

    @cached_property
    def sources(self) -> list[SourceInputs]:
        """Returns the inputs of each of the variant's `source_wheels`."""
        listed = self.config.source_wheels.items()
        return [read_source(self.repository, name, settings, self.described_in) for name, settings in listed]

    @property
    def requirement_pins(self) -> dict[str, str]:
        """Returns what the pins keep of each requirement, which is nothing of where it is fetched from."""
        return {
            " ; ".join(filter(None, [str(wanted), wanted.marker])): fingerprint(sorted(wanted.hashes))
            for wanted in self.requirements
        } | {f"{source.name} from source": source.pin for source in self.sources}

    @property
    def overlays_on(self) -> tuple[str, ...]:
        """Returns the names of the overlays that are on, by default or through --enable, in order."""
        return tuple(
            name for name, o in self.overlay_definitions.items() if o.enabled or name in self.enabled
        )

    @property
    def stages(self) -> tuple[BaseStage, ...]:
        """Returns the stages that apply on this base, with these overlays."""
        # An overlay for a package that this base lacks has no edit in the pins, and nothing to check.
        pinned = [*self.pins.overlays, *(pin for each in self.pins.other_platforms for pin in each.overlays)]
        idle = {pin.name for pin in pinned} - {pin.name for pin in pinned if pin.edits}
        overlays, on_stand_in = {None, *self.overlays_on} - idle, self.pins.base.stand_in
        return tuple(
            stage
            for stage in self.config.stages
            if stage.with_overlay in overlays and (on_stand_in or not stage.stand_in_only)
        )

    def _differences(self) -> list[str]:
        pins, config = self.pins, self.config
        found = []
        if not pin_follows(pins.base, config):
            found.append(f"base: pinned to {pins.base}, and image.yaml names {base_text(config.base)}")
        if {*pins.platforms} != {*(config.platform_names if config.platform_names[1:] else ())}:
            was, now = (", ".join(names) or "one" for names in (pins.platforms, config.platform_names))
            found.append(f"platforms: pinned for {was}, now for {now}")
        if moved := sorted({name for name, _ in pins.requirements.items() ^ self.requirement_pins.items()}):
            found.append(f"requirements: added, dropped or changed: {', '.join(moved)}")
        pinned = [_overlay_text(pin.name, pin.enabled, pin.diagnostic) for pin in pins.overlays]
        listed = [
            _overlay_text(name, o.enabled, o.diagnostic) for name, o in self.overlay_definitions.items()
        ]
        if pinned != listed:
            found.append(f"overlays: pinned [{', '.join(pinned)}], now [{', '.join(listed)}]")
        if (kernels := [pin.name for pin in pins.kernels]) != list(config.kernels):
            found.append(f"kernels: pinned [{', '.join(kernels)}], now [{', '.join(config.kernels)}]")
        # One more stage only makes the gate stricter, so it may wait for the next `pin`.
        if dropped := [name for name in pins.stages if name not in config.stage_names]:
            found.append(f"stages: pinned, and no longer in image.yaml: {', '.join(dropped)}")
        return found


def base_text(base: str | RecipeBase) -> str:
    """Returns the base that an image.yaml names, as messages and pins write it."""
    return base if isinstance(base, str) else f"recipe {base.recipe}"


def pin_follows(pin: BasePin, config: VariantConfig) -> bool:
    """Returns whether the pin was made for the base that the variant names now."""
    declared = config.stand_in if pin.stand_in else config.base
    pinned = pin.instead_of or pin.reference or f"recipe {pin.recipe}"
    return declared is not None and base_text(declared) == pinned


def _overlay_text(name: str, enabled: bool, diagnostic: bool) -> str:
    return name + ("" if enabled else " (off)") + (" (diagnostic)" if diagnostic else "")
