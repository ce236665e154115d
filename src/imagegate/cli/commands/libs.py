"""`libs`: would the native libraries of a folder load?"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imagegate.cli.command import Fields, command, listed, required

if TYPE_CHECKING:
    from pathlib import Path

    from imagegate.binary.elf.audit import Library
    from imagegate.binary.elf.folder import Folder


@command(
    example="imagegate libs --root=prebuilt --search-path=.venv/lib/python3.11/site-packages/torch/lib",
    help={
        "root": "The folder to judge, with those below it.",
        "manifest": "A list of checksums that must agree with it. Default: its SHA256SUMS, if it has one.",
        "search_path": "Resolve dependencies, with this as LD_LIBRARY_PATH. May be repeated.",
        "driver": "A library that the driver brings at run time, such as libcuda.so.1. May be repeated.",
        "machine": "The machine that the libraries must be for, such as aarch64. Default: this one.",
        "sysroot": "An unpacked image to resolve in. --root and --search-path are then paths inside it.",
        "symbols": "Judge nothing, and list the exported symbols, demangled, that match this pattern.",
    },
    repeated=["search_path", "driver"],
)
def libs(
    root: str = "",
    manifest: str = "",
    search_path: Sequence[str] = (),
    driver: Sequence[str] = (),
    machine: str = "",
    sysroot: str = "",
    symbols: str = "",
) -> Fields:
    """Judge a folder's native libraries from their files, without running any."""
    from imagegate import console
    from imagegate.binary.elf.folder import Folder
    from imagegate.errors import Reason, Refused

    folder = Folder.named(required("root", root), search_path, listed(driver), machine, sysroot)
    if not folder.names() and not (manifest or _manifest(folder, "")):
        reason = Reason("no-libraries", message="no file below it is named *.so or *.so.N")
        raise Refused(f"{root} holds no library", [reason], remedy="Check --root.", fields={"libraries": []})
    if symbols:
        return _search(folder, symbols)
    with console.step(f"Reading the libraries of {root}"):
        libraries = folder.judge(_manifest(folder, manifest))
    _show(libraries)
    fields = {"libraries": libraries, "resolved": folder.search_path is not None}
    if folder.search_path is None:
        console.note("Dependencies were not resolved. For that, add --search-path=DIR, such as torch's lib.")
    if problems := [f"{library.path} {problem}" for library in libraries for problem in library.problems]:
        raise Refused(
            f"{root} has {len(problems)} problem{'s' * (len(problems) > 1)}",
            [Reason("library", message=problem) for problem in problems],
            remedy="Rebuild or replace those files, write the checksums anew, and run the command again.",
            fields=fields,
        )
    return fields


def _manifest(folder: "Folder", flag: str) -> "Path | None":
    from pathlib import Path

    from imagegate.config.reading.checksums import MANIFEST
    from imagegate.errors import BadInput

    inside = folder.tree.on_host(folder.root) / (flag or MANIFEST)
    # A bare name means the folder's own, even where the working directory has one too.
    places = [Path(flag), inside] if "/" in flag else [inside, Path(flag)]
    found = next((path for path in places if path.is_file()), None)
    if flag and not found:
        raise BadInput(f"the manifest {flag} does not exist", remedy=f"Write it: sha256sum *.so > {MANIFEST}")
    return found


def _show(libraries: Sequence["Library"]) -> None:
    from imagegate import console

    abis = {True: "C++11", False: "old", None: "-"}
    rows = [
        (each.path, each.module or "-", abis[each.cxx11_abi], "failed" if each.problems else "ok")
        for each in libraries
    ]
    console.table(("file", "module", "C++ ABI", "result"), rows)


def _search(folder: "Folder", pattern: str) -> Fields:
    from imagegate import console
    from imagegate.binary.elf.exports import exports_of, matching

    readable = folder.readable()
    for name in folder.names():
        if name not in readable:
            console.warn(f"{name} is no whole ELF file, and was not searched")
    found = matching(exports_of(readable), pattern)
    console.say(
        "\n".join(f"{export.path}: {export.name}" for export in found) or f"No symbol matches {pattern}"
    )
    return {"symbols": found}
