"""Which files a `libraries` stage names, and whether each would load in the server's process."""

from collections.abc import Sequence
from dataclasses import dataclass

from imagegate.binary.elf.audit import LibraryFile, audit
from imagegate.binary.elf.extension import is_library_name
from imagegate.binary.elf.layout import ElfError
from imagegate.binary.elf.search import Loaded
from imagegate.binary.elf.tree import FileTree
from imagegate.verify.checks.libraries.inventory import Inventory
from imagegate.verify.checks.libraries.server_process import start_server
from imagegate.verify.checks.libraries.settings import LibrariesStage


@dataclass(frozen=True)
class Named:
    """A file to judge, with what messages call it."""

    title: str
    candidate: LibraryFile
    optional: bool = False


def declared_files(stage: LibrariesStage, inventory: Inventory) -> list[Named]:
    """Returns the stage's modules and libraries, and then the other libraries of its packages."""
    files = [
        Named(str(module), LibraryFile(found.winner, module.name))
        for module in stage.native_modules
        if (found := inventory.modules[module.name]).is_extension and found.winner
    ]
    files += [
        Named(
            library.path, LibraryFile(inventory.paths[library.path], opened_directly=True), library.optional
        )
        for library in stage.native_libraries
    ]
    declared = {file.candidate.path for file in files}
    others = (path for paths in inventory.packages.values() for path in paths or () if path not in declared)
    return files + [
        Named(path, LibraryFile(path, third_party=True)) for path in filter(is_library_name, others)
    ]


@dataclass(frozen=True)
class Resolved:
    """What the static loader made of some files."""

    problems: list[str]
    # The titles of the files that would load.
    loading: list[str]
    # The problems of optional libraries.
    notes: list[str]
    # Every library that the loader found on the way.
    libraries: Sequence[Loaded] = ()


def resolve(stage: LibrariesStage, tree: FileTree, inventory: Inventory, files: list[Named]) -> Resolved:
    """Returns which of the files would load, after Python, the preloads and torch have."""
    try:
        server = start_server(stage, tree, inventory, inventory.loader_env)
    except ElfError as error:
        return Resolved([f"the image's Python, {inventory.python}, {error}"], [], [])
    machine = server.process.search.machine
    verdicts = audit(tree, machine, [file.candidate for file in files], server.process, server.torch_abi)
    resolved = Resolved(server.problems, [], [], list(server.process.ever_loaded.values()))
    for file, verdict in zip(files, verdicts, strict=True):
        lines = [f"{file.title} {problem}" for problem in verdict.problems]
        (resolved.notes if file.optional else resolved.problems).extend(lines)
        if not lines:
            resolved.loading.append(file.title)
    return resolved
