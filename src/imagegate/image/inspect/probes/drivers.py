"""Which file the loader would take for a driver library, if no container runtime brought one."""

import contextlib
import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from imagegate.binary.probes import loader_cache
from imagegate.image.inspect.probes.folders import names_in

# The ways in which the loader comes to a library, in the order in which they win.
ROUTES = ("LD_PRELOAD", "LD_LIBRARY_PATH", "the system's folders")
_PROCESSORS = {3: "i686", 21: "ppc64le", 22: "s390x", 40: "armv7l", 62: "x86_64", 183: "aarch64"}


def resolve(patterns: Collection[str], env: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Returns an `image.inspect.baseline.Driver` for each library name that matches a pattern and is found."""
    found, own = {}, processor_of(sys.executable)
    for route, name, path in _candidates(env):
        if name in found or not is_driver(name, patterns) or not os.path.isfile(path):
            continue
        # The loader passes over a library for another machine.
        if processor_of(path) in (own, None):
            found[name] = {"route": route, "path": os.path.realpath(path), "sha256": short_hash(path)}
    return found


def is_driver(name: str, patterns: Collection[str]) -> bool:
    """Returns whether a library's name matches one of the shell patterns."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def short_hash(path: str) -> str:
    """Returns the first 16 digits of a file's SHA-256, or nothing if it cannot be read."""
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    except OSError:
        return ""


def processor_of(path: str) -> str | None:
    """Returns the CPU that an ELF file is for, as wheels name it. GPU code and other files give None."""
    try:
        with open(path, "rb") as file:
            header = file.read(20)
    except OSError:
        return None
    number = int.from_bytes(header[18:], "big" if header[5:6] == b"\2" else "little")
    return _PROCESSORS.get(number) if header.startswith(b"\x7fELF") else None


def _candidates(env: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    preload, search, system = ROUTES
    for path in re.findall(r"[^\s:]+", env.get(preload, "")):
        if "/" in path:
            yield preload, os.path.basename(path), path
    for folder in re.split("[:;]", env[search]) if env.get(search) else ():
        yield from ((search, name, os.path.join(folder, name)) for name in names_in(folder or "."))
    with contextlib.suppress(OSError):
        cache = loader_cache.parse(Path(loader_cache.PATH).read_bytes(), sys.byteorder == "little")
        yield from ((system, name, path) for name, paths in cache.items() for path in paths)
    for below in (f"lib/{sysconfig.get_config_var('MULTIARCH')}", "lib64", "lib"):
        for folder in (f"/{below}", f"/usr/{below}"):
            yield from ((system, name, f"{folder}/{name}") for name in names_in(folder))
