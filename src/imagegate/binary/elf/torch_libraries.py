"""The libraries by which torch is recognised, and which it loads when it is imported."""

from imagegate.binary.elf import cxx_abi
from imagegate.binary.elf.cxx_abi import Abi
from imagegate.binary.elf.layout import ElfError
from imagegate.binary.elf.tree import FileTree

# torch opens this with RTLD_GLOBAL, for the sake of its dependencies, and then `torch._C` with RTLD_LOCAL.
GLOBAL_DEPENDENCIES = "libtorch_global_deps.so"
# The smallest of its libraries, and one that every extension uses.
CORE = "libc10.so"


def abi(tree: FileTree, folder: str) -> Abi | None:
    """Returns the C++ ABI of the torch whose libraries are in `folder`, or None if it cannot be told."""
    real = tree.real_file(f"{folder}/{CORE}")
    try:
        return cxx_abi.abi_of_torch(tree.elf(real)) if real else None
    except ElfError:
        # Whatever needs it is told so by the loader.
        return None
