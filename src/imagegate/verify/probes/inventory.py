"""Says which native files this image's Python would load, and which versions it has. Loads none of them."""

import glob
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
from typing import Any

from imagegate.image.inspect.probes import drivers, locate
from imagegate.verify.probes import entry_point


def run(request: dict[str, Any]) -> dict[str, Any]:
    env = {**os.environ, "LD_PRELOAD": request["preload"]}
    if command := entry_point.follow(request["entry_point"], env):
        env = command.env
    return {
        "loader_env": {name: env.get(name, "") for name in ("LD_PRELOAD", "LD_LIBRARY_PATH")},
        "drivers": drivers.resolve(request["drivers"], env),
        "python": os.path.realpath(sys.executable),
        "working_directory": os.getcwd(),
        "modules": {name: _module(name) for name in request["modules"]},
        "paths": {path: os.path.abspath(locate.locate(path)) for path in request["paths"]},
        "packages": {name: package_files(name) for name in request["packages"]},
        "beside": {path: _beside(locate.locate(path)) for path in request["manifests"]},
        "versions": {name: _versions(name) for name in request["distributions"]},
    }


def package_files(name: str) -> list[str] | None:
    """Whatever may be a library, below the package. None if there is no such package."""
    spec, _ = _find(name)
    if spec is None:
        return None
    tops = spec.submodule_search_locations or ()
    paths = [
        os.path.join(folder, file) for top in tops for folder, _, files in os.walk(top) for file in files
    ]
    return sorted(os.path.abspath(path) for path in paths or [spec.origin or ""] if ".so" in path)


def _find(name: str) -> tuple[importlib.machinery.ModuleSpec | None, list[str]]:
    """The module's spec, and the folders that were searched for it. Its packages are not imported."""
    top, *rest = name.split(".")
    try:
        spec, folders = importlib.util.find_spec(top), sys.path
    except (ImportError, ValueError):
        return None, []
    for part in rest:
        folders = list((spec and spec.submodule_search_locations) or ())
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
    return spec, folders


def _module(name: str) -> dict[str, Any]:
    spec, folders = _find(name)
    winner = os.path.abspath(spec.origin) if spec and spec.has_location and spec.origin else None
    is_extension = spec is not None and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader)
    stem = name.rpartition(".")[2]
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
