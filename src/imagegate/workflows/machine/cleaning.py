"""`clean`: removing imagegate's old images and cached files. Keys, results and the embedded registry stay."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

from imagegate import console
from imagegate.config.channels import parse_duration
from imagegate.config.repository import Repository
from imagegate.engine.client import Engine
from imagegate.engine.connect import connect, find_running
from imagegate.engine.store import housekeeping
from imagegate.engine.store.content import UNFINISHED
from imagegate.errors import BadInput
from imagegate.host import storage
from imagegate.image.labels import BuildLabels
from imagegate.image.names import LOCAL_PREFIX, local_name
from imagegate.workflows.results import Result, terminal_only

# IMAGEGATE_CACHE may name a folder that holds other things too, so only these are looked into.
CACHES = (
    "archives",
    "blobs",
    "kernels",
    "overlays",
    "requirements",
    "scratch",
    "scripts",
    "served",
    "surveys",
    "symbols",
    "toolchains",
    "wheels",
)
_OUR_ENTRY = re.compile(r"(abi-)?[0-9a-f]{16,64}(\.json)?")
_OUR_SCRATCH = re.compile(r"tmp\w{8}")
# What a running command is working on must stay, whatever age was asked for.
_LONGEST_COMMAND = timedelta(days=1)


class Cleaned(Result):
    """The images and cache entries that were removed, and the bytes that this freed in all."""

    images: list[str]
    cache: list[Path]
    bytes: int
    cache_bytes: int = terminal_only()


def clean(older_than: str, newest_too: bool, dry: bool) -> Cleaned:
    """Removes what is older than the duration `older_than`. A dry run estimates what that would free."""
    if (age := parse_duration(older_than or ("0s" if newest_too else "7d"))) is None:
        remedy = "Write one such as 30m, 12h or 7d."
        raise BadInput(f"--older-than: {older_than!r} is no duration", remedy=remedy)
    engine = find_running()
    # A private engine that was stopped still holds its images.
    if engine is None and not dry and (storage.state_dir() / "engine").is_dir():
        engine = connect()
    images = _old_images(engine, age, newest_too) if engine else {}
    entries = dict(_old_entries(age))
    names, in_engine, in_cache = list(images), sum(images.values()), sum(entries.values())
    if not dry:
        _remove_entries(entries)
        names, in_engine = _remove_images(engine, names, age) if engine else ([], 0)
    if engine and not engine.private and names:
        console.note(
            "The engine's build cache is shared with others, and stays. `docker builder prune` empties it."
        )
    return Cleaned(names, list(entries), in_engine + in_cache, in_cache)


def _old_images(engine: Engine, age: timedelta, newest_too: bool) -> dict[str, int]:
    """The size of each, by name. Never one that a container uses, or that the repository's pins name."""
    bases, builds = _pinned()
    now, seen, old = datetime.now(timezone.utc), set(), {}
    for image in housekeeping.tagged_images(engine, LOCAL_PREFIX):
        family = image.name.rpartition(":")[0]
        labels = BuildLabels.read(image.labels)
        build = (labels.variant, labels.pins)
        if family == UNFINISHED:
            is_old = now - image.time >= max(age, _LONGEST_COMMAND)
        else:
            is_old = now - image.time >= age and (newest_too or family in seen)
        if is_old and not (image.in_use or image.name in bases or build in builds):
            old[image.name] = image.own_bytes
        # Of several builds of the pinned files, the newest is the one in use.
        builds.discard(build)
        seen.add(family)
    return old


def _remove_images(engine: Engine, names: list[str], age: timedelta) -> tuple[list[str], int]:
    before = housekeeping.used_bytes(engine)
    removed = [name for name in names if engine.remove(name)]
    if engine.private:
        housekeeping.prune_build_cache(engine, age)
    return removed, max(before - housekeeping.used_bytes(engine), 0)


def _old_entries(age: timedelta) -> Iterator[tuple[Path, int]]:
    """Cached files and folders of which nothing was written or read for that long, with their sizes."""
    now = datetime.now(timezone.utc).timestamp()
    for name in CACHES:
        shape, least = (_OUR_SCRATCH, max(age, _LONGEST_COMMAND)) if name == "scratch" else (_OUR_ENTRY, age)
        for path in sorted(p for p in (storage.cache_dir() / name).glob("*") if shape.fullmatch(p.name)):
            # Another command may remove it meanwhile.
            with contextlib.suppress(FileNotFoundError):
                below = (Path(folder, file) for folder, _, files in os.walk(path) for file in files)
                files = list(map(os.lstat, below if path.is_dir() and not path.is_symlink() else [path]))
                used = max((max(f.st_atime, f.st_mtime) for f in files), default=path.lstat().st_mtime)
                if now - used >= least.total_seconds():
                    yield path, sum(file.st_size for file in files)


def _remove_entries(entries: Iterable[Path]) -> None:
    """Each is moved away first, so that no command ever finds half of one."""
    with storage.scratch_directory() as bin_:
        for number, entry in enumerate(entries):
            with contextlib.suppress(FileNotFoundError):
                entry.rename(bin_ / str(number))


def _pinned() -> tuple[set[str], set[tuple[str, str]]]:
    """The names of the pinned bases, and the labels of the pinned builds."""
    if (repository := Repository.find_if_any()) is None:
        return set(), set()
    bases, builds = set(), set()
    for name in repository.variant_names():
        if pins := repository.pins_if_any(name):
            base = pins.base
            made = local_name(f"base/{base.recipe.lower()}", base.hash) if base.recipe and base.hash else None
            bases.add(str(made or base.reference))
            builds.add((name, pins.build_hash()))
    return bases, builds
