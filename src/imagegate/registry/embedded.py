"""The registry that imagegate runs on loopback when none is configured."""

import http.client
import json
import socket
from collections.abc import Callable
from pathlib import Path

from imagegate import console
from imagegate.hashing import sha256
from imagegate.host import process, storage
from imagegate.host.daemon import Daemon

PROGRAM = "docker-registry"
# Tells this registry from whatever else may have taken its port.
_MARK_HEADER = "X-Imagegate-Registry"


def folder() -> Path:
    """Returns the folder of the registry's data, port and log."""
    return storage.state_dir() / "registry"


def mark() -> str:
    """Returns the header value by which this state folder's registry is recognised."""
    return sha256(bytes(folder()))[:16]


def daemon() -> Daemon:
    """Returns the handle of the registry's process, whether or not it runs."""
    return Daemon("embedded registry", folder())


def was_ever_started() -> bool:
    """Returns whether the registry has run before, and so may hold images."""
    return (folder() / "port").exists()


def running_host() -> str | None:
    """Returns the registry's host and port if it answers, and else None."""
    port = _kept_port()
    return f"127.0.0.1:{port}" if port and answers(port) else None


def start(launch: Callable[[int], None] | None = None) -> str:
    """Returns the registry's host and port, once it answers.

    `launch(port)` starts it in another way than Debian's program.
    """
    if host := running_host():
        return host
    with daemon().locked():
        if host := running_host():
            return host
        port = _kept_port()
        if port and daemon().pid():
            daemon().wait_until(lambda: answers(port))
            return f"127.0.0.1:{port}"
        chosen = _free_port(port or 0)
        storage.write_atomically(folder() / "port", str(chosen).encode())
        (launch or _launch_program)(chosen)
    console.note(f"Started the embedded registry on 127.0.0.1:{chosen}. `invoke down` stops it.", "dim")
    return f"127.0.0.1:{chosen}"


def stop() -> bool:
    """Stops the registry, and returns whether it was running. Its images stay."""
    return daemon().stop()


def settings(address: str, data: str) -> dict[str, str]:
    """Returns the registry's configuration, as the variables that override its file. Each is read as YAML."""
    return {
        "REGISTRY_HTTP_ADDR": address,
        "REGISTRY_HTTP_HEADERS": f"{{{_MARK_HEADER}: ['{mark()}']}}",
        "REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY": "'" + data.replace("'", "''") + "'",
        "REGISTRY_STORAGE_DELETE_ENABLED": "true",
        # Else it writes two lines for each request, to a log that nothing rotates.
        "REGISTRY_LOG_LEVEL": "error",
        "REGISTRY_LOG_ACCESSLOG_DISABLED": "true",
    }


def answers(port: int) -> bool:
    """Returns whether this registry, and no other server, listens on the port."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/v2/")
        return connection.getresponse().getheader(_MARK_HEADER) == mark()
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def _launch_program(port: int) -> None:
    program = process.require_program(PROGRAM, "docker-registry")
    config = folder() / "config.yml"
    data = str(folder() / "data")
    # The file names the data too, for `docker-registry garbage-collect`.
    content = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": data}}}
    storage.write_atomically(config, json.dumps(content, ensure_ascii=False).encode())
    variables = [f"{name}={value}" for name, value in settings(f"127.0.0.1:{port}", data).items()]
    # A clean environment: it takes every REGISTRY_* for a setting, and Podman's REGISTRY_AUTH_FILE stops it.
    daemon().start(["env", "-i", *variables, program, "serve", str(config)], lambda: answers(port))


def _kept_port() -> int | None:
    try:
        port = int((folder() / "port").read_text())
    except (FileNotFoundError, ValueError):
        return None
    return port if 0 < port < 65536 else None


def _free_port(preferred: int) -> int:
    """The same port as before if it can be had, so that references to its images stay good."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
