"""The server's process just before it loads a module: Python, the preloads, and torch."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

from imagegate.binary.elf import explain, torch_libraries
from imagegate.binary.elf.cxx_abi import Abi
from imagegate.binary.elf.demangle import demangle
from imagegate.binary.elf.loader import NotFound, Opened, Process, Unloadable
from imagegate.binary.elf.search import Search
from imagegate.binary.elf.tree import FileTree
from imagegate.verify.checks.libraries.inventory import TORCH_MODULE, Inventory
from imagegate.verify.checks.libraries.settings import LibrariesStage

_PRELOAD_FILE = "/etc/ld.so.preload"


@dataclass(frozen=True)
class ServerProcess:
    """The modelled process, and the problems on the way to it."""

    process: Process
    torch_abi: Abi | None
    problems: list[str]


def start_server(
    stage: LibrariesStage, tree: FileTree, inventory: Inventory, env: Mapping[str, str]
) -> ServerProcess:
    """Returns the process as the loader would have it. Raises `ElfError` if the image's Python is no ELF program."""
    machine = tree.elf(inventory.python).machine
    search = Search(tree, machine, env.get("LD_LIBRARY_PATH", ""), inventory.working_directory)
    preloads = _preloads(tree, env)
    started = Process(search, stage.driver_symbols).start(
        inventory.python, list(preloads), env.get("GLIBC_TUNABLES", "")
    )
    problems, others = [], []
    for fault in started.faults:
        if isinstance(fault, NotFound) and fault.name in preloads:
            # The loader only warns, and the server runs on without it.
            problems.append(f"{preloads[fault.name]} names {fault.name}, {explain.not_found(fault)}")
        elif isinstance(fault, Unloadable) and fault.needed_by is started.process.program:
            problems.append(f"Python starts with {fault.path}, which {fault.reason}")
        else:
            others.append(fault)
    problems += _explained("Python", Opened(started.process, started.objects, others))
    process, abi = started.process, None
    first = [(inventory.paths[path], True) for path in stage.loaded_first]
    if module := inventory.modules[TORCH_MODULE].winner:
        folder = posixpath.join(posixpath.dirname(module), "lib")
        abi = torch_libraries.abi(tree, folder)
        shared = f"{folder}/{torch_libraries.GLOBAL_DEPENDENCIES}"
        if stage.torch_first:
            first[:0] = [(shared, True), (module, False)] if tree.real_file(shared) else [(module, False)]
    for path, globally in first:
        opened = process.open(path, globally=globally)
        problems += _explained(path if opened.objects else "The server", opened)
        process = opened.process
    return ServerProcess(process, abi, problems)


def _preloads(tree: FileTree, env: Mapping[str, str]) -> dict[str, str]:
    """Each library, to what names it."""
    real = tree.real_file(_PRELOAD_FILE)
    listed = re.sub(r"#.*", "", tree.read(real).decode(errors="replace")) if real else ""
    sources = {"LD_PRELOAD": env.get("LD_PRELOAD", ""), _PRELOAD_FILE: listed}
    return {name: source for source, text in sources.items() for name in re.findall(r"[^\s:]+", text)}


def _explained(title: str, opened: Opened) -> list[str]:
    readable = demangle(explain.shown_symbols(opened.faults))
    subject = opened.objects[0].real if opened.objects else ""
    return [f"{title} {line}" for line in explain.explain(opened.faults, subject, readable)]
