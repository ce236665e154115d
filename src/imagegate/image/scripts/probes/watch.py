"""Runs a script, and says which paths it touched. No program can set a file's ctime, so no write is missed."""

import functools
import importlib
import os
import stat
import subprocess
import sys
from typing import Any

from imagegate.image.inspect.probes import locate

# The engine's own, and ours.
_NOT_THE_IMAGES = {
    "/proc",
    "/sys",
    "/dev",
    "/etc/hosts",
    "/etc/hostname",
    "/etc/resolv.conf",
    "/.imagegate",
    "/tmp",
}


def run(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of an `image.scripts.container.Watched`."""
    before = _snapshot()
    os.umask(0o022)
    try:
        ended = subprocess.run(
            request["argv"],
            cwd=request["folder"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=False,
        )
    except OSError as error:
        return {"status": 127, "errors": f"{request['argv'][0]}: {error.strerror}"}
    errors = ended.stderr[-4000:].decode(errors="replace")
    if ended.returncode:
        return {"status": ended.returncode, "errors": errors}
    after = _snapshot()
    importlib.invalidate_caches()
    touched = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
    return {
        "status": 0,
        "errors": errors,
        "touched": [[path, _import_path(path), path in before, path in after] for path in touched],
    }


def _snapshot() -> dict[str, tuple[int, ...]]:
    found: dict[str, tuple[int, ...]] = {}
    waiting = ["/"]
    while waiting:
        with os.scandir(waiting.pop()) as listed:
            for entry in listed:
                if entry.path in _NOT_THE_IMAGES or entry.name == "__pycache__":
                    continue
                status = entry.stat(follow_symlinks=False)
                found[entry.path] = (status.st_mode, status.st_uid, status.st_gid)
                if stat.S_ISDIR(status.st_mode):
                    waiting.append(entry.path)
                else:
                    found[entry.path] += (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return found


def _import_path(path: str) -> str:
    """The path as Python imports it, which outlasts a move to another base. Else the path itself."""
    folder, name = os.path.split(path)
    package = _package(folder)
    return path if package is None else os.path.join(package, name)


@functools.cache
def _package(folder: str) -> str | None:
    # With / as the working directory, every folder of the system would pass for a namespace package.
    if folder == "/":
        return None
    if folder in map(os.path.realpath, sys.path[1:]):
        return ""
    parts = folder.split("/")
    for package in ("/".join(parts[start:]) for start in range(len(parts) - 1, 1, -1)):
        if os.path.realpath(os.path.dirname(locate.locate(f"{package}/__init__.py"))) == folder:
            return package
    return None
