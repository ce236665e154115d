"""Says which native files this image's Python would load, and which versions it has. Loads none of them."""

import glob
import importlib.machinery
import importlib.metadata
import os
import sys
from typing import Any

from imagegate.image.inspect.probes import drivers, locate
from imagegate.verify.probes import entry_point
from imagegate.verify.probes.specs import find_spec, package_files, package_folders


def run(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of an `Inventory`."""
    env = {**os.environ, "LD_PRELOAD": request["preload"]}
    if command := entry_point.follow(request["entry_point"], env):
        env = command.env
    return {
        "loader_env": {
            name: env.get(name, "") for name in ("LD_PRELOAD", "LD_LIBRARY_PATH", "GLIBC_TUNABLES")
        },
        "drivers": drivers.resolve(request["drivers"], env),
        "python": os.path.realpath(sys.executable),
        "working_directory": os.getcwd(),
        "modules": {name: _module(name) for name in request["modules"]},
        "paths": {path: os.path.abspath(locate.locate(path)) for path in request["paths"]},
        "packages": {name: package_files(name) for name in request["packages"]},
        "beside": {path: _beside(locate.locate(path)) for path in request["manifests"]},
        "versions": {name: _versions(name) for name in request["distributions"]},
    }


def _module(name: str) -> dict[str, Any]:
    package, _, stem = name.rpartition(".")
    spec, folders = find_spec(name), package_folders(package) if package else sys.path
    winner = os.path.abspath(spec.origin) if spec and spec.has_location and spec.origin else None
    is_extension = spec is not None and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader)
    # A copy in a later folder of the search path is another installation, and no leftover of this one.
    searched = [os.path.dirname(winner)] if winner and is_extension else folders
    files = [os.path.abspath(f) for at in searched for f in glob.glob(glob.escape(f"{at}/{stem}.") + "*so")]
    others = sorted(file for file in files if os.path.realpath(file) != (winner and os.path.realpath(winner)))
    names = [stem + suffix for suffix in importlib.machinery.EXTENSION_SUFFIXES]
    return {
        "winner": winner,
        "is_extension": is_extension,
        "losers": [file for file in others if os.path.basename(file) in names],
        "other_pythons": [file for file in others if os.path.basename(file) not in names],
    }


def _beside(path: str) -> list[str]:
    return sorted(map(os.path.basename, glob.glob(glob.escape(os.path.dirname(path)) + "/*.so*")))


def _versions(name: str) -> list[str]:
    """In the first folder that has it. An install over another release leaves two, and either may be read."""
    for folder in sys.path:
        if found := list(importlib.metadata.distributions(name=name, path=[folder])):
            return sorted({str(distribution.version) for distribution in found})
    return []
