"""Runs in a variant's image as it is built: `add_wheels.py FOLDER [LAYER TIME]`.

With LAYER, it then writes all that it changed into that tar, as a layer in which every file has that time.
Unlike a recipe's empty system, a vendor's image may hold another version of a package, anywhere on its path.
"""

import compileall
import contextlib
import glob
import importlib
import importlib.metadata
import os
import shutil
import sys
import sysconfig
import tarfile
from collections.abc import Iterator
from py_compile import PycInvalidationMode
from typing import Any

FOLDER = sys.argv[1]
SITES = list(dict.fromkeys(os.path.realpath(sysconfig.get_path(kind)) for kind in ("purelib", "platlib")))
# Debian's own packages, which dpkg keeps. They come after those that are installed here.
SYSTEM = "/usr/lib/python3/dist-packages"
NO_PART_OF_THE_IMAGE = ("/proc", "/sys", "/dev", "/tmp", "/run", os.path.dirname(FOLDER))

sys.path.append(glob.glob(f"{FOLDER}/tools/installer-*.whl")[0])
installer = importlib.import_module("installer")
destinations = importlib.import_module("installer.destinations")
sources = importlib.import_module("installer.sources")


def copies(name: str) -> list[tuple[str, importlib.metadata.Distribution]]:
    """Each installed copy, with its folder, in the order of imports."""
    importlib.invalidate_caches()
    found = (
        (os.path.realpath(str(d.locate_file(""))), d) for d in importlib.metadata.distributions(name=name)
    )
    return [(folder, distribution) for folder, distribution in found if folder != SYSTEM]


def uninstall(root: str, old: importlib.metadata.Distribution) -> None:
    """Files that the new version lacks would still import, and so would an empty folder."""
    files = old.files if old.read_text("RECORD") else None
    for file in files or ():
        path = os.path.join(root, file)
        cached = glob.escape(os.path.join(os.path.dirname(path), "__pycache__", file.stem))
        for doomed in [path, *(glob.glob(f"{cached}.*.pyc") if file.suffix == ".py" else ())]:
            with contextlib.suppress(FileNotFoundError):
                os.remove(doomed)
    for top in {file.parts[0] for file in files or () if not file.is_absolute()} - {".."}:
        if top.endswith(".dist-info"):
            shutil.rmtree(os.path.join(root, top), ignore_errors=True)
        for folder, _, _ in os.walk(os.path.join(root, top), topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def install(source: Any) -> None:
    for root, old in copies(source.distribution):
        uninstall(root, old)
    if left := copies(source.distribution):
        sys.exit(
            f"{source.distribution} {left[0][1].version} in {left[0][0]} does not list its files, so it cannot "
            "be replaced. Remove it in the template."
        )
    scheme = {**sysconfig.get_paths(), "headers": f"/usr/local/include/{source.distribution}"}
    destination = destinations.SchemeDictionaryDestination(
        scheme, interpreter=sys.executable, script_kind="posix", overwrite_existing=True
    )
    installer.install(source, destination, {"INSTALLER": b"imagegate"})
    # By hash, since a reproducible build resets the times that other bytecode is valid for.
    for distribution in importlib.metadata.distributions(name=source.distribution, path=SITES):
        for file in distribution.files or ():
            if file.suffix == ".py":
                mode = PycInvalidationMode.CHECKED_HASH
                compileall.compile_file(str(file.locate()), quiet=2, invalidation_mode=mode)


def listing() -> dict[str, tuple[int, ...]]:
    """Every path of the image, with what changes when its file is written."""
    found, waiting = {}, ["/"]
    while waiting:
        for entry in os.scandir(waiting.pop()):
            if entry.path not in NO_PART_OF_THE_IMAGE:
                status, is_folder = entry.stat(follow_symlinks=False), entry.is_dir(follow_symlinks=False)
                found[entry.path] = (
                    status.st_mode,
                    *(() if is_folder else (status.st_size, status.st_ctime_ns)),
                )
                waiting += [entry.path] if is_folder else []
    return found


def above(path: str) -> Iterator[str]:
    while (path := os.path.dirname(path)) != "/":
        yield path


def write_layer(layer: str, time: int, before: dict[str, tuple[int, ...]]) -> None:
    after = listing()
    changed = {path for path, state in after.items() if before.get(path) != state}
    deleted = (os.path.split(path) for path in before.keys() - after.keys())
    whiteouts = {os.path.join(folder, f".wh.{name}") for folder, name in deleted if os.path.isdir(folder)}
    folders = {folder for path in changed | whiteouts for folder in above(path)}
    with tarfile.open(layer, "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive:
        for path in sorted(changed | whiteouts | folders):
            entry = tarfile.TarInfo(path.lstrip("/")) if path in whiteouts else archive.gettarinfo(path)
            entry.mtime, entry.uname, entry.gname = time, "", ""
            with open(path, "rb") if entry.size else contextlib.nullcontext() as file:
                archive.addfile(entry, file)


def main() -> None:
    os.umask(0o022)
    before = listing() if sys.argv[2:] else {}
    for wheel in sorted(glob.glob(f"{FOLDER}/*.whl")):
        with sources.WheelFile.open(wheel) as source:
            install(source)
        print("installed", os.path.basename(wheel), flush=True)
    if sys.argv[2:]:
        write_layer(sys.argv[2], int(sys.argv[3]), before)


if __name__ == "__main__":
    main()
