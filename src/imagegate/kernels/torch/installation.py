"""An image's torch and Python, as a compiler needs them."""

import io
import zipfile
from collections.abc import Iterator

import msgspec

# The folder, beside a kernel's sources, in which the compiler finds the headers. A relative path keeps the build's
# own folder out of the code.
FOLDER = ".imagegate-include"
_SEARCHED = ("torch", "torch/torch/csrc/api/include", "python", "cuda")


class Torch(msgspec.Struct, frozen=True, kw_only=True):
    """What `torch.utils.cpp_extension` would find out in the image."""

    version: str
    # The CUDA release that it was built with, if any.
    cuda: str | None
    cxx11_abi: bool
    # Such as cpython-311-x86_64-linux-gnu.
    python: str
    standard: str
    defines: tuple[str, ...]
    library_folder: str
    # The sonames that an extension needs.
    libraries: tuple[str, ...]
    # The newest symbol version of each family that the image's C and C++ libraries have.
    newest_symbols: dict[str, str]
    # Zip files whose folders are `torch`, `python` and `cuda`. A later one's files win.
    headers: tuple[bytes, ...] = ()

    @property
    def label(self) -> str:
        """Returns what the pins say of it, which is the same on every machine."""
        return f"{self.version} for {self.python}"

    @property
    def include_flags(self) -> list[str]:
        """Returns the flags that find `header_files`."""
        return [flag for folder in _SEARCHED for flag in ("-isystem", f"{FOLDER}/{folder}")]

    def header_files(self) -> Iterator[tuple[str, bytes]]:
        """Yields each header, with its path beside the sources."""
        for packed in self.headers:
            with zipfile.ZipFile(io.BytesIO(packed)) as archive:
                yield from ((f"{FOLDER}/{name}", archive.read(name)) for name in archive.namelist())
