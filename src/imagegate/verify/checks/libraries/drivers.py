"""Driver libraries that would load from the image, in place of the host's, by the variant's doing."""

import posixpath
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from imagegate.binary.elf.search import Loaded
from imagegate.image.inspect.baseline import Baseline, Driver
from imagegate.image.inspect.probes.drivers import ROUTES, is_driver
from imagegate.verify.checks.image_tree import ImageTree
from imagegate.verify.checks.libraries.settings import LibrariesStage


@dataclass(frozen=True)
class DriverCopy:
    """A file of the image that the loader would take for the driver library `name`."""

    name: str
    path: str
    route: str


def introduced_drivers(
    stage: LibrariesStage,
    tree: ImageTree,
    base: Baseline,
    by_name: Mapping[str, Driver],
    loaded: Collection[Loaded],
    added: Collection[str],
) -> Iterator[DriverCopy]:
    """Yields each copy that the variant added or put first.

    `by_name` is what a bare `dlopen` finds, `loaded` is what the stage's libraries bring in, and `added` are the
    real paths of the variant's own files.
    """
    for name, found in by_name.items():
        old = base.drivers.get(name)
        same = old is not None and (old.path, old.sha256) == (found.path, found.sha256)
        # In a stage with a GPU, the probe also sees the host's files.
        if tree.real_file(found.path) and not (old and same and _rank(found) >= _rank(old)):
            yield DriverCopy(name, found.path, found.route)
    for library in loaded:
        names = (posixpath.basename(library.path), library.elf.soname or "")
        name = next((name for name in names if is_driver(name, stage.driver_patterns)), "")
        if not name or any(found.path == library.real for found in by_name.values()):
            continue
        asker = library.parent.real if library.parent else ""
        is_new = base.driver_files.get(library.real) != tree.sha256(library.real)[:16]
        if is_new or asker in added:
            yield DriverCopy(name, library.real, asker or "the server")


def refusals(stage: LibrariesStage, copies: Collection[DriverCopy]) -> list[str]:
    """Returns one line for each file among `copies` that the stage does not accept under any of its names."""
    accepted = {copy.path for copy in copies for entry in stage.accepts if _accepts(entry, copy)}
    # The soname, such as libcuda.so.1, is the shortest name that has a number.
    worst_first = sorted(copies, key=lambda copy: (not copy.name.endswith(".so"), -len(copy.name)))
    return [
        f"the driver library {copy.name} resolves to {copy.path} in the image, through {copy.route}. The variant "
        "added that copy or put it first, so it can win over the host's driver. Remove it from the search path, "
        f"or for forward compatibility give this stage `accepts: [{copy.name}]`"
        for copy in {copy.path: copy for copy in worst_first}.values()
        if copy.path not in accepted
    ]


def _accepts(entry: str, copy: DriverCopy) -> bool:
    if entry.startswith("/"):
        return fnmatchcase(f"{copy.path}/", f"{entry.rstrip('/')}/*")
    return fnmatchcase(f"{copy.name}.", f"{entry}.*")


def _rank(driver: Driver) -> int:
    return ROUTES.index(driver.route)
