"""Stages that judge an image's native libraries."""

from typing import Annotated, ClassVar

from msgspec import Meta
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from imagegate.config.schema import Settings, VariableName, doc, shaped
from imagegate.config.stages import BaseStage

# A driver's interface is C, and such names do not start as mangled ones do.
C_SYMBOLS = "[!_]*"
# These must match the host's kernel module. The last is what auditwheel calls a copy that it bundles.
DRIVERS = ("libcuda.so*", "libnvidia-ml.so*", "libcuda-*.so*")

ModuleName = Annotated[str, shaped(r"^\w+(\.\w+)*$", "a module's dotted name, such as package.module")]
_Text = Annotated[str, Meta(min_length=1)]
_Operators = Annotated[
    tuple[Annotated[str, shaped(r"^\w+::\w+$", "an operator as NAMESPACE::NAME")], ...],
    doc("torch operators that loading it must register, as `NAMESPACE::NAME`."),
]
_TorchFirst = Annotated[bool, doc("The server imports torch, if the image has it, before any of these.")]


class NativeModule(Settings, frozen=True, kw_only=True):
    """An extension module. One list of these serves the checks `libraries`, `modules` and `flags`."""

    name: Annotated[ModuleName, doc("Its dotted name.")]
    flag: Annotated[VariableName | None, doc("The variable that switches its use on and off.")] = None
    default: Annotated[bool, doc("Whether the flag is on when the variable is not set.")] = True
    functions: Annotated[tuple[str, ...], doc("Functions that it must have.")] = ()
    operators: _Operators = ()
    smoke: Annotated[
        str | None,
        doc("An expression that must neither raise nor be false, over its functions, `torch` and `device`."),
    ] = None

    def __str__(self) -> str:
        return f"{self.name} (flag {self.flag})" if self.flag else self.name


class NativeLibrary(Settings, frozen=True, kw_only=True):
    """A shared library that is no Python module."""

    path: Annotated[_Text, doc("Absolute, or from the folder that its package is in: `vllm/_ops.so`.")]
    optional: Annotated[bool, doc("Report its problems, and do not fail on them.")] = False
    operators: _Operators = ()


class DriverLibrary(Settings, frozen=True, kw_only=True):
    """A library that is not in the image, because the container runtime mounts it."""

    name: Annotated[_Text, doc("Its soname, or a shell pattern.")]
    symbols: Annotated[
        tuple[_Text, ...], Meta(min_length=1), doc("Shell patterns for what it exports. Default: any C name.")
    ] = (C_SYMBOLS,)


class Checksums(Settings, frozen=True, kw_only=True):
    """A SHA256SUMS in the image."""

    path: Annotated[_Text, doc("Absolute, or from the folder that its package is in.")]
    covers: Annotated[_Text, doc("A shell pattern for the libraries beside it that it must list.")] = "*"


class _ModuleStage(BaseStage, frozen=True, kw_only=True):
    modules: Annotated[tuple[ModuleName | NativeModule, ...], doc("Extension modules.")] = ()
    torch_first: _TorchFirst = True

    @property
    def native_modules(self) -> tuple[NativeModule, ...]:
        return tuple(NativeModule(name=each) if isinstance(each, str) else each for each in self.modules)


class _LibraryStage(_ModuleStage, frozen=True, kw_only=True):
    libraries: Annotated[tuple[_Text | NativeLibrary, ...], doc("Other shared libraries.")] = ()

    @property
    def native_libraries(self) -> tuple[NativeLibrary, ...]:
        return tuple(NativeLibrary(path=each) if isinstance(each, str) else each for each in self.libraries)


class LibrariesStage(_LibraryStage, frozen=True, kw_only=True, tag="libraries"):
    """Native code would load, judged from its files. Python itself and `LD_PRELOAD` are always judged."""

    version: ClassVar[int] = 2

    accepts: Annotated[
        tuple[_Text, ...],
        doc("Driver libraries, by name or path, that the variant means to load from the image."),
    ] = ()
    packages: Annotated[tuple[ModuleName, ...], doc("Packages of which every library is judged.")] = ()
    manifests: Annotated[tuple[_Text | Checksums, ...], doc("Checksum lists that must hold.")] = ()
    driver: Annotated[tuple[_Text | DriverLibrary, ...], doc("Libraries that appear only at run time.")] = ()
    loaded_first: Annotated[
        tuple[_Text, ...], doc("Libraries that the server opens with `RTLD_GLOBAL` before these.")
    ] = ()
    versions: Annotated[
        dict[str, _Text], doc("Distributions, each with its exact version or a range such as `>=2.1,<3`.")
    ] = {}
    stand_in_versions: Annotated[dict[str, _Text], doc("Versions that differ on the stand-in.")] = {}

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
        return tuple(Checksums(path=each) if isinstance(each, str) else each for each in self.manifests)

    @property
    def driver_patterns(self) -> tuple[str, ...]:
        """Returns shell patterns for the libraries that must come from the host: NVIDIA's, and the declared."""
        return (*DRIVERS, *self.driver_symbols)

    @property
    def driver_symbols(self) -> dict[str, tuple[str, ...]]:
        libraries = (DriverLibrary(name=each) if isinstance(each, str) else each for each in self.driver)
        return {library.name: library.symbols for library in libraries}


class ModulesStage(_LibraryStage, frozen=True, kw_only=True, tag="modules"):
    """Each module and library loads, in a process of its own, and has its functions and operators."""

    smoke: Annotated[bool, doc("Whether this stage makes the modules' smoke calls.")] = True

    def __post_init__(self) -> None:
        if not self.modules and all(library.optional for library in self.native_libraries):
            raise ValueError(
                "this stage could never fail\nList `modules`, or `libraries` that are not optional."
            )


class FlagsStage(_ModuleStage, frozen=True, kw_only=True, tag="flags"):
    """The server's own parser takes each flag's value, and each flag that is on has a module that loads."""

    parser: Annotated[
        str,
        shaped(r"^[\w.]+:[\w.]+$", "a function as module:name"),
        doc("`module:function`, which is called as `function(name, default)`."),
    ]
    flags: Annotated[
        dict[VariableName, bool], doc("Flags that belong to no module, with their defaults.")
    ] = {}

    def __post_init__(self) -> None:
        if not self.flags and not any(module.flag for module in self.native_modules):
            raise ValueError("this stage has no flag to read\nGive a module a `flag`, or list `flags`.")


class PackageStage(BaseStage, frozen=True, kw_only=True, tag="package"):
    """A vendor's package imports. The log lists its version, submodules, operators and symbols."""

    package: Annotated[ModuleName, doc("Its name.")]
    torch_first: _TorchFirst = True
    submodules: Annotated[tuple[ModuleName, ...], doc("Submodules that must import.")] = ()
    optional_submodules: Annotated[tuple[ModuleName, ...], doc("Those that some releases lack.")] = ()
    functions: Annotated[tuple[ModuleName, ...], doc("What it must have, as `submodule.function`.")] = ()
    groups: Annotated[
        dict[str, tuple[_Text, ...]], doc("Titles, each with the words by which an operator falls under it.")
    ] = {}
    symbols: Annotated[tuple[_Text, ...], doc("Patterns to look for in its libraries' exports.")] = ()


def version_range(wanted: str) -> SpecifierSet:
    """`==2.1.0` would also take 2.1.0+cpu, which is another build; so a bare version is matched as text."""
    return SpecifierSet(f"==={wanted}" if wanted[0].isalnum() and "*" not in wanted else wanted)


LibraryStage = LibrariesStage | ModulesStage | FlagsStage | PackageStage
