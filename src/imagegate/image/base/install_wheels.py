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


def main() -> None:
    """Installs the folder's wheels side by side, and compiles their bytecode."""
    site = sysconfig.get_path("purelib")
    os.makedirs(site, exist_ok=True)
    wheels = sorted(glob.glob(f"{FOLDER}/*.whl"), key=os.path.getsize, reverse=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(install, wheels))
    print("compiling bytecode", flush=True)
    # Containers keep nothing, so without this every stage would compile torch again. Files that are
    # not Python to this version, which some wheels hold, are no reason to fail. By hash, since
    # a reproducible build resets the times that other bytecode is valid for.
    compileall.compile_dir(site, quiet=2, workers=0, invalidation_mode=PycInvalidationMode.CHECKED_HASH)


if __name__ == "__main__":
    main()
