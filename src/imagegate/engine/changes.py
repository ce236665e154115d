"""What has changed in a container since it was made. Its files are read as streams, and never unpacked."""

import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Literal

import docker

from imagegate.engine import containers, files
from imagegate.engine.client import Engine, Image

_DELETED = 2
# From this many files on, one request for their package or folder is quicker than one for each.
_WORTH_A_FOLDER = 16
_PACKAGE = re.compile(r".*/(?:site|dist)-packages/[^/]+|(?:/[^/]+){2,3}(?=/)")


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
        # A file in the place of one of its folders gives 500.
        if answer.status_code in (404, 500):
            containers.Container(engine, container).state()
            return None
        answer.raise_for_status()
    entry, _ = files.described(path, answer)
    if entry.is_directory:
        return PathStatus("folder", 0, entry.mode)
    return PathStatus("file" if entry.is_file else "special", entry.size, entry.mode)


def real_path(engine: Engine, container: str, path: str) -> str:
    """Returns where an absolute path leads in a container, through all its links."""
    real = "/"
    for name in filter(None, path.split("/")):
        real = posixpath.normpath(posixpath.join(real, name))
        with engine.doing(f"look for {real} in a container"):
            answer = engine.api.head(engine.url(f"containers/{container}/archive"), params={"path": real})
        if answer.ok and (target := files.described(real, answer)[1]):
            real = posixpath.normpath(posixpath.join(posixpath.dirname(real), target))
    return real


def below(engine: Engine, container: str, folder: str) -> list[str]:
    """Returns the path of everything in a folder of a container, at any depth."""
    endpoint = f"containers/{container}/archive"
    with engine.doing(f"list {folder} in a container"), engine.tar_stream(endpoint, path=folder) as archive:
        return [posixpath.join(posixpath.dirname(folder), member.name) for member in archive]


def entries(
    engine: Engine, container: str, paths: Iterable[str]
) -> Iterator[tuple[str, tarfile.TarInfo, IO[bytes] | None]]:
    """Yields each of these paths that exists, with its tar header and, for a regular file, its content.

    A link is not followed. Each content must be read before the next is asked for.
    """
    groups = defaultdict(set)
    for path in paths:
        groups[found[0] if (found := _PACKAGE.match(path)) else path].add(path)
    with engine.doing("read files from a container"):
        for folder, wanted in groups.items():
            if len(wanted) >= _WORTH_A_FOLDER:
                yield from _members(engine, container, folder, wanted)
            for path in sorted(wanted):
                yield from _members(engine, container, path, {path})


def _members(
    engine: Engine, container: str, root: str, wanted: set[str]
) -> Iterator[tuple[str, tarfile.TarInfo, IO[bytes] | None]]:
    """Leaves in `wanted` only the hard links, whose content the archive held under another name."""
    if (found := status(engine, container, root)) is None or (found.kind != "folder" and wanted != {root}):
        return
    hard_links = set()
    with engine.tar_stream(f"containers/{container}/archive", path=root) as archive:
        for member in archive:
            below = member.name.partition("/")[2]
            if (path := f"{root}/{below}" if below else root) in wanted:
                wanted.remove(path)
                if member.islnk():
                    hard_links.add(path)
                else:
                    yield path, member, archive.extractfile(member) if member.isfile() else None
            if not wanted:
                break
    wanted.clear()
    wanted.update(hard_links)


def put(engine: Engine, container: str, archive: IO[bytes]) -> None:
    """Unpacks a tar at the root of a container."""
    with engine.doing("copy files into a container"):
        engine.api.put_archive(container, "/", archive)


@contextmanager
def untouched(engine: Engine, image: Image) -> Iterator[str]:
    """Yields the ID of a container of the image that never starts, to compare with."""
    with containers.created(engine, containers.Job(image, ["/never-started"])) as container:
        yield container.id
