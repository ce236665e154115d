"""Running the embedded registry: as Debian's program or, where that is missing, as a container."""

import os
import time
from pathlib import Path

from imagegate.errors import Unavailable
from imagegate.host import process, storage
from imagegate.reference import Reference
from imagegate.registry import embedded
from imagegate.registry.credentials import engine_auth

IMAGE_VARIABLE = "IMAGEGATE_REGISTRY_IMAGE"
_IMAGE = "docker.io/library/registry:2.8.3"
_DATA = "/var/lib/registry"
_START_SECONDS = 30


def start() -> str:
    """Starts the embedded registry if need be, and returns its host and port.

    Once its images lie in a container's volume, it stays a container.
    """
    in_container = _container_mark().exists() or (
        process.find_program(embedded.PROGRAM) is None and not (embedded.folder() / "data").exists()
    )
    return embedded.start(_launch_container if in_container else None)


def stop() -> bool:
    """Stops the embedded registry, and returns whether it was running."""
    if not _container_mark().exists():
        return embedded.stop()
    from imagegate.engine import connect, service

    engine = connect.find_running()
    return engine is not None and service.remove(engine, _container_name())


def _container_mark() -> Path:
    return embedded.folder() / "container"


def _container_name() -> str:
    return f"imagegate-registry-{embedded.mark()}"


def _launch_container(port: int) -> None:
    from imagegate.engine import connect, service

    engine, name = connect.connect(), os.environ.get(IMAGE_VARIABLE) or _IMAGE
    reference = Reference.parse(name)
    try:
        image = engine.inspect(name) or engine.pull(reference, engine_auth(reference.host))
    except Unavailable as error:
        raise Unavailable(
            f"there is no registry: {embedded.PROGRAM} is not installed, and {name} cannot be pulled",
            details=error.details,
            remedy=f"Install it (on Debian: apt-get install docker-registry), name a mirror's image in "
            f"{IMAGE_VARIABLE}, or set `registry:` in imagegate.yaml.",
        ) from error
    storage.write_atomically(_container_mark(), _container_name().encode())
    container = service.start(
        engine, _container_name(), image, port, _DATA, lambda address: embedded.settings(address, _DATA)
    )
    deadline = time.monotonic() + _START_SECONDS
    while not embedded.answers(port):
        if time.monotonic() > deadline or not container.state()["Running"]:
            log = container.log().splitlines()[-8:]
            service.remove(engine, _container_name())
            raise Unavailable(
                f"the registry in {name} does not answer on 127.0.0.1:{port}",
                details=log,
                remedy="With an engine on another machine, set `registry:` in imagegate.yaml.",
            )
        time.sleep(0.05)
