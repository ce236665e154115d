"""The part of a pin file that holds kernels. Nothing in it depends on the machine that built them."""

from imagegate.config.schema import Settings


class ModulePin(Settings, frozen=True, kw_only=True):
    """One source's device code for one architecture."""

    name: str
    arch: str
    md5: str
    sha256: str
    # Of the PTX without comments or spacing, as a fatbin keeps it. Machine code has none.
    tokens: str | None = None


class KernelPin(Settings, frozen=True, kw_only=True):
    """What went into one kernel's library, and the device code that came out."""

    name: str
    # The library's path as Python imports it.
    library: str
    toolchain: str
    # SHA-256 of what went in: the toolchain's definition, the flags, and each file by its path in kernels/.
    compiler: str
    flags: str
    cxx11_abi: bool | None = None
    # With `binding: torch`, the version of the image's torch and the ABI of its Python.
    torch: str | None = None
    sources: dict[str, str]
    python: dict[str, str] = {}
    # By absolute path, each header or static library that a compiler on the host read, and that is
    # neither in kernels/ nor its own.
    headers: dict[str, str] = {}
    modules: tuple[ModulePin, ...]

    @property
    def extension_module(self) -> str | None:
        """Returns the dotted name that imports a torch extension's library, or None for a plain kernel."""
        path = self.library.removesuffix(".so").removesuffix("/__init__")
        return path.replace("/", ".") if self.torch else None
