"""Every reason why a set of libraries would not load. `libs` and the `libraries` stage both ask here."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from imagegate.binary.elf import cxx_abi, explain, extension
from imagegate.binary.elf.cxx_abi import Abi
from imagegate.binary.elf.demangle import demangle
from imagegate.binary.elf.dynamic import Elf
from imagegate.binary.elf.layout import ElfError, Machine
from imagegate.binary.elf.loader import Fault, Process
from imagegate.binary.elf.tree import FileTree


@dataclass(frozen=True)
class LibraryFile:
    """A library to audit, and what is known of how it is used."""

    path: str
    # The module that it is declared to be. Otherwise its name and symbols decide.
    module: str | None = None
    # Whether something opens it by itself. Otherwise a plain library may count on the one that needs it.
    opened_directly: bool = False
    # Of someone else's package, which need not keep to our habits of naming, or to torch's ABI if it keeps
    # away from torch.
    third_party: bool = False


@dataclass(frozen=True)
class Library:
    """The verdict on one file, as `libs --json` prints it."""

    path: str
    module: str | None = None
    needed: tuple[str, ...] = ()
    cxx11_abi: bool | None = None
    # Each completes a sentence that starts with the file's name.
    problems: tuple[str, ...] = ()


@dataclass
class _Examined:
    candidate: LibraryFile
    real: str = ""
    elf: Elf | None = None
    module: str | None = None
    abi: Abi | None = None
    problems: list[str] = field(default_factory=list)
    faults: Sequence[Fault] = ()

    @property
    def shares_abi(self) -> bool:
        """Whether its ABI is known, and has to be that of those around it."""
        bound = self.module and not self.candidate.third_party
        return bool(self.abi and self.elf and (bound or cxx_abi.uses_torch(self.elf)))


def audit(
    tree: FileTree,
    machine: Machine,
    candidates: Sequence[LibraryFile],
    process: Process | None = None,
    torch_abi: Abi | None = None,
) -> list[Library]:
    """Returns one verdict for each candidate, in order. Dependencies are resolved only in a `process`."""
    files = [_examine(tree, machine, candidate) for candidate in candidates]
    if process:
        _resolve([file for file in files if file.elf], process)
    odd = _unlike_torch(files, torch_abi) if torch_abi else _unlike_neighbours(files)
    symbols = [name for file in files for name in explain.shown_symbols(file.faults)]
    readable = demangle([*symbols, *(abi.witness for _, abi, _ in odd)])
    for file, abi, whose in odd:
        wanted = Abi(not abi.cxx11, "")
        file.problems.append(
            f"has a C++ ABI that is not that of {whose}: it has {abi}, as {readable[abi.witness]} shows. "
            f"Rebuild it for {wanted}, with {wanted.flag}"
        )
    return [_verdict(file, readable) for file in files]


def _examine(tree: FileTree, machine: Machine, candidate: LibraryFile) -> _Examined:
    file = _Examined(candidate, tree.real_file(candidate.path) or "")
    try:
        file.elf = _shared_object(tree, machine, file.real)
    except ElfError as error:
        file.problems.append(str(error))
    file.module = candidate.module or extension.module_of(candidate.path, file.elf, candidate.third_party)
    if file.elf:
        file.abi = cxx_abi.abi_of(file.elf)
        if file.module and (problem := extension.init_problem(file.module, file.elf)):
            file.problems.append(problem)
        if file.elf.refuses_dlopen and (file.module or candidate.opened_directly):
            file.problems.append("cannot be opened at run time: it was linked with -z nodlopen")
    return file


def _shared_object(tree: FileTree, machine: Machine, real: str) -> Elf:
    if not real:
        raise ElfError("is missing, or is a link that leads to no file")
    library = tree.elf(real)
    if library.machine != machine:
        raise ElfError(f"is for another machine: built for {library.machine}, expected {machine}")
    if not library.shared:
        raise ElfError("is not a shared object; link it with -shared")
    return library


def _resolve(files: Sequence[_Examined], process: Process) -> None:
    # A wheel's bundled libraries often find each other only through the RPATH of the module that needs them.
    carried: set[str] = set()
    for file in files:
        opened = process.open(file.candidate.path)
        file.faults = opened.faults
        if not opened.faults:
            carried.update(library.real for library in opened.objects)
    for file in files:
        if file.real in carried and not file.module and not file.candidate.opened_directly:
            file.faults = ()


def _unlike_torch(files: Sequence[_Examined], torch_abi: Abi) -> list[tuple[_Examined, Abi, str]]:
    differing = (file for file in files if file.abi and file.abi.cxx11 != torch_abi.cxx11)
    return [(file, file.abi, "the image's torch") for file in differing if file.abi and file.shares_abi]


def _unlike_neighbours(files: Sequence[_Examined]) -> list[tuple[_Examined, Abi, str]]:
    """The minority of each folder. In a tie, both sides are named, since one of them is wrong."""
    voters = [(c, c.abi, posixpath.dirname(c.candidate.path)) for c in files if c.abi and c.shares_abi]
    votes = Counter((folder, abi.cxx11) for _, abi, folder in voters)
    return [
        (file, abi, f"its neighbours ({others} of {others + votes[folder, abi.cxx11] - 1})")
        for file, abi, folder in voters
        if (others := votes[folder, not abi.cxx11]) >= votes[folder, abi.cxx11]
    ]


def _verdict(file: _Examined, readable: Mapping[str, str]) -> Library:
    return Library(
        path=file.candidate.path,
        module=file.module,
        needed=file.elf.needed if file.elf else (),
        cxx11_abi=file.abi.cxx11 if file.abi else None,
        problems=(*file.problems, *explain.explain(file.faults, file.real, readable)),
    )
