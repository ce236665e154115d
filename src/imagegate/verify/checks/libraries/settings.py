"""The keys of a `libraries` stage."""

import posixpath
from collections.abc import Sequence
from typing import Annotated, ClassVar

from msgspec import Meta
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from imagegate.config.schema import Settings, doc
from imagegate.config.stages import C_SYMBOLS, DRIVERS
from imagegate.verify.checks.native import LibraryStage, ModuleName, Text


class DriverLibrary(Settings, frozen=True, kw_only=True):
    """A library that is not in the image, because the container runtime mounts it."""

    name: Annotated[Text, doc("Its soname, or a shell pattern.")]
    symbols: Annotated[
        tuple[Text, ...], Meta(min_length=1), doc("Shell patterns for what it exports. Default: any C name.")
    ] = (C_SYMBOLS,)


class Checksums(Settings, frozen=True, kw_only=True):
    """A SHA256SUMS in the image."""

    path: Annotated[Text, doc("Absolute, or from the folder that its package is in.")]
    covers: Annotated[Text, doc("A shell pattern for the libraries beside it that it must list.")] = "*"


class LibrariesStage(LibraryStage, frozen=True, kw_only=True, tag="libraries"):
    """Native code would load, judged from its files. Python itself and `LD_PRELOAD` are always judged."""

    version: ClassVar[int] = 3

    accepts: Annotated[
        tuple[Text, ...],
        doc("Driver libraries, by name or path, that the variant means to load from the image."),
    ] = ()
    packages: Annotated[tuple[ModuleName, ...], doc("Packages of which every library is judged.")] = ()
    manifests: Annotated[tuple[Text | Checksums, ...], doc("Checksum lists that must hold.")] = ()
    driver: Annotated[tuple[Text | DriverLibrary, ...], doc("Libraries that appear only at run time.")] = ()
    loaded_first: Annotated[
        tuple[Text, ...], doc("Libraries that the server opens with `RTLD_GLOBAL` before these.")
    ] = ()
    versions: Annotated[
        dict[str, Text], doc("Distributions, each with its exact version or a range such as `>=2.1,<3`.")
    ] = {}
    stand_in_versions: Annotated[dict[str, Text], doc("Versions that differ on the stand-in.")] = {}

    def __post_init__(self) -> None:
        for name, wanted in [*self.versions.items(), *self.stand_in_versions.items()]:
            try:
                version_range(wanted)
            except InvalidSpecifier:
                problem = f"'{wanted}' is no version of {name}"
                raise ValueError(
                    f"{problem}\nWrite one such as 2.1.0, or a range such as '>=2.1,<3'."
                ) from None

    @property
    def checksums(self) -> tuple[Checksums, ...]:
        """Returns `manifests`, each in its long form."""
        return tuple(Checksums(path=each) if isinstance(each, str) else each for each in self.manifests)

    @property
    def driver_patterns(self) -> tuple[str, ...]:
        """Returns shell patterns for the libraries that must come from the host: NVIDIA's, and the declared."""
        return (*DRIVERS, *self.driver_symbols)

    @property
    def driver_symbols(self) -> dict[str, tuple[str, ...]]:
        """Returns the patterns of what each declared driver library exports, by its name."""
        libraries = (DriverLibrary(name=each) if isinstance(each, str) else each for each in self.driver)
        return {library.name: library.symbols for library in libraries}

    def judges_library(self, path: str, real_paths: Sequence[str]) -> bool:
        """Returns whether the stage names the library: by a path, as a module, or through its package."""
        folder, name = posixpath.split(path)
        module = posixpath.join(folder, name.partition(".")[0]).replace("/", ".")
        return (
            any(library.path in (path, *real_paths) for library in self.native_libraries)
            or any(declared.name == module for declared in self.native_modules)
            or any(module.startswith(f"{package}.") for package in self.packages)
        )


def version_range(wanted: str) -> SpecifierSet:
    """Returns the versions that `wanted` allows. A bare one is matched as text, since 2.1.0+cpu is another build."""
    return SpecifierSet(f"==={wanted}" if wanted[0].isalnum() and "*" not in wanted else wanted)
