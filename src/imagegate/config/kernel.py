"""`kernels/<name>/kernel.yaml`, and the optional `kernels/settings.yaml`."""

from collections import Counter
from pathlib import PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta

from imagegate.config.schema import Format, Name, Settings, doc, shaped
from imagegate.errors import suggest

Family = Literal["nvcc", "clang", "gcc"]
Architecture = Annotated[
    str, shaped(r"^((sm|compute)_[0-9]{2,3}[af]?|(?!sm|compute)[a-z]+[0-9]\w*)$", "a name such as sm_90")
]
Driver = Annotated[
    str,
    shaped(
        r"^([0-9]{3,4}|[0-9]{2}\.[0-9]+)(\.[0-9]+)*$", "a driver such as 550, or a CUDA version such as 12.4"
    ),
]
Token = Annotated[str, shaped(r"\S", "a piece of PTX, such as ld.global.nc.v4.f32")]
Package = Annotated[str, shaped(r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$", "a Python package's dotted name")]
Source = Annotated[str, shaped(r"[\w-]\.(cu|cpp|cc)$", "a file whose name ends in .cu, .cpp or .cc")]

DEFAULT_TOOLCHAIN = "nvcc-13.0"


class TokenRule(Settings, frozen=True, kw_only=True):
    """How often a piece of PTX stands in one module. With neither limit: at least once."""

    min: Annotated[Annotated[int, Meta(ge=0)] | None, doc("The fewest.")] = None
    max: Annotated[Annotated[int, Meta(ge=0)] | None, doc("The most; 0 forbids it.")] = None

    def __post_init__(self) -> None:
        if self.max is not None and self.least > self.max:
            raise ValueError("`min` is above `max`, so no module can pass\nCorrect one of the two.")
        if self.min == 0 and self.max is None:
            raise ValueError("`min: 0` with no `max` holds for every module\nRaise it, or remove the rule.")

    @property
    def least(self) -> int:
        """Returns the fewest times that the token may stand."""
        return int(self.max is None) if self.min is None else self.min


class Kernel(Settings, frozen=True, kw_only=True):
    """A library of GPU code and its Python package. Paths start at its folder, and stay in `kernels/`."""

    format: Format = 1
    description: Annotated[str, doc("One line.")] = ""
    package: Annotated[Package | None, doc("The package that holds it. Default: the folder's name.")] = None
    binding: Annotated[
        Literal["torch"] | None,
        doc("With `torch`, it is an extension module for the image's own torch and Python."),
    ] = None
    extension: Annotated[
        str,
        shaped(r"^[A-Za-z_]\w*$", "a module's name, with no dots"),
        doc("What the package's own `__init__.py`, if it has one, imports that extension as."),
    ] = "_C"
    sources: Annotated[
        tuple[Source, ...], Meta(min_length=1), doc("Each `.cu` is one module, named by its stem.")
    ]
    include: Annotated[tuple[str, ...], doc("Folders searched for headers.")] = ()
    headers: Annotated[tuple[str, ...], doc("Files that no literal `#include` names, but a macro does.")] = ()
    python: Annotated[tuple[str, ...], doc("Files copied into the package, by their base names.")] = ()
    toolchain: Annotated[Name, doc("A file of `kernels/toolchains/`. The default is built in.")] = (
        DEFAULT_TOOLCHAIN
    )
    architectures: Annotated[
        tuple[Architecture, ...],
        doc("Needed for `.cu` sources. `sm_NN` gives machine code and PTX, and `compute_NN` PTX alone."),
    ] = ()
    flags: Annotated[tuple[str, ...], doc("Flags for every compiler.")] = ()
    flags_for: Annotated[dict[Family, tuple[str, ...]], doc("More flags, by the compiler's family.")] = {}
    tokens: Annotated[
        dict[str, dict[Token, TokenRule]], doc("By module, what its PTX must hold for each architecture.")
    ] = {}

    def __post_init__(self) -> None:
        if not self.modules and not self.binding:
            raise ValueError("no source is a .cu file\nList one under `sources`, or set `binding: torch`.")
        if self.modules and not self.architectures:
            raise ValueError(
                "a .cu source needs `architectures`\nList the GPUs to compile for, such as sm_90."
            )
        names = {
            "source": [
                *(module.upper().replace("-", "_") for module in self.modules),
                *(source for source in self.sources if not source.endswith(".cu")),
            ],
            "Python file": [PurePosixPath(path).name for path in self.python],
            "architecture": [arch.replace("compute_", "sm_") for arch in self.architectures],
        }
        for kind, listed in names.items():
            if repeated := [name for name, count in Counter(listed).items() if count > 1]:
                raise ValueError(f"more than one {kind} is named {repeated[0]}\nRename or remove one.")
        for module in self.tokens:
            if module not in self.modules:
                raise ValueError(f"`tokens` names no module: '{module}'\n{suggest(module, self.modules)}")
        for flag in (*self.flags, *(flag for flags in self.flags_for.values() for flag in flags)):
            if flag.startswith(("-I", "--include-path")):
                raise ValueError(f"the flag {flag} hides headers from the pins\nUse `include:` instead.")
            if flag in ("-G", "--device-debug"):
                raise ValueError(f"the flag {flag} ties the PTX to the build's folder\nUse -lineinfo.")

    @property
    def modules(self) -> tuple[str, ...]:
        """Returns the stem of each `.cu` source."""
        return tuple(PurePosixPath(source).stem for source in self.sources if source.endswith(".cu"))


class KernelSettings(Settings, frozen=True, kw_only=True):
    """What all kernels of a release repository share."""

    format: Format = 1
    header_prefix: Annotated[
        str, shaped(r"^[A-Za-z_]\w*$", "the start of a C name"), doc("Starts each name in the C header.")
    ] = "FC_PTX_"
    counted: Annotated[tuple[Token, ...], doc("What `ptx` counts in each module.")] = (
        "ld.global.nc.v4.f32",
        "st.shared.v4",
        ".shared .align 16",
    )
