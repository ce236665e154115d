"""Runs in a builder: `run_build.py OUT SUBDIRECTORY [OPTION ...]`, beside `source.tar` and the folder `wheels`.

It installs the wheels where they win over the builder's own packages, and has PyPA's `build` make one wheel.
"""

import glob
import importlib
import os
import sys
import tarfile

HERE = os.path.dirname(os.path.abspath(__file__))
# Fixed, since compilers write paths into what they make.
SOURCE, TOOLS = "/imagegate-build/source", "/imagegate-build/tools"


def install_tools() -> None:
    """Installs each wheel under TOOLS."""
    wheels = sorted(glob.glob(f"{HERE}/wheels/*.whl"))
    sys.path.insert(0, glob.glob(f"{HERE}/wheels/installer-*.whl")[0])
    installer, destinations, sources = map(
        importlib.import_module, ("installer", "installer.destinations", "installer.sources")
    )
    scheme = dict.fromkeys(("purelib", "platlib"), f"{TOOLS}/site")
    scheme |= {"scripts": f"{TOOLS}/bin", "headers": f"{TOOLS}/include", "data": TOOLS}
    destination = destinations.SchemeDictionaryDestination(
        scheme, interpreter=sys.executable, script_kind="posix", overwrite_existing=True
    )
    for wheel in wheels:
        with sources.WheelFile.open(wheel) as source:
            installer.install(source, destination, {})


def main() -> None:
    """Unpacks the source, and becomes the build."""
    out, subdirectory, *options = sys.argv[1:]
    install_tools()
    with tarfile.open(f"{HERE}/source.tar") as archive:
        archive.extractall(SOURCE)
    env = {"SOURCE_DATE_EPOCH": "315532800", **os.environ}
    for name, first in (("PYTHONPATH", f"{TOOLS}/site"), ("PATH", f"{TOOLS}/bin")):
        env[name] = ":".join(filter(None, [first, env.get(name)]))
    # From another folder, since a project may have a `build` of its own. A vendor's torch seldom has the version
    # that a project asks for, so as with pip's --no-build-isolation, the versions are not compared.
    os.chdir(TOOLS)
    argv = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
    os.execve(sys.executable, [*argv, f"--outdir={out}", *options, os.path.join(SOURCE, subdirectory)], env)


if __name__ == "__main__":
    main()
