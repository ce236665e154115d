"""`libs`: whether the native libraries of a folder would load, and what they export."""

from collections.abc import Sequence
from pathlib import Path

from imagegate import console
from imagegate.binary.elf.audit import Library
from imagegate.binary.elf.exports import Export, exports_of, matching
from imagegate.binary.elf.folder import LibraryFolder
from imagegate.config.reading.checksums import MANIFEST
from imagegate.errors import BadInput, Reason, Refused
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
    folder = LibraryFolder.named(root, search_path, driver, machine, sysroot)
    if not folder.names() and not (manifest or _manifest(folder, "")):
        reason = Reason("no-libraries", message="no file below it is named *.so or *.so.N")
        raise Refused(f"{root} holds no library", [reason], remedy="Check --root.", fields={"libraries": []})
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


def _manifest(folder: LibraryFolder, flag: str) -> Path | None:
    inside = folder.tree.on_host(folder.root) / (flag or MANIFEST)
    # A bare name means the folder's own, even where the working directory has one too.
    places = [Path(flag), inside] if "/" in flag else [inside, Path(flag)]
    found = next((path for path in places if path.is_file()), None)
    if flag and not found:
        raise BadInput(f"the manifest {flag} does not exist", remedy=f"Write it: sha256sum *.so > {MANIFEST}")
    return found
