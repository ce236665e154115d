"""`offline-pack`: imagegate, a Docker engine and a registry in one archive, which runs where it is unpacked."""

import platform
import re
import shutil
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from msgspec import UNSET, UnsetType
from packaging.requirements import Requirement

import imagegate
from imagegate import console
from imagegate.config.repository import Repository
from imagegate.config.toolchain import Toolchain
from imagegate.errors import BadInput, Unavailable
from imagegate.host import process, storage, wheels
from imagegate.kernels.compilers.host import fetch_wheels
from imagegate.kernels.plan import load_toolchain
from imagegate.workflows.results import Result

_FOLDER = "imagegate-offline"
# Debian's own, whatever comes first on PATH: its client builds with BuildKit and needs no plugin.
_PROGRAMS = {
    "/usr/sbin/dockerd": "docker.io",
    "/usr/bin/docker": "docker.io",
    "/usr/bin/containerd": "containerd",
    "/usr/bin/containerd-shim-runc-v2": "containerd",
    "/usr/sbin/runc": "runc",
    "/usr/bin/docker-registry": "docker-registry",
}
# The engine's other libraries are on every Debian and Ubuntu, and ours must not displace them.
_LIBRARIES = re.compile(r"(lib(?:devmapper|seccomp)\S*) => (\S+)")
# Both serve only to fetch packages.
_NOT_NEEDED_OFFLINE = {"nox", "pip"}
_WRAPPERS = {
    "dockerd": 'PATH="$pack/bin:$PATH" LD_LIBRARY_PATH="$pack/lib" exec "$pack/libexec/dockerd" "$@"',
    "imagegate-python": 'export PYTHONPATH="$pack/site" IMAGEGATE_CACHE="${IMAGEGATE_CACHE:-$pack/cache}"\n'
    'exec "${IMAGEGATE_PYTHON:-python@VERSION@}" "$@"',
    "imagegate": 'exec "$pack/bin/imagegate-python" -m imagegate "$@"',
}


class OfflinePack(Result):
    """The archive, and its size once it is written."""

    file: Path
    bytes: int | UnsetType = UNSET


def write(out: str, python: str, toolchain_names: Sequence[str], dry: bool) -> OfflinePack:
    """Writes the archive, whole or not at all, for a host that has the version `python`."""
    if not re.fullmatch(r"3\.[1-9]\d", python):
        remedy = "Give the other host's version, such as --python=3.12"
        raise BadInput(f"--python must be 3.10 or later, with no patch number, not '{python}'", remedy=remedy)
    if not out.endswith((".tar.xz", ".tar")):
        raise BadInput(f"--out must end in .tar.xz or .tar, not '{out}'", remedy="Name such a file.")
    archive, toolchains = Path(out).expanduser(), list(map(_toolchain_with_wheels, toolchain_names))
    if dry:
        return OfflinePack(archive)
    tar = ["tar", "--create", "--file=pack.tar", "--owner=0", "--group=0"]
    if archive.suffix == ".xz":
        process.require_program("xz", "xz-utils")
        tar.append("--use-compress-program=xz -3 --threads=0")
    with storage.scratch_directory() as scratch:
        with console.step("Gathering the engine, the registry and imagegate"):
            _add_imagegate(scratch / _FOLDER / "site", python)
            _add_engine(scratch / _FOLDER, python)
        for toolchain in toolchains:
            _add_compiler(scratch / _FOLDER / "cache", toolchain)
        with console.step(f"Writing {archive}"):
            if (result := process.run([*tar, _FOLDER], cwd=scratch)).status:
                raise Unavailable("tar could not pack it", details=result.tail(4), remedy="Free some space.")
            with (scratch / "pack.tar").open("rb") as packed:
                storage.write_atomically(archive, packed)
    return OfflinePack(archive, archive.stat().st_size)


def _add_engine(pack: Path, python: str) -> None:
    for folder in "bin", "lib", "libexec":
        (pack / folder).mkdir(parents=True)
    for path, package in _PROGRAMS.items():
        if not (program := Path(path)).is_file():
            raise Unavailable(f"{program} is not installed", remedy=f"Run: apt-get install {package}")
        shutil.copy(program, pack / ("libexec" if program.name in _WRAPPERS else "bin"))
        for name, library in _LIBRARIES.findall(process.run(["ldd", path]).output):
            shutil.copy(library, pack / "lib" / name)
    for name, line in _WRAPPERS.items():
        script = f'#!/bin/sh\npack=$(dirname "$(dirname "$(readlink -f "$0")")")\n{line}\n'
        storage.write_atomically(pack / "bin" / name, script.replace("@VERSION@", python).encode(), 0o755)


def _add_imagegate(site: Path, python: str) -> None:
    """This very imagegate, with its libraries as installed beside it, or older where that Python needs so."""
    if not (installed := list(metadata.distributions(name="imagegate"))):
        raise Unavailable("pip did not install this imagegate", remedy="Pack it on a machine where pip did.")
    required = map(Requirement, installed[0].requires or [])
    needed = [one for one in required if one.marker is None and one.name not in _NOT_NEEDED_OFFLINE]
    glibc_minor = int(platform.libc_ver()[1].split(".")[1])
    target = wheels.Platform(python, platform.machine(), glibc_minor)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", f"--target={site}"]
    capped = [f"{one.name}{one.specifier & f'<={metadata.version(one.name)}'}" for one in needed]
    # pip reads markers as this Python would, and so misses what only an older one needs.
    result = process.run([*pip, *target.pip_options(), *capped, "typing-extensions"])
    if result.status:
        raise Unavailable(
            f"pip could not fetch imagegate's libraries for Python {python}",
            details=result.tail(4),
            remedy="Check --python and `pip config list`, then run the command again.",
        )
    shutil.rmtree(site / "bin", ignore_errors=True)
    package = Path(imagegate.__file__).parent
    shutil.copytree(package, site / package.name, ignore=shutil.ignore_patterns("__pycache__"))


def _add_compiler(cache: Path, toolchain: Toolchain) -> None:
    """Its wheels, where a build looks before it downloads them."""
    for wheel in fetch_wheels(toolchain):
        copy = cache / wheel.relative_to(storage.cache_dir())
        copy.parent.mkdir(parents=True, exist_ok=True)
        storage.link_or_copy(wheel, copy)


def _toolchain_with_wheels(name: str) -> Toolchain:
    toolchain = load_toolchain(Repository.find(), name)
    if not toolchain.wheels:
        raise BadInput(
            f"kernels/toolchains/{name}.yaml lists no `wheels`, so there is nothing of it to pack",
            remedy="Leave --toolchain out, and bring that compiler to the other host yourself.",
        )
    return toolchain
