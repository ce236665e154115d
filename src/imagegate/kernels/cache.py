"""Compiled kernels, kept by a hash of all that went into them."""

import platform
from pathlib import Path

from imagegate.config.kernel_pins import KernelPin
from imagegate.hashing import fingerprint
from imagegate.host import storage

# Raise this when the same inputs start to give another library.
_VERSION = 1


def path_for(inputs: KernelPin, builder: str) -> Path:
    """Returns the cache's file for a kernel with these inputs.

    `builder` names the image that the compiler runs in, if any.
    """
    key = fingerprint(_VERSION, platform.machine(), builder, inputs.compiler, inputs.flags, inputs.sources)
    return storage.cache_dir() / "kernels" / fingerprint(key, inputs.name, inputs.cxx11_abi)
