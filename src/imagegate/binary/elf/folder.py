"""The libraries of a folder on this machine, judged as `libs` judges them."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from imagegate.binary.elf import extension, torch_libraries
from imagegate.binary.elf.audit import Library, LibraryFile, audit
from imagegate.binary.elf.dynamic import Elf
from imagegate.binary.elf.layout import ElfError, Machine
from imagegate.binary.elf.loader import Process
from imagegate.binary.elf.search import Search
from imagegate.binary.elf.tree import HostTree
from imagegate.config.reading import checksums
from imagegate.hashing import sha256_of_file

# Every CPython has these in its global scope, so a module may use them without naming them.
_INTERPRETER_NEEDS = ("libc.so.6", "libm.so.6")


@dataclass(frozen=True)
class LibraryFolder:
    """A folder of libraries, and the system that they are meant to load in."""

    tree: HostTree
    # A real path of the tree.
    root: str
    machine: Machine
    # Dependencies are resolved only where this is not None.
    search_path: Sequence[str] | None
    driver: Mapping[str, Sequence[str]]

    def names(self) -> list[str]:
        """Returns the libraries below the root, by their paths from it."""

        def unreadable(error: OSError) -> None:
            raise error

        top = self.tree.on_host(self.root)
        walked = os.walk(top, onerror=unreadable)
        paths = (Path(folder, name).relative_to(top) for folder, _, names in walked for name in names)
        return sorted(filter(extension.is_library_name, map(Path.as_posix, paths)))

    def readable(self) -> dict[str, Elf]:
        """Returns the libraries that are whole ELF files, by their paths from the root."""
        libraries = {}
        for name in self.names():
            with suppress(ElfError):
                if real := self.tree.real_file(self._path(name)):
                    libraries[name] = self.tree.elf(real)
        return libraries

    def judge(self, manifest: Path | None) -> list[Library]:
        """Returns a verdict on each library, and on each other file that the manifest is wrong about."""
        names = self.names()
        paths = [self._path(name) for name in names]
        folders = [*(self.search_path or ()), *dict.fromkeys(map(posixpath.dirname, paths))]
        torch = next(
            (each for each in folders if self.tree.real_file(f"{each}/{torch_libraries.CORE}")), None
        )
        abi = torch_libraries.abi(self.tree, torch) if torch else None
        verdicts = audit(self.tree, self.machine, list(map(LibraryFile, paths)), self._process(torch), abi)
        libraries = {name: replace(found, path=name) for name, found in zip(names, verdicts, strict=True)}
        further = [
            (loser, f"is never imported: {posixpath.basename(winner)} wins. Remove the older of the two")
            for loser, winner in extension.shadowing(names).items()
            if libraries[loser].module
        ]
        for name, problem in [*further, *(self._differences(manifest, names) if manifest else ())]:
            library = libraries.get(name) or Library(name, extension.module_of(name, None))
            libraries[name] = replace(library, problems=(*library.problems, problem))
        return [libraries[name] for name in sorted(libraries)]

    def _path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def _process(self, torch: str | None) -> Process | None:
        if self.search_path is None:
            return None
        search = Search(self.tree, self.machine, ":".join(self.search_path))
        process = Process(search, self.driver, extension.is_interpreter_symbol)
        for name in _INTERPRETER_NEEDS:
            process = process.open(name, globally=True).process
        if torch and (real := self.tree.real_file(f"{torch}/{torch_libraries.GLOBAL_DEPENDENCIES}")):
            opened = process.open(real, globally=True)
            # If torch is broken, the modules that need it should meet its faults themselves.
            process = process if opened.faults else opened.process
        return process

    def _differences(self, manifest: Path, names: Sequence[str]) -> list[tuple[str, str]]:
        """Sources and notes may lie beside the libraries: only a library has to be listed."""
        listed = checksums.load(manifest)
        top, home = self.tree.on_host(self.root), manifest.parent.resolve()
        # A manifest names files from where it lies, unless it is kept outside the folder.
        below = home.relative_to(top).as_posix() if home.is_relative_to(top) else "."
        hashes = {posixpath.normpath(f"{below}/{name}"): sha for name, sha in listed.hashes.items()}
        listed = replace(listed, hashes=hashes)
        files = {name: self.tree.real_file(self._path(name)) for name in [*names, *listed.hashes]}
        actual = {name: sha256_of_file(self.tree.on_host(real)) for name, real in files.items() if real}
        return [(difference.file or listed.name, difference.message) for difference in listed.compare(actual)]
