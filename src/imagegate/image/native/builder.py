"""A C++ compiler that suits an image, for a kernel or a source build that names none."""

import re

from imagegate.config.recipe import Debian
from imagegate.config.toolchain import Toolchain
from imagegate.engine import containers
from imagegate.engine.client import Engine, Image
from imagegate.engine.files import ImageFiles
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.host.process import host_architecture
from imagegate.image.base import debian
from imagegate.image.names import recipe_name
from imagegate.kernels.build import no_cross_compiler
from imagegate.kernels.compilers.compiler import Compiler
from imagegate.kernels.compilers.container import container_compiler
from imagegate.kernels.compilers.host import host_compiler

_PACKAGES = ("python3", "libpython3-dev", "g++")


def cxx_compiler(name: str, toolchain: Toolchain, engine: Engine, image: Image) -> Compiler:
    """Returns the image's own g++, or else that of its Debian release, or else the host's.

    A newer g++ than the image's makes libraries that need a newer libstdc++ than it has, so the host's is last.
    """
    if builder := image if has_compiler(engine, image) else debian_builder(engine, image):
        return container_compiler(name, toolchain, engine, builder)
    if image.architecture != host_architecture():
        raise no_cross_compiler(name, image.architecture)
    return host_compiler(name, toolchain)


def has_compiler(engine: Engine, image: Image) -> bool:
    """Returns whether g++ runs in the image."""
    return containers.run(engine, containers.Job(image, ["g++", "--version"])).status == 0


def debian_builder(engine: Engine, image: Image) -> Image | None:
    """Returns the image's Debian release with g++ and Python's headers, or None if the image is not Debian."""
    with ImageFiles(engine, image) as files:
        release = (files.read("/etc/os-release") or b"").decode(errors="replace")
    fields = dict(re.findall(r'(?m)^(\w+)="?([a-z]+)"?$', release))
    if fields.get("ID") != "debian" or "VERSION_CODENAME" not in fields:
        return None
    system = Debian(
        suite=fields["VERSION_CODENAME"],
        architecture="arm64" if image.architecture == "arm64" else "amd64",
        packages=_PACKAGES,
    )
    key = fingerprint(system)
    name = recipe_name("debian-root", key)
    with storage.lock(storage.cache_dir() / "locks" / key, "installing a compiler"):
        return engine.inspect(str(name)) or debian.make_root(engine, system, name)
