"""Finding the engine: the one that the user chose, else one that runs here, else a private one."""

import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import docker
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.utils import kwargs_from_env
from docker.utils.config import load_general_config

from imagegate.config.cluster import cluster_address
from imagegate.engine import containers
from imagegate.engine.client import READ_TIMEOUT, Engine
from imagegate.engine.hosts import contexts, private
from imagegate.engine.hosts.contexts import Endpoint
from imagegate.engine.hosts.ssh import Tunnel
from imagegate.errors import Unavailable

_CONNECT_TIMEOUT = 20
_CONNECTIONS = 32

_engines: dict[str | None, Engine] = {}
_silent: set[str | None] = set()
_lock = threading.Lock()


def connect(runs_on: str | None = None) -> Engine:
    """Returns the engine that `runs_on` names (a Docker context or a host URL), or else this machine's.

    Where none runs, a private one is started. Containers that a killed command left are removed.
    """
    runs_on = _named_engine(runs_on)
    with _lock:
        if runs_on not in _engines:
            engine = find_running(runs_on) or _open_private()
            containers.remove_orphans(engine)
            _engines[runs_on] = engine
        return _engines[runs_on]


def connect_if_running(runs_on: str | None = None) -> Engine | None:
    """Returns what `connect` would, or None if that engine does not answer, or would have to be started."""
    runs_on = _named_engine(runs_on)
    with _lock:
        if runs_on not in _engines and runs_on not in _silent:
            _silent.add(runs_on)
            with suppress(Unavailable):
                if engine := find_running(runs_on):
                    containers.remove_orphans(engine)
                    _engines[runs_on] = engine
        return _engines.get(runs_on)


def find_running(runs_on: str | None = None) -> Engine | None:
    """Returns the engine as `connect` does, or None if none runs. An engine that was asked for by name must answer."""
    if runs_on := _named_engine(runs_on):
        return _open(Endpoint(runs_on), "runs_on") if "://" in runs_on else _open_context(runs_on)
    if host := os.environ.get("DOCKER_HOST"):
        return _open(Endpoint(host), "DOCKER_HOST")
    context = os.environ.get("DOCKER_CONTEXT") or load_general_config().get("currentContext")
    if context and context != "default":
        return _open_context(context)
    # Once it runs it stays in use, or the images in it would seem to vanish when another engine starts.
    if private.is_running():
        return _open_private()
    return _open_usual_socket()


def stop_containers() -> None:
    """Removes this process's containers on every engine, which frees the threads that wait for them."""
    for engine in list(_engines.values()):
        containers.remove_own(engine)


def _named_engine(runs_on: str | None) -> str | None:
    """A cluster runs only stages, so all else of its variant stays here. `default` is Docker's word for here."""
    return None if runs_on == "default" or cluster_address(runs_on) else runs_on


def _open_usual_socket() -> Engine | None:
    runtime = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    sockets = ["/var/run/docker.sock", f"{runtime}/docker.sock", f"{runtime}/podman/podman.sock"]
    for path in filter(os.path.exists, sockets):
        if not os.access(path, os.R_OK | os.W_OK):
            raise Unavailable(
                f"you may not use the Docker engine at {path}",
                remedy=f"Join the group '{Path(path).group()}' and log in again, or set DOCKER_HOST.",
            )
        try:
            return _open(Endpoint(f"unix://{path}"), path)
        except Unavailable:
            continue  # a socket that a stopped engine left behind
    return None


def _open_private() -> Engine:
    return _open(Endpoint(private.ensure_running()), "the private engine")


def _open_context(name: str) -> Engine:
    return _open(contexts.endpoint(name), f"the Docker context '{name}'")


def _open(endpoint: Endpoint, named_by: str) -> Engine:
    host, tls, tunnel = endpoint.host, endpoint.tls, None
    try:
        tunnel = Tunnel(host) if host.startswith("ssh://") else None
        if tls is None and host.startswith("tcp://"):
            tls = kwargs_from_env().get("tls")
        client = partial(docker.APIClient, tunnel.address if tunnel else host, tls=tls or False)
        # version="auto" would drop the rest of this answer, for which the engine runs several programs.
        with client(version=MINIMUM_DOCKER_API_VERSION, timeout=_CONNECT_TIMEOUT) as first:
            version = first.version(api_version=False)
        api = client(version=version["ApiVersion"], timeout=READ_TIMEOUT, max_pool_size=_CONNECTIONS)
    except (docker.errors.DockerException, OSError, ValueError, KeyError, TypeError) as error:
        raise Unavailable(
            f"no engine answers at {host} ({named_by})",
            details=(tunnel and tunnel.complaints()) or [str(error)],
            remedy="Start that engine, or name another. With none named, imagegate finds or starts one.",
        ) from error
    selection = {"DOCKER_HOST": host, "DOCKER_CONTEXT": "", **endpoint.tls_env}
    return Engine(api, host, version, selection, private=host == private.address())
