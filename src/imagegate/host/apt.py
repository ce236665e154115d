"""Installing Debian packages: as root, or through sudo once the user has agreed."""

import os
import subprocess
import sys
from collections.abc import Sequence

from imagegate import console
from imagegate.errors import Unavailable
from imagegate.host import process

# Debian starts this one as a service on every interface. imagegate runs its own, on loopback.
_REGISTRY = "docker-registry"


def is_available() -> bool:
    """Returns whether this machine has apt."""
    return process.find_program("apt-get") is not None


def install(packages: Sequence[str], if_offered: Sequence[str] = ()) -> None:
    """Installs the packages, and those of `if_offered` that this release of Debian has. Raises Unavailable."""
    as_root = _consent(packages)

    def apt(title: str, *arguments: str) -> process.Completed:
        argv = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-q", *arguments]
        with console.step(title) as step:
            if as_root:
                # sudo asks for its password, and remembers it, on this terminal alone.
                done = subprocess.run(
                    argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
                )
                return process.Completed(done.returncode, done.stdout)
            return process.run(argv, on_line=lambda line: setattr(step, "detail", line))

    # One unreachable source fails the update, and need not fail the install.
    apt("Updating the package lists", "update")
    wanted = [*packages, *filter(_is_offered, if_offered)]
    result = apt(f"Installing {', '.join(wanted)}", "install", "--yes", "--no-install-recommends", *wanted)
    if result.status:
        raise Unavailable(
            f"apt could not install {', '.join(wanted)}",
            details=result.tail(8),
            remedy="Mend that, and try again.",
        )
    if _REGISTRY in packages and os.path.isdir("/run/systemd/system"):
        subprocess.run(
            [*as_root, "systemctl", "disable", "--now", _REGISTRY], capture_output=True, check=False
        )


def _consent(packages: Sequence[str]) -> list[str]:
    """What to put before a command that needs root."""
    names = " ".join(packages)
    console.note(f"These system packages are missing: {names}")
    if is_available() and os.geteuid() == 0:
        return []
    if is_available() and process.find_program("sudo") and sys.stdin.isatty():
        console.note("Install them with sudo? [y/N]")
        if sys.stdin.readline().strip().lower() in ("y", "yes") and subprocess.call(["sudo", "-v"]) == 0:
            return ["sudo"]
    raise Unavailable(
        f"system packages are missing: {names}",
        remedy=f"Install them (on Debian: sudo apt-get install {names}), and run the command again.",
    )


def _is_offered(package: str) -> bool:
    policy = process.run(["apt-cache", "policy", package], env={"LC_ALL": "C"}).output
    return "Candidate:" in policy and "Candidate: (none)" not in policy
