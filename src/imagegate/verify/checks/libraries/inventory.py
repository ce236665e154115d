"""Where an image's Python finds what a `libraries` stage names, and what is wrong with that alone."""

from collections.abc import Iterator, Mapping

import msgspec

from imagegate.engine.client import Image
from imagegate.image.inspect.baseline import Driver
from imagegate.verify.checks.libraries.settings import LibrariesStage, version_range
from imagegate.verify.executors.protocol import Probe

TORCH_MODULE = "torch._C"


class ModuleFiles(msgspec.Struct, frozen=True):
    """The files that compete for one module's name."""

    # What the import would take.
    winner: str | None
    is_extension: bool
    # Extension modules of its name that this Python would take if the winner were gone.
    losers: tuple[str, ...]
    other_pythons: tuple[str, ...]

    @property
    def problem(self) -> str | None:
        """Returns why the import would not take the one extension module, or None if it would."""
        if self.winner is None:
            stray = [f"{file} is a link that leads to no file" for file in self.losers]
            stray += [f"{file} is for another Python" for file in self.other_pythons]
            return "; ".join(["is missing", *stray])
        if self.losers:
            return f"is imported from {self.winner}, which wins over {self.losers[0]}. Remove the older one"
        return None if self.is_extension else f"is no extension module: {self.winner} wins the import"


class Inventory(msgspec.Struct, frozen=True):
    """The answer of this check's probe."""

    python: str
    working_directory: str
    modules: dict[str, ModuleFiles]
    # Each path of the stage, made absolute.
    paths: dict[str, str]
    # None for a package that is not there.
    packages: dict[str, tuple[str, ...] | None]
    # The names beside each manifest that may be libraries.
    beside: dict[str, tuple[str, ...]]
    versions: dict[str, tuple[str, ...]]
    # The loader's variables, after what the entry point's command line sets.
    loader_env: dict[str, str]
    drivers: dict[str, Driver]

    def wrong_versions(self, wanted: Mapping[str, str]) -> Iterator[str]:
        """Yields a line for each distribution that is absent, or has another version than is wanted."""
        for name, declared in wanted.items():
            allowed, found = version_range(declared), self.versions[name]
            if not found:
                yield f"{name} {declared} is declared, and the image has no {name}"
            elif len(list(allowed.filter(found, prereleases=True))) != len(found):
                yield f"{name} {declared} is declared, and the image has {' and '.join(found)}"


def inventory_probe(stage: LibrariesStage, image: Image, env: Mapping[str, str]) -> Probe:
    """Returns the probe whose answer is an `Inventory`. `env` is what the stage's container starts with."""
    manifests = [manifest.path for manifest in stage.checksums]
    request = {
        "modules": [TORCH_MODULE, *(module.name for module in stage.native_modules)],
        "paths": [*(library.path for library in stage.native_libraries), *stage.loaded_first, *manifests],
        "packages": stage.packages,
        "manifests": manifests,
        "distributions": [*stage.versions, *stage.stand_in_versions],
        "drivers": stage.driver_patterns,
        "entry_point": [*image.entrypoint, *image.command],
        "preload": env.get("LD_PRELOAD", ""),
    }
    # A damaged preload would kill the probe, and is better named than met.
    return Probe(f"{__package__}.probe", request, env={"LD_PRELOAD": ""})
