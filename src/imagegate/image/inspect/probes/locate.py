"""Where Python would find a file, worked out without importing anything."""

import glob
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig

_MODULE_SUFFIXES = tuple(importlib.machinery.all_suffixes())


def locate(path: str) -> str:
    """Returns where `path` is, or would go. It is absolute, or relative as an import is: `demo/core.py`."""
    if os.path.isabs(path):
        return path
    *packages, name = path.split("/")
    if not packages:
        imported = _top_level_origin(_module_name(name) or "")
        if imported and os.path.basename(imported) == name:
            return imported
        folders = [folder for folder in sys.path if os.path.lexists(os.path.join(folder, name))]
        return os.path.join(folders[0] if folders else _site_packages(), name)
    folders = package_folders(packages[0]) or [os.path.join(_site_packages(), packages[0])]
    for package in packages[1:]:
        folders = _narrowed([os.path.join(folder, package) for folder in folders])
    candidates = [os.path.join(folder, name) for folder in folders]
    return next(filter(os.path.lexists, candidates), candidates[0])


def _site_packages() -> str:
    return sysconfig.get_path("purelib")


def package_folders(name: str) -> list[str]:
    """Returns the folders of a top-level package: several for a namespace package, and none if it is missing."""
    if not name.isidentifier():
        return [folder for entry in sys.path if os.path.isdir(folder := os.path.join(entry, name))][:1]
    spec = _find(name)
    return [os.path.abspath(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def rival(path: str) -> str | None:
    """Returns the file that wins the import which is meant for `path`, if another does."""
    *packages, name = path.split("/")
    module = _module_name(name)
    if module is None:
        return None
    located = locate(path)
    if os.path.isabs(path) or packages:
        if not os.path.isabs(path) and not package_folders(packages[0]):
            return _top_level_origin(packages[0])
        spec = importlib.machinery.PathFinder.find_spec(module, [os.path.dirname(located)])
        winner = spec and spec.origin
    else:
        winner = _top_level_origin(module)
    return winner if winner and os.path.realpath(winner) != os.path.realpath(located) else None


def other_copies(path: str) -> list[str]:
    """Returns `path` in each further real copy of its package on the search path."""
    if os.path.isabs(path):
        return []
    top = path.split("/")[0]
    seen = {os.path.realpath(locate(path))}
    copies = []
    for entry in sys.path:
        candidate = os.path.join(entry, path)
        if os.path.exists(os.path.join(entry, top)) and os.path.realpath(candidate) not in seen:
            seen.add(os.path.realpath(candidate))
            copies.append(candidate)
    return copies


def bytecode_of(source: str) -> list[str]:
    """Returns every compiled form of a source file: for any Python, at any optimisation level."""
    if not source.endswith(".py"):
        return []
    found = set()
    for spelling in (source, os.path.realpath(source)):
        folder, name = os.path.split(spelling)
        # PYTHONPYCACHEPREFIX moves the cache.
        caches = {
            os.path.join(folder, "__pycache__"),
            os.path.dirname(importlib.util.cache_from_source(spelling)),
        }
        for cache in caches:
            found.update(glob.glob(glob.escape(os.path.join(cache, name[:-3])) + ".*.pyc"))
        # This one is imported as soon as the source is deleted.
        found.update(filter(os.path.exists, [spelling + "c"]))
    return sorted({os.path.realpath(file) for file in found})


def _module_name(file_name: str) -> str | None:
    for suffix in sorted(_MODULE_SUFFIXES, key=len, reverse=True):
        if file_name.endswith(suffix) and (stem := file_name[: -len(suffix)]).isidentifier():
            return stem
    return None


def _find(name: str) -> "importlib.machinery.ModuleSpec | None":
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


def _top_level_origin(name: str) -> str | None:
    spec = _find(name) if name.isidentifier() else None
    return os.path.abspath(spec.origin) if spec and spec.has_location and spec.origin else None


def _narrowed(folders: list[str]) -> list[str]:
    """The first regular package among `folders`, or else all that exist, as the import system has it."""
    for folder in folders:
        if any(os.path.exists(os.path.join(folder, f"__init__{suffix}")) for suffix in _MODULE_SUFFIXES):
            return [folder]
    return [folder for folder in folders if os.path.isdir(folder)] or folders[:1]
