"""A server in a container that outlives the command, listens on loopback alone, and keeps its data."""

from collections.abc import Callable, Mapping

import docker

from imagegate.engine.client import Engine, Image
from imagegate.engine.containers import Container


def start(
    engine: Engine, name: str, image: Image, port: int, data: str, env: Callable[[str], Mapping[str, str]]
) -> Container:
    """Starts the server in place of any container of this name, and returns its container.

    `env` is given the address to listen on. The folder `data` is a volume that is called `name` too.
    """
    remove(engine, name)
    with engine.doing(f"start {name}"):
        # A published port also reaches the host from Docker Desktop's machine, and from a rootless engine.
        has_bridge = any(network["Driver"] == "bridge" for network in engine.api.networks())
        container = engine.api.create_container(
            image.handle,
            name=name,
            environment=dict(env(f"{'0.0.0.0' if has_bridge else '127.0.0.1'}:{port}")),
            ports=[port] if has_bridge else None,
            host_config=engine.api.create_host_config(
                binds=[f"{name}:{data}"],
                network_mode="bridge" if has_bridge else "host",
                port_bindings={port: ("127.0.0.1", port)} if has_bridge else None,
            ),
            use_config_proxy=False,
        )["Id"]
        engine.api.start(container)
    return Container(engine, container)


def remove(engine: Engine, name: str) -> bool:
    """Removes the container, and returns whether there was one. Its volume stays."""
    with engine.doing(f"remove {name}"):
        try:
            engine.api.remove_container(name, force=True)
        except docker.errors.NotFound:
            return False
    return True
