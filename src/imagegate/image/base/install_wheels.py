"""Runs in a base that is being built: `install_wheels.py FOLDER [PATTERN_TO_OMIT ...]`.

Minimal systems have no pip, so the folder brings PyPA's `installer` as a wheel of its own.
"""

import compileall
import fnmatch
import glob
import importlib
import os
import sys
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from py_compile import PycInvalidationMode
from typing import Any

FOLDER, *OMITTED = sys.argv[1:]
sys.path.append(glob.glob(f"{FOLDER}/tools/installer-*.whl")[0])
installer = importlib.import_module("installer")
destinations = importlib.import_module("installer.destinations")
sources = importlib.import_module("installer.sources")


def install(wheel: str) -> None:
    """Installs one wheel, less the files that are to be omitted."""
    with sources.WheelFile.open(wheel) as source:
        everything = source.get_contents

        def wanted() -> Any:
            for entry in everything():
                if not any(fnmatch.fnmatch(entry[0][0], pattern) for pattern in OMITTED):
                    yield entry

        source.get_contents = wanted
        scheme = {**sysconfig.get_paths(), "headers": f"/usr/local/include/{source.distribution}"}
        destination = destinations.SchemeDictionaryDestination(
            scheme, interpreter=sys.executable, script_kind="posix", overwrite_existing=True
        )
        installer.install(source, destination, {"INSTALLER": b"imagegate"})
    print("installed", os.path.basename(wheel), flush=True)


def modules(site: str) -> set[tuple[str, int]]:
    """Returns each Python file under `site`, with the time of its last change."""
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(site) for name in names)
    return {(path, os.lstat(path).st_mtime_ns) for path in paths if path.endswith(".py")}


def compile_module(path: str) -> None:
    """Writes bytecode that is tied to the source's hash, since a reproducible build resets the times."""
    # Files that are not Python to this version, which some wheels hold, are no reason to fail.
    compileall.compile_file(path, quiet=2, invalidation_mode=PycInvalidationMode.CHECKED_HASH)


def main() -> None:
    """Installs the folder's wheels side by side, and compiles their bytecode."""
    site = sysconfig.get_path("purelib")
    os.makedirs(site, exist_ok=True)
    before = modules(site)
    wheels = sorted(glob.glob(f"{FOLDER}/*.whl"), key=os.path.getsize, reverse=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(install, wheels))
        print("compiling bytecode", flush=True)
        # Containers keep nothing, so without this every stage would compile torch again. `compile_dir` would
        # redo what the parent recipe compiled, for it trusts only bytecode that is tied to a time.
        list(pool.map(compile_module, sorted(path for path, _ in modules(site) - before), chunksize=32))


if __name__ == "__main__":
    main()
