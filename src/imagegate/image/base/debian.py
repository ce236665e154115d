"""A minimal Debian system: from the host's apt mirror, or else from Debian's own image."""

import os
import re
from pathlib import Path

from imagegate import console
from imagegate.config.recipe import Debian
from imagegate.engine import builder
from imagegate.engine.client import Engine, Image
from imagegate.engine.store.loading import load_layers
from imagegate.errors import Unavailable
from imagegate.hashing import sha256_of_file
from imagegate.host import process, storage, wheels
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.wheels.install import MACHINES
from imagegate.reference import Reference

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DEFAULT_MIRROR = "http://deb.debian.org/debian"
_LEFT_OUT = ("/usr/share/man/*", "/usr/share/locale/*", "/usr/share/info/*")
_LEAVE_OUT = 'rm -rf "$1"{pattern} && echo "path-exclude={pattern}" >> "$1"/etc/dpkg/dpkg.cfg.d/99imagegate'
# Of each suite: its Python, and the minor version of its glibc.
_SUITES = {"bookworm": ("3.11", 36), "trixie": ("3.13", 41)}


def likely_platform(debian: Debian) -> wheels.Platform | None:
    """Returns what wheels for this system must suit, if that is known before it exists. It is only a hint."""
    if debian.suite not in _SUITES or debian.architecture not in MACHINES:
        return None
    python, glibc_minor = _SUITES[debian.suite]
    return wheels.Platform(python, MACHINES[debian.architecture], glibc_minor)


def can_bootstrap() -> bool:
    """Returns whether mmdebstrap can run here. Without root it needs id maps that many hosts do not offer."""
    return os.geteuid() == 0 and process.find_program("apt-get") is not None


def make_root(engine: Engine, debian: Debian, name: Reference) -> Image:
    """Returns a new image of a minimal Debian system, tagged as `name`."""
    if can_bootstrap() and not os.environ.get("IMAGEGATE_DEBIAN_IMAGE"):
        return _bootstrap(engine, debian, name)
    return _from_image(engine, debian, name)


def _bootstrap(engine: Engine, debian: Debian, name: Reference) -> Image:
    mmdebstrap = process.require_program("mmdebstrap", "mmdebstrap debian-archive-keyring")
    with storage.scratch_directory() as folder, console.step(f"Installing Debian {debian.suite}") as step:
        archive = folder / "root.tar"
        argv = [
            *(mmdebstrap, "--variant=essential", f"--architectures={debian.architecture}"),
            *(f"--include={package}" for package in debian.packages),
            # Not by --dpkgopt, which sends every package through a slow filter.
            *(f"--customize-hook={_LEAVE_OUT.format(pattern=pattern)}" for pattern in _LEFT_OUT),
            # The host's mirror is its own business, and must not travel in the image.
            '--customize-hook=rm -f "$1"/etc/apt/sources.list "$1"/etc/resolv.conf "$1"/etc/hostname',
            *(debian.suite, str(archive), *sources(debian.suite)),
        ]
        result = process.run(argv, on_line=lambda line: setattr(step, "detail", line))
        if result.status:
            raise Unavailable(
                f"mmdebstrap could not install Debian {debian.suite}",
                details=result.tail(8),
                remedy="Check the recipe's package names, and that `apt-get update` works on this host. "
                "Another processor's Debian needs the packages arch-test and qemu-user-static.",
            )
        step.detail = "importing"
        # Docker 20.10's `import` would call any root its own architecture's.
        layers, settings = (
            {archive: f"sha256:{sha256_of_file(archive)}"},
            {"Env": [f"PATH={_PATH}"], "Cmd": ["/bin/sh"]},
        )
        return load_layers(engine, name, layers, settings, debian.architecture, f"mmdebstrap {debian.suite}")


def sources(suite: str) -> list[str]:
    """Returns the apt sources of `suite` on the host's Debian mirrors. The host's other sources stay out."""
    listed = process.run(["apt-get", "indextargets", "--format", "$(ORIGIN)|$(LABEL)|$(REPO_URI)"]).output
    mirrors = dict(re.findall(r"^Debian\|(Debian|Debian-Security)\|(\S+)$", listed, re.MULTILINE))
    main = mirrors.get("Debian", _DEFAULT_MIRROR)
    security = mirrors.get("Debian-Security", None if mirrors else f"{_DEFAULT_MIRROR}-security")
    has_security = security and suite not in ("sid", "unstable")
    return [f"deb {main} {suite} main", *([f"deb {security} {suite}-security main"] if has_security else [])]


def _from_image(engine: Engine, debian: Debian, name: Reference) -> Image:
    start = os.environ.get("IMAGEGATE_DEBIAN_IMAGE") or f"docker.io/library/debian:{debian.suite}-slim"
    console.note(f"Starting from the image {start}; IMAGEGATE_DEBIAN_IMAGE names another.")
    script = (
        f'. /etc/os-release && [ "$VERSION_CODENAME" = {debian.suite} ] && apt-get update'
        ' && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"'
        " && rm -rf /var/lib/apt/lists/*"
    )
    steps = [
        f"FROM --platform=linux/{debian.architecture} {start}",
        instructions.exec_form("RUN", ["/bin/sh", "-c", script, "sh", *debian.packages]),
    ]
    with storage.scratch_directory() as folder:
        Path(folder, "Dockerfile").write_text("\n".join(steps) + "\n")
        title = f"Installing packages on Debian {debian.suite}"
        return builder.build(
            engine,
            folder,
            lambda _: name,
            title,
            builder.Options(network=True, architecture=debian.architecture),
        )
