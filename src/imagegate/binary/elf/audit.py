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
class _Case:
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
    """One verdict for each candidate, in order. Dependencies are resolved only in a `process`."""
    cases = [_examine(tree, machine, candidate) for candidate in candidates]
    if process:
        _resolve([case for case in cases if case.elf], process)
    odd = _unlike_torch(cases, torch_abi) if torch_abi else _unlike_neighbours(cases)
    symbols = [name for case in cases for name in explain.shown_symbols(case.faults)]
    readable = demangle([*symbols, *(abi.witness for _, abi, _ in odd)])
    for case, abi, whose in odd:
        wanted = Abi(not abi.cxx11, "")
        case.problems.append(
            f"has a C++ ABI that is not that of {whose}: it has {abi}, as {readable[abi.witness]} shows. "
            f"Rebuild it for {wanted}, with {wanted.flag}"
        )
    return [_verdict(case, readable) for case in cases]


def _examine(tree: FileTree, machine: Machine, candidate: LibraryFile) -> _Case:
    case = _Case(candidate, tree.real_file(candidate.path) or "")
    try:
        case.elf = _shared_object(tree, machine, case.real)
    except ElfError as error:
        case.problems.append(str(error))
    case.module = candidate.module or extension.module_of(candidate.path, case.elf, candidate.third_party)
    if case.elf:
        case.abi = cxx_abi.abi_of(case.elf)
        if case.module and (problem := extension.init_problem(case.module, case.elf)):
            case.problems.append(problem)
        if case.elf.refuses_dlopen and (case.module or candidate.opened_directly):
            case.problems.append("cannot be opened at run time: it was linked with -z nodlopen")
    return case


def _shared_object(tree: FileTree, machine: Machine, real: str) -> Elf:
    if not real:
        raise ElfError("is missing, or is a link that leads to no file")
    library = tree.elf(real)
    if library.machine != machine:
        raise ElfError(f"is for another machine: built for {library.machine}, expected {machine}")
    if not library.shared:
        raise ElfError("is not a shared object; link it with -shared")
    return library


def _resolve(cases: Sequence[_Case], process: Process) -> None:
    # A wheel's bundled libraries often find each other only through the RPATH of the module that needs them.
    carried: set[str] = set()
    for case in cases:
        opened = process.open(case.candidate.path)
        case.faults = opened.faults
        if not opened.faults:
            carried.update(library.real for library in opened.objects)
    for case in cases:
        if case.real in carried and not case.module and not case.candidate.opened_directly:
            case.faults = ()


def _unlike_torch(cases: Sequence[_Case], torch_abi: Abi) -> list[tuple[_Case, Abi, str]]:
    differing = (case for case in cases if case.abi and case.abi.cxx11 != torch_abi.cxx11)
    return [(case, case.abi, "the image's torch") for case in differing if case.abi and case.shares_abi]


def _unlike_neighbours(cases: Sequence[_Case]) -> list[tuple[_Case, Abi, str]]:
    """The minority of each folder. In a tie, both sides are named, since one of them is wrong."""
    voters = [(c, c.abi, posixpath.dirname(c.candidate.path)) for c in cases if c.abi and c.shares_abi]
    votes = Counter((folder, abi.cxx11) for _, abi, folder in voters)
    return [
        (case, abi, f"its neighbours ({others} of {others + votes[folder, abi.cxx11] - 1})")
        for case, abi, folder in voters
        if (others := votes[folder, not abi.cxx11]) >= votes[folder, abi.cxx11]
    ]


def _verdict(case: _Case, readable: Mapping[str, str]) -> Library:
    return Library(
        path=case.candidate.path,
        module=case.module,
        needed=case.elf.needed if case.elf else (),
        cxx11_abi=case.abi.cxx11 if case.abi else None,
        problems=(*case.problems, *explain.explain(case.faults, case.real, readable)),
    )
