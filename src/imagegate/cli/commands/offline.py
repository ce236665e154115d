"""`offline-pack` and `offline-base`: releasing on a host with no network."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed, required
from imagegate.workflows.offline import base, pack


@command(
    "imagegate offline-pack --python=3.12 --toolchain=nvcc-13.0",
    python="The other host's version of Python, such as 3.12.",
    out="The .tar.xz or .tar file to write.",
    toolchain="Also pack the pinned wheels of this file of kernels/toolchains/. May be repeated.",
)
def offline_pack(
    python: str = "", out: str = "imagegate-offline.tar.xz", toolchain: Sequence[str] = (), dry: bool = False
) -> pack.OfflinePack:
    """Pack imagegate, a Docker engine and a registry into one archive, for a host with no network.

    Run it on a Debian machine that has docker.io, docker-registry and a package index. The other host needs the
    same processor, and a glibc no older than this one's. There, unpack it and put imagegate-offline/bin on PATH.
    """
    made = pack.write(out, required("python", python), listed(toolchain), dry)
    console.say(f"{made.file}: {console.size(made.bytes)}" if made.bytes else f"Would write {made.file}")
    return made


@command(
    "imagegate offline-base host-torch:1 --package=torch --package=transformers --without=triton",
    positional="name",
    name="The image's name, given as the first word.",
    package="An installed package, which brings all that it requires. May be repeated.",
    without="Leave out this package, which another requires. May be repeated.",
    omit="Leave out the files that match this pattern, such as '*/libcusolverMg.so*'. May be repeated.",
    compiler="Add this host's C compiler and the packages' headers, which Triton needs to launch a kernel.",
)
def offline_base(
    name: str = "",
    package: Sequence[str] = (),
    without: Sequence[str] = (),
    omit: Sequence[str] = (),
    compiler: bool = False,
    dry: bool = False,
) -> base.OfflineBase:
    """Make a local base image from the Python that runs imagegate, for a host that can pull none.

    The image holds that Python, the named packages and the system libraries that they need, each at the path
    that it has here. The GPU's driver stays out, because a stage gets it with the device.
    """
    required("package", "".join(listed(package)))
    made = base.make(name, listed(package), listed(without), omit, compiler, dry)
    if made.bytes:
        console.say(f"{name}: {console.size(made.bytes)}. Next: imagegate pin --base={name}")
    else:
        console.say(f"Would make {name} from {made.files} files.")
    return made
