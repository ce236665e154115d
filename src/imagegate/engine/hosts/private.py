"""A Docker engine of our own, for a machine that runs none. It changes no host networking."""

import os
import socket
from pathlib import Path

from imagegate import console
from imagegate.errors import Unavailable
from imagegate.hashing import sha256
from imagegate.host import process, storage
from imagegate.host.daemon import Daemon

_NO_NETWORK_CHANGES = (
    "--bridge=none",
    "--iptables=false",
    "--ip6tables=false",
    "--ip-forward=false",
    "--ip-masq=false",
)


def _daemon() -> Daemon:
    return Daemon("private Docker engine", storage.state_dir() / "engine")


def _run_folder() -> Path:
    """Not under the state folder: a socket's path has at most 107 bytes, and containerd adds to this one."""
    return Path("/run/imagegate", sha256(os.fsencode(storage.state_dir()))[:12])


def address() -> str:
    """Returns the URL of the private engine's socket, whether or not it runs."""
    return f"unix://{_run_folder()}/docker.sock"


def is_running() -> bool:
    """Returns whether the private engine's process is alive."""
    return _daemon().pid() is not None


def ensure_running() -> str:
    """Starts the private engine unless it runs, and returns its address."""
    daemon = _daemon()
    if daemon.pid() and _answers():
        return address()
    if os.geteuid() != 0:
        raise Unavailable(
            "no Docker engine answers, and only root can start a private one",
            remedy="Start Docker or Podman (set DOCKER_HOST if its socket is elsewhere), or run this as root.",
        )
    dockerd = process.require_program("dockerd", "docker.io")
    with daemon.locked():
        if daemon.pid():
            daemon.wait_until(_answers)
            return address()
        run = _run_folder()
        run.mkdir(parents=True, exist_ok=True, mode=0o700)
        (run / "docker.pid").unlink(missing_ok=True)
        # An empty file of its own keeps /etc/docker/daemon.json, written for another engine, out of this one.
        storage.write_atomically(daemon.folder / "daemon.json", b"{}")
        folders = [
            f"--config-file={daemon.folder}/daemon.json",
            f"--data-root={daemon.folder}/data",
            f"--exec-root={run}/exec",
            f"--pidfile={run}/docker.pid",
        ]
        # Where the host runs containerd, dockerd shares it; the namespace keeps our containers apart.
        namespace = f"--containerd-namespace=imagegate-{run.name}"
        # Each layer is compressed on one core, and only five at a time by default.
        uploads = f"--max-concurrent-uploads={max(5, os.cpu_count() or 1)}"
        argv = [dockerd, *_NO_NETWORK_CHANGES, *folders, namespace, uploads, f"--host={address()}"]
        path = os.pathsep.join([str(Path(dockerd).parent), os.environ.get("PATH", ""), "/usr/sbin"])
        with console.step("Starting a private Docker engine"):
            daemon.start(argv, _answers, env={"PATH": path})
    console.note(
        "No Docker engine was running, so imagegate started a private one. `invoke down` stops it.\n"
        f"To reach it yourself: export DOCKER_HOST={address()}"
    )
    return address()


def stop() -> bool:
    """Stops the private engine, and returns whether it was running. Its images stay."""
    return _daemon().stop()


def _answers() -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(2)
        try:
            connection.connect(address().removeprefix("unix://"))
            connection.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            return b" 200 " in connection.recv(64)
        except OSError:
            return False
