"""What a stage mounts: where each source lies, and whether its files have changed."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from imagegate.config.stages import BaseStage, Mount
from imagegate.engine import containers
from imagegate.engine.client import Engine
from imagegate.errors import BadInput, Unavailable
from imagegate.hashing import fingerprint, sha256_of_file
from imagegate.image.variant import Variant

# A larger file of the repository, such as a model's weights, is known by its size and time.
_LARGEST_READ = 16 << 20


def host_path(variant: Variant, mount: Mount) -> Path | None:
    """Returns the path that the mount binds, or None if its source can only be a volume's name."""
    path = variant.repository.root / mount.source
    return path if os.path.isabs(mount.source) or (mount.source and os.path.lexists(path)) else None


def mounts_of(variant: Variant, engine: Engine, stage: BaseStage) -> list[tuple[str, str]]:
    """Returns the stage's mounts as that engine takes them. A missing source never becomes an empty one."""
    return [(_source(variant, engine, stage, mount), mount.target) for mount in stage.mounts]


def _source(variant: Variant, engine: Engine, stage: BaseStage, mount: Mount) -> str:
    named = f"{variant.described_in}: the stage '{stage.name}' mounts {mount.source}"
    if path := host_path(variant, mount):
        # Docker refuses a path that its host lacks. Podman would make it.
        if engine.is_podman and containers.shares_files(engine) and not os.path.exists(path):
            raise Unavailable(f"{named}, which does not exist", remedy="Put it there, or correct `source`.")
        return mount.source if os.path.isabs(mount.source) else os.path.realpath(path)
    if not containers.has_volume(engine, mount.source):
        raise BadInput(
            f"{named}, which is neither in the repository nor a volume of the engine at {engine.host}",
            remedy="Correct `source`, add that folder to the repository, or create and fill that volume.",
        )
    return mount.source


def mounted_files(variant: Variant, stage: BaseStage) -> str:
    """Returns a hash that changes with the mounted files, or "" where this machine sees none.

    It holds their names, sizes and times. Git keeps no times, so a small file of the repository counts by its
    bytes instead, and every checkout gives the same hash.
    """
    listed = [
        (mount.target, _name(path, source), _identity(path, by_bytes=not os.path.isabs(mount.source)))
        for mount in stage.mounts
        if (source := host_path(variant, mount)) and os.path.exists(source)
        for path in _walk(source, [])
    ]
    return fingerprint(listed) if listed else ""


def reuse_key(variant: Variant, stage: BaseStage) -> str | None:
    """Returns a hash of the mounted files' names, sizes and times, or None if some cannot be seen from here.

    Unlike `mounted_files`, it changes with any write, even one that puts the size and the time back.
    """
    listed: list[object] = []
    unseen: list[OSError] = []
    for mount in stage.mounts:
        if (source := host_path(variant, mount)) is None or not os.path.exists(source):
            return None
        for path in _walk(source, unseen):
            if (found := _status(path)) is None and not os.path.islink(path):
                return None
            # A link may dangle here, and lead into another mount in the container.
            state = (found.st_size, found.st_mtime_ns, found.st_ctime_ns) if found else _link(path)
            listed.append((mount.target, _name(path, source), state))
    if unseen:
        return None
    return fingerprint(listed) if listed else ""


def _walk(source: Path, errors: list[OSError]) -> Iterator[str]:
    """The source and all that lies below it, in a fixed order. Only a link at the top is followed."""
    yield os.path.realpath(source)
    for parent, folders, files in os.walk(source, onerror=errors.append) if source.is_dir() else ():
        folders.sort()
        yield from (os.path.join(parent, name) for name in sorted([*folders, *files]))


def _name(path: str, source: Path) -> bytes:
    """As bytes, since a file's name need not be UTF-8."""
    below = os.path.join(source, "")
    return os.fsencode(path.removeprefix(below)) if path.startswith(below) else b""


def _identity(path: str, by_bytes: bool) -> object:
    found = _status(path)
    if found is None or not stat.S_ISREG(found.st_mode):
        return _link(path)
    if by_bytes and found.st_size <= _LARGEST_READ and os.access(path, os.R_OK):
        return sha256_of_file(Path(path))
    return found.st_size, found.st_mtime_ns


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _link(path: str) -> bytes:
    return os.fsencode(os.readlink(path)) if os.path.islink(path) else b""
