"""Where Python would find a module, worked out without importing anything."""

import importlib.util
import os
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder


@cache
def find_spec(module: str) -> ModuleSpec | None:
    """Returns the module's spec, or None. Unlike `importlib.util.find_spec`, this imports no package on the way."""
    package, _, name = module.rpartition(".")
    try:
        if not package:
            return importlib.util.find_spec(name)
        return PathFinder.find_spec(name, package_folders(package))
    except (ImportError, ValueError):
        return None


def package_folders(package: str) -> list[str]:
    """Returns the folders in which the package's modules are looked for."""
    spec = find_spec(package)
    return list((spec and spec.submodule_search_locations) or ())


def package_files(name: str) -> list[str] | None:
    """Returns whatever may be a library below the package, or None if there is no such package."""
    if (spec := find_spec(name)) is None:
        return None
    paths = [
        f"{at}/{file}" for top in package_folders(name) for at, _, files in os.walk(top) for file in files
    ]
    return sorted(os.path.abspath(path) for path in paths or [spec.origin or ""] if ".so" in path)
