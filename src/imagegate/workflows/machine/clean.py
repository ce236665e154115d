"""Which of imagegate's images and cached files are old. Keys, results and the embedded registry never are."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from imagegate.config.repository import Repository
from imagegate.engine import housekeeping
from imagegate.engine.builder import UNFINISHED
from imagegate.engine.client import Engine
from imagegate.engine.connect import connect, find_running
from imagegate.engine.housekeeping import Tagged
from imagegate.host import storage
from imagegate.image.labels import BuildLabels
from imagegate.image.names import LOCAL_PREFIX, local_name

# IMAGEGATE_CACHE may name a folder that holds other things too, so only these are looked into.
CACHES = ("blobs", "kernels", "overlays", "scratch", "surveys", "symbols", "toolchains", "wheels")
_OUR_ENTRY = re.compile(r"(abi-)?[0-9a-f]{16,64}(\.json)?")
_OUR_SCRATCH = re.compile(r"tmp\w{8}")
# What a running command is working on must stay, whatever age was asked for.
_LONGEST_COMMAND = timedelta(days=1)


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    size: int


def engine_to_clean(dry: bool) -> Engine | None:
    """The one that runs. A private one that was stopped still holds its images, so it is started."""
    engine = find_running()
    return connect() if engine is None and not dry and (storage.state_dir() / "engine").is_dir() else engine


def old_images(
    engine: Engine, repository: Repository | None, age: timedelta, newest_too: bool
) -> list[Tagged]:
    """Never one that a container uses, or that the repository's pins name."""
    bases, builds = _pinned(repository) if repository else (set(), set())
    now, seen, old = datetime.now(timezone.utc), set(), []
    for image in housekeeping.tagged_images(engine, LOCAL_PREFIX):
        family = image.name.rpartition(":")[0]
        labels = BuildLabels.read(image.labels)
        build = (labels.variant, labels.pins)
        if family == UNFINISHED:
            is_old = now - image.time >= max(age, _LONGEST_COMMAND)
        else:
            is_old = now - image.time >= age and (newest_too or family in seen)
        if is_old and not (image.in_use or image.name in bases or build in builds):
            old.append(image)
        # Of several builds of the pinned files, the newest is the one in use.
        builds.discard(build)
        seen.add(family)
    return old


def old_entries(age: timedelta) -> Iterator[CacheEntry]:
    """Cached files and folders of which nothing was written or read for that long."""
    now = datetime.now(timezone.utc).timestamp()
    for name in CACHES:
        shape, least = (_OUR_SCRATCH, max(age, _LONGEST_COMMAND)) if name == "scratch" else (_OUR_ENTRY, age)
        for path in sorted((storage.cache_dir() / name).glob("*")):
            # Another command may remove it meanwhile.
            with contextlib.suppress(FileNotFoundError):
                if not shape.fullmatch(path.name):
                    continue
                below = (Path(folder, file) for folder, _, files in os.walk(path) for file in files)
                files = [
                    file.lstat() for file in (below if path.is_dir() and not path.is_symlink() else [path])
                ]
                used = max((max(f.st_atime, f.st_mtime) for f in files), default=path.lstat().st_mtime)
                if now - used >= least.total_seconds():
                    yield CacheEntry(path, sum(file.st_size for file in files))


def remove_entries(entries: list[CacheEntry]) -> None:
    """Each is moved away first, so that no command ever finds half of one."""
    with storage.scratch_directory() as bin_:
        for number, entry in enumerate(entries):
            with contextlib.suppress(FileNotFoundError):
                entry.path.rename(bin_ / str(number))


def _pinned(repository: Repository) -> tuple[set[str], set[tuple[str, str]]]:
    """The names of the pinned bases, and the labels of the pinned builds."""
    bases, builds = set(), set()
    for name in repository.variant_names():
        if pins := repository.pins_if_any(name):
            base = pins.base
            made = local_name(f"base/{base.recipe.lower()}", base.hash) if base.recipe and base.hash else None
            bases.add(str(made or base.reference))
            builds.add((name, pins.build_hash()))
    return bases, builds
