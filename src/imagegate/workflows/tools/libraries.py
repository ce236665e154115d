"""`libs`: whether the native libraries of a folder would load, and what they export."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path

from imagegate import console
from imagegate.binary.elf.audit import Library
from imagegate.binary.elf.exports import Export, exports_of, matching
from imagegate.binary.elf.folder import LibraryFolder
from imagegate.binary.elf.layout import MACHINES, Machine
from imagegate.binary.elf.tree import HostTree
from imagegate.config.reading.checksums import MANIFEST
from imagegate.config.stages import C_SYMBOLS
from imagegate.errors import BadInput, Reason, Refused, suggest
from imagegate.workflows.results import Result


class LibraryReport(Result):
    """A verdict on each library, and whether dependencies were resolved to reach it."""

    libraries: list[Library]
    resolved: bool


class SymbolSearch(Result):
    """The exported symbols that match a pattern."""

    symbols: list[Export]


def examine(
    root: str,
    manifest: str,
    search_path: Sequence[str],
    driver: Sequence[str],
    machine: str,
    sysroot: str,
    symbols: str,
) -> LibraryReport | SymbolSearch:
    """Returns the verdicts, with Refused as the error if any has a problem. With `symbols`, only searches."""
    tree, machine = HostTree(Path(sysroot or "/").resolve()), machine or platform.machine()
    if (expected := Machine.named(machine)) is None:
        raise BadInput(f"--machine cannot be {machine}", remedy=suggest(machine, MACHINES))
    searched = [_folder(tree, sysroot, "search-path", p) for p in ":".join(search_path).split(":") if p]
    top, brought = _folder(tree, sysroot, "root", root), dict.fromkeys(driver, (C_SYMBOLS,))
    folder = LibraryFolder(tree, top, expected, searched if searched or sysroot else None, brought)
    if not folder.names() and not (manifest or _manifest(folder, "")):
        reason = Reason("no-libraries", message="no file below it is named *.so or *.so.N")
        raise Refused(f"{root} holds no library", [reason], remedy="Check --root.", libraries=[])
    if symbols:
        readable = folder.readable()
        for name in sorted(set(folder.names()) - readable.keys()):
            console.warn(f"{name} is no whole ELF file, and was not searched")
        return SymbolSearch(matching(exports_of(readable), symbols))
    with console.step(f"Reading the libraries of {root}"):
        libraries = folder.judge(_manifest(folder, manifest))
    reasons = [
        Reason("library", message=f"{each.path} {text}") for each in libraries for text in each.problems
    ]
    remedy = "Rebuild or replace those files, write the checksums anew, and run the command again."
    refusal = Refused(f"{root} has {len(reasons)} problem{'s' * (len(reasons) > 1)}", reasons, remedy=remedy)
    return LibraryReport(libraries, folder.search_path is not None, error=refusal if reasons else None)


def _folder(tree: HostTree, sysroot: str, flag: str, path: str) -> str:
    """The real path in the tree of the folder that a flag names."""
    real = tree.real_path(os.path.join("/" if sysroot else os.getcwd(), os.path.expanduser(path)))
    if not real or not tree.on_host(real).is_dir():
        inside = f" of {sysroot}" if sysroot else ""
        raise BadInput(f"--{flag} names {path}, which is no folder{inside}", remedy="Correct the path.")
    return real


def _manifest(folder: LibraryFolder, flag: str) -> Path | None:
    inside = folder.tree.on_host(folder.root) / (flag or MANIFEST)
    # A bare name means the folder's own, even where the working directory has one too.
    places = [Path(flag), inside] if "/" in flag else [inside, Path(flag)]
    found = next((path for path in places if path.is_file()), None)
    if flag and not found:
        raise BadInput(f"the manifest {flag} does not exist", remedy=f"Write it: sha256sum *.so > {MANIFEST}")
    return found
