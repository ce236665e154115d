"""What has changed in a container since it was made. Files are read into memory, and never unpacked."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import docker

from imagegate.engine import containers, files
from imagegate.engine.client import Engine, Image

_DELETED = 2


@dataclass(frozen=True)
class Listed:
    """A container, as the engine lists it."""

    id: str
    name: str
    image_id: str
    running: bool
    # The image's, and the container's own.
    labels: dict[str, str]


@dataclass(frozen=True)
class PathStatus:
    """The kind, size and permission bits of a path in a container."""

    kind: Literal["file", "folder", "special"]
    size: int
    mode: int


def find(engine: Engine, name: str) -> Listed | None:
    """Returns the container with this name or ID, or None."""
    with engine.doing(f"inspect the container {name}"):
        try:
            found = engine.api.inspect_container(name)
        except docker.errors.NotFound:
            return None
    labels = found["Config"].get("Labels") or {}
    return Listed(found["Id"], found["Name"].lstrip("/"), found["Image"], found["State"]["Running"], labels)


def labelled(engine: Engine, label: str) -> list[Listed]:
    """Returns the containers with this `KEY=VALUE`, newest first, but for those that a command is using."""
    with engine.doing("list containers"):
        listed = engine.api.containers(all=True, filters={"label": label})
    found = (find(engine, each["Id"]) for each in listed if containers.OWNER_LABEL not in each["Labels"])
    return [container for container in found if container]


def changed_paths(engine: Engine, container: str) -> dict[str, bool]:
    """Returns each changed path, and whether it still exists.

    Mounts, and the folders that lead to one, are left out.
    """
    with engine.doing("list a container's changes"):
        changes = engine.api.diff(container) or []
        mounts = engine.api.inspect_container(container).get("Mounts") or []
    hidden = {posixpath.dirname(change["Path"]) for change in changes} | {m["Destination"] for m in mounts}
    return dict(sorted((c["Path"], c["Kind"] != _DELETED) for c in changes if c["Path"] not in hidden))


def status(engine: Engine, container: str, path: str) -> PathStatus | None:
    """Returns what stands at `path` in a container, or None. A link is not followed."""
    with engine.doing(f"look for {path} in a container"):
        answer = engine.api.head(engine.url(f"containers/{container}/archive"), params={"path": path})
        if answer.status_code == 404:
            return None
        answer.raise_for_status()
    entry, _ = files.described(path, answer)
    if entry.is_directory:
        return PathStatus("folder", 0, entry.mode)
    return PathStatus("file" if entry.is_file else "special", entry.size, entry.mode)


def read(engine: Engine, container: str, path: str) -> dict[str, bytes]:
    """Returns the bytes of the regular file at `path`, or of each one below it, by absolute path."""
    endpoint = f"containers/{container}/archive"
    with engine.doing(f"read {path} from a container"), engine.tar_stream(endpoint, path=path) as archive:
        found = containers.regular_files(archive)
        return {posixpath.join(posixpath.dirname(path), name): data for name, data in found}


@contextmanager
def untouched(engine: Engine, image: Image) -> Iterator[str]:
    """Yields the ID of a container of the image that never starts, to compare with."""
    with containers.created(engine, containers.Job(image, ["/never-started"])) as container:
        yield container.id
