"""Lists every file of this image, and where its Python finds each top-level name."""

import contextlib
import importlib.machinery
import importlib.util
import os
import stat
import sys
import sysconfig
from typing import Any

_NO_PART_OF_THE_IMAGE = ("proc", "sys", "dev", ".imagegate")
# These find nothing that is not on the search path, but for `distutils`.
_KNOWN_FINDERS = ("_frozen_importlib", "_frozen_importlib_external", "_distutils_hack", "_virtualenv")


def run(_request: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of an `image.inspect.file_index.FileIndex`."""
    search_path = [os.path.abspath(entry) for entry in sys.path]
    names = {*sys.builtin_module_names, *sys.stdlib_module_names}
    for entry in filter(os.path.isdir, search_path):
        with contextlib.suppress(OSError):
            names.update(name.partition(".")[0] for name in os.listdir(entry))
    return {
        "search_path": search_path,
        "site_packages": sysconfig.get_path("purelib"),
        "suffixes": importlib.machinery.all_suffixes(),
        "finds_elsewhere": any(map(os.path.isfile, search_path))
        or any(getattr(finder, "__module__", "") not in _KNOWN_FINDERS for finder in sys.meta_path),
        "moves_bytecode": sys.pycache_prefix is not None,
        "names": {name: found for name in sorted(names) if name.isidentifier() and (found := _find(name))},
        "folders": _walk(),
    }


def _find(name: str) -> tuple[list[str], str] | None:
    """A package's folders, or a module's file. With neither, the name is taken in some other way."""
    try:
        # To look for `distutils` is to import setuptools.
        spec = (
            importlib.util.find_spec(name)
            if name != "distutils"
            else importlib.machinery.ModuleSpec(name, None)
        )
    except (ImportError, ValueError):
        return [], ""
    if spec is None:
        return None
    folders = [os.path.abspath(folder) for folder in spec.submodule_search_locations or ()]
    return folders, os.path.abspath(spec.origin) if spec.has_location and spec.origin and not folders else ""


def _walk() -> dict[str, dict[str, tuple[int, int, int, int, str]]]:
    """A folder that the image's user cannot read, or that has a name which is no text, is not listed."""
    folders, waiting = {}, ["/"]
    while waiting:
        folder, entries = waiting.pop(), {}
        with contextlib.suppress(OSError, UnicodeError):
            for entry in os.scandir(folder):
                if folder == "/" and entry.name in _NO_PART_OF_THE_IMAGE:
                    continue
                status = entry.stat(follow_symlinks=False)
                target = os.readlink(entry.path) if entry.is_symlink() else ""
                (entry.name + target).encode()
                size = status.st_size if stat.S_ISREG(status.st_mode) else 0
                entries[entry.name] = (status.st_mode, status.st_uid, status.st_gid, size, target)
            folders[folder] = entries
            waiting += (os.path.join(folder, name) for name, each in entries.items() if stat.S_ISDIR(each[0]))
    return folders
