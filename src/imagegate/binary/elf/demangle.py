"""C++ symbols as their source spells them."""

import subprocess
import sys
from collections.abc import Iterable

from imagegate import console

_SECONDS = 60

# The C++ runtime is on hosts that have no binutils. It runs in a child, because a damaged name can crash it
# or make it take for ever.
_CHILD = """
import ctypes, sys
runtime = ctypes.CDLL("libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6")
demangle = runtime["__cxa_demangle"]
demangle.restype = ctypes.c_void_p
for name in sys.stdin.buffer.read().split():
    text = demangle(name, None, None, None)
    sys.stdout.buffer.write((ctypes.string_at(text) if text else name) + b"\\n")
    runtime.free(ctypes.c_void_p(text))
"""


def demangle(names: Iterable[str]) -> dict[str, str]:
    """Returns the readable form of each name, which is the name itself if it has none."""
    readable = {name: name for name in names}
    mangled = [name for name in readable if name.startswith("_Z") and name.isprintable() and " " not in name]
    if not mangled:
        return readable
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _CHILD],
            input="\n".join(mangled).encode(),
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        console.warn(
            "C++ symbols stay mangled: this machine's libstdc++ is missing, or failed on one of them"
        )
        return readable
    return readable | dict(zip(mangled, child.stdout.decode(errors="replace").split("\n"), strict=False))
