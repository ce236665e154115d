"""Where glibc's loader looks for a library, in the order of ld.so(8)."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from imagegate.binary.elf.dynamic import Elf
from imagegate.binary.elf.layout import Machine
from imagegate.binary.elf.tree import FileTree
from imagegate.binary.probes import loader_cache

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)(?!\w)|\{(ORIGIN|LIB|PLATFORM)\})")
_DEBIAN_FOLDERS = {"ppc64le": "powerpc64le-linux-gnu", "arm": "arm-linux-gnueabihf"}


@dataclass(frozen=True, eq=False)
class Loaded:
    """An object in a process."""

    # As it was found. $ORIGIN is this path's folder, even where the file is a link to another.
    path: str
    real: str
    elf: Elf
    # The object that first asked for it.
    parent: "Loaded | None" = None

    def lineage(self) -> Iterator["Loaded"]:
        """Yields this object, then the one that asked for it, and so on."""
        current: Loaded | None = self
        while current:
            yield current
            current = current.parent


@dataclass(frozen=True)
class Search:
    """The files and the environment in which the loader looks for libraries."""

    tree: FileTree
    machine: Machine
    # The value of LD_LIBRARY_PATH.
    library_path: str = ""
    working_directory: str = "/"

    def candidates(self, name: str, requester: Loaded | None, program: Loaded | None) -> Iterator[str]:
        """Yields the paths that the loader tries for `name`, in order. The cache is read only if need be."""
        if "/" in name:
            yield self._expand(name, requester)
            return
        for folder in self.own_folders(requester, program):
            yield posixpath.join(folder, name)
        skips_defaults = requester is not None and requester.elf.skips_default_folders
        for path in self.cache.get(name, ()):
            if not (skips_defaults and path.startswith(tuple(f"{f}/" for f in self._default_folders))):
                yield path
        if not skips_defaults:
            yield from (f"{folder}/{name}" for folder in self._default_folders)

    def own_folders(self, requester: Loaded | None, program: Loaded | None) -> Sequence[str]:
        """Returns the folders that come before the cache: RPATH, LD_LIBRARY_PATH and RUNPATH."""
        lists: list[tuple[str | None, Loaded | None]] = []
        # RPATH is inherited and RUNPATH is not. An object that has a RUNPATH uses no RPATH, and lends none.
        if requester and requester.elf.runpath is None:
            lenders = [*requester.lineage(), *filter(None, [program])]
            lists += [(lender.elf.rpath, lender) for lender in lenders if lender.elf.runpath is None]
        lists.append((self.library_path.replace(";", ":"), program))
        if requester:
            lists.append((requester.elf.runpath, requester))
        folders = (self._expand(item, owner) for text, owner in lists if text for item in text.split(":"))
        return list(dict.fromkeys(folders))

    @cached_property
    def cache(self) -> dict[str, list[str]]:
        """Returns the paths that /etc/ld.so.cache lists for each library name."""
        real = self.tree.real_file(loader_cache.PATH)
        return loader_cache.parse(self.tree.read(real), self.machine.little_endian) if real else {}

    @cached_property
    def _library_folder(self) -> str:
        """What $LIB stands for. It is compiled into the loader, and libc lies there."""
        debian = "lib/" + _DEBIAN_FOLDERS.get(str(self.machine), f"{self.machine}-linux-gnu")
        for folder in (debian, "lib64"):
            if any(self.tree.real_file(f"{top}/{folder}/libc.so.6") for top in ("", "/usr")):
                return folder
        return "lib"

    @cached_property
    def _default_folders(self) -> list[str]:
        folders = ["lib64"] if self._library_folder == "lib64" else [self._library_folder, "lib"]
        return [f"{top}/{folder}" for folder in dict.fromkeys(folders) for top in ("", "/usr")]

    def _expand(self, path: str, owner: Loaded | None) -> str:
        def value(token: re.Match[str]) -> str:
            name = token[1] or token[2]
            if name == "ORIGIN":
                return posixpath.dirname(owner.path) if owner else token[0]
            return self._library_folder if name == "LIB" else str(self.machine)

        # An empty or relative entry starts at the working directory. `..` stays, since it may follow a link.
        return posixpath.join(self.working_directory, _TOKEN.sub(value, path))
