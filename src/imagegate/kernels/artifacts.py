"""The files that `build-kernels` writes."""

import re
from collections.abc import Sequence

from imagegate.binary.cuda.ptx_header import write_header
from imagegate.kernels.build import BuiltKernel

HEADER = "kernels_ptx.h"


def artifacts(kernels: Sequence[BuiltKernel], header_prefix: str) -> dict[str, bytes]:
    """Returns each library, module and Python file, and the C header of their PTX, by path in the output."""
    files: dict[str, bytes] = {}
    strings: dict[str, bytes] = {}
    for kernel in kernels:
        files[kernel.library_name] = kernel.library
        files |= {f"site-packages/{path}": data for path, data in kernel.files.items()}
        for module in kernel.modules:
            pin = module.pin
            files[f"{pin.name}.{pin.arch}.{'ptx' if pin.tokens else 'bin'}"] = module.code
            if pin.tokens:
                # The oldest architecture comes first, and its PTX runs on the most GPUs.
                name = header_prefix + re.sub(r"\W", "_", pin.name).upper()
                strings[f"{name}_{pin.arch.upper()}" if name in strings else name] = module.code
    return {**files, HEADER: write_header(strings)} if strings else files
