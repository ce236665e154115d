"""`kernels/toolchains/<name>.yaml`."""

from typing import Annotated, Literal

from msgspec import Meta

from imagegate.config.kernel import Architecture, Family
from imagegate.config.schema import Format, Name, Settings, Sha256, VariableName, doc, shaped
from imagegate.config.variant import RecipeBase
from imagegate.reference import Reference

Version = Annotated[str, shaped(r"^[0-9]+(\.[0-9]+)*$", "a version such as 2.28")]


class CompilerWheel(Settings, frozen=True, kw_only=True):
    """A wheel that holds part of a compiler."""

    name: Annotated[str, doc("Its project's name.")]
    version: Annotated[str, doc("Its exact version.")]
    sha256: Annotated[tuple[Sha256, ...], Meta(min_length=1), doc("One hash for each kind of host.")]


class Toolchain(Settings, frozen=True, kw_only=True):
    """A compiler of kernels, and where it runs."""

    format: Format = 1
    description: Annotated[str, doc("One line.")] = ""
    family: Annotated[Family, doc("Whose command line it has.")]
    compiler: Annotated[str, Meta(min_length=1), doc("The program: a name on `PATH`, or a path.")]
    version: Annotated[str, Meta(min_length=1), doc("Text that its `--version` must print.")]
    runs_in: Annotated[
        str | RecipeBase, doc("`host`, `base` (the variant's), a builder image with its digest, or a recipe.")
    ] = "host"
    wheels: Annotated[
        tuple[CompilerWheel, ...], doc("Unpacked into the cache where the host's compiler is another.")
    ] = ()
    env: Annotated[dict[VariableName, str], doc("Variables set for the compiler.")] = {}
    flags: Annotated[
        tuple[str, ...],
        doc("Flags of each compile. `{source}` is the file's path in `kernels/`, and `{module}` its stem."),
    ] = ()
    link_flags: Annotated[tuple[str, ...], doc("Flags of the link.")] = ()
    architectures: Annotated[tuple[Architecture, ...], doc("In place of each kernel's own.")] = ()
    ptx: Annotated[bool, doc("Whether it makes PTX. If not, its machine code is pinned.")] = True
    newest_symbols: Annotated[
        dict[Literal["GLIBC", "GLIBCXX", "CXXABI", "GCC"], Version],
        doc("For nvcc on the host: the newest symbol versions that the library may need of an image."),
    ] = {}
    stand_in: Annotated[Name | None, doc("The toolchain used while a stand-in base is pinned.")] = None

    def __post_init__(self) -> None:
        if self.runs_in != "host" and self.wheels:
            raise ValueError("`wheels` are for a compiler on the host\nRemove them, or `runs_in`.")
        if self.newest_symbols and (self.runs_in, self.family) != ("host", "nvcc"):
            raise ValueError("`newest_symbols` is for nvcc on the host\nRemove it.")
        in_image = isinstance(self.runs_in, str) and self.runs_in not in ("host", "base")
        if in_image and not Reference.parse(str(self.runs_in)).digest:
            raise ValueError(
                f"the builder image {self.runs_in} is not pinned\n"
                "Add its digest (NAME@sha256:...), or write `host` or `base`."
            )
