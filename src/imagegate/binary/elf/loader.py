"""What glibc's loader would do with a library, worked out from the files alone.

Python opens a module with RTLD_NOW, so every symbol of it, and of all that it brings in, must bind at once. A
symbol binds in the global scope (the program, what it needs, preloads, RTLD_GLOBAL libraries), or else among
the module's own dependencies.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from imagegate.binary.elf.dynamic import ImportedSymbol
from imagegate.binary.elf.layout import ElfError
from imagegate.binary.elf.search import Loaded, Search

MOST_LIBRARIES = 2000

# From this release on, only the start of a program can make its stack executable.
_FIXED_STACK_SINCE = 41
_GLIBC_VERSION = re.compile(r"GLIBC_2\.([0-9]{1,4})")
_FORCED_STACK = "glibc.rtld.execstack=2"


@dataclass(frozen=True)
class NotFound:
    """A needed library is in none of the places where the loader looks."""

    needed_by: Loaded | None
    name: str
    searched: Sequence[str]
    # Files that could be mistaken for it: another release of it, or a build for another machine.
    instead: Sequence[str]


@dataclass(frozen=True)
class Unloadable:
    """A needed library is there, and the loader would refuse it."""

    needed_by: Loaded | None
    path: str
    reason: str


@dataclass(frozen=True)
class MissingVersion:
    """A library lacks a symbol version that another needs of it."""

    needed_by: Loaded
    version: str
    library: Loaded


@dataclass(frozen=True)
class Undefined:
    """No library in scope defines a symbol."""

    needed_by: Loaded
    symbol: ImportedSymbol


@dataclass(frozen=True)
class ExecutableStack:
    """A library asks for an executable stack, and dlopen no longer grants one."""

    library: Loaded


Fault = NotFound | Unloadable | MissingVersion | Undefined | ExecutableStack


@dataclass(frozen=True)
class Opened:
    """The result of starting a program, or of opening a library."""

    # The process afterwards.
    process: "Process"
    # The library, then all that it needs.
    objects: Sequence[Loaded]
    faults: Sequence[Fault]


@dataclass(frozen=True)
class Process:
    """The objects that a process holds. It never changes, so many modules can be tried against one."""

    search: Search
    # Libraries that appear only at run time, each with the symbols that it brings. All are shell patterns.
    driver: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Symbols of a program that is not at hand.
    assumed: Callable[[str], object] = lambda _name: False
    program: Loaded | None = None
    # Whether dlopen fails for a library that asks for an executable stack.
    refuses_executable_stack: bool = False
    # By real path, by soname, and by each name that it was asked for by.
    loaded: Mapping[str, Loaded] = field(default_factory=dict)
    # What each object's DT_NEEDED entries came to. None is a library that was not to be had.
    dependencies: Mapping[Loaded, Mapping[str, Loaded | None]] = field(default_factory=dict)
    global_scope: Sequence[Loaded] = ()
    # A memo, by real path: libraries that bound some of its symbols, and the symbols that those left. Every
    # module brings torch's libraries, whose thousands of symbols need to be looked up only once.
    bindings: dict[str, tuple[frozenset[str], Sequence[ImportedSymbol]]] = field(
        default_factory=dict, compare=False
    )
    # By real path, every library that this process, or one that came of it, has found.
    ever_loaded: dict[str, Loaded] = field(default_factory=dict, compare=False)

    def start(self, program: str, preload: Sequence[str] = (), tunables: str = "") -> Opened:
        """Returns what running `program`, a real path, would load. Raises ElfError if it is no ELF file.

        `tunables` is the value of GLIBC_TUNABLES.
        """
        main = Loaded(program, program, self.search.tree.elf(program))
        load = _Load(replace(self, program=main))
        # The loader is in the process from the start, and libc asks for it by its soname.
        if main.elf.interpreter:
            load.find(main.elf.interpreter, main)
        roots = [main, *filter(None, [load.find(name, main) for name in preload])]
        started = load.finish(roots, globally=True)
        refuses = _refuses_executable_stack(started.objects, tunables)
        return replace(started, process=replace(started.process, refuses_executable_stack=refuses))

    def open(self, name: str, *, globally: bool = False) -> Opened:
        """Returns what dlopen(name, RTLD_NOW) would load, with RTLD_GLOBAL or RTLD_LOCAL."""
        load = _Load(self)
        return load.finish(list(filter(None, [load.find(name, self.program)])), globally)


def _refuses_executable_stack(at_start: Sequence[Loaded], tunables: str) -> bool:
    versions = (v for each in at_start if each.elf.soname == "libc.so.6" for v in each.elf.versions_defined)
    release = max((int(found[1]) for found in map(_GLIBC_VERSION.fullmatch, versions) if found), default=0)
    is_executable = _FORCED_STACK in tunables.split(":") or any(o.elf.executable_stack for o in at_start)
    return release >= _FIXED_STACK_SINCE and not is_executable


class _Load:
    """One call of the loader."""

    def __init__(self, before: Process) -> None:
        self._before = before
        self._search = before.search
        self._loaded = dict(before.loaded)
        self._dependencies = dict(before.dependencies)
        self._faults: list[Fault] = []

    def find(self, name: str, requester: Loaded | None) -> Loaded | None:
        if name in self._loaded:
            return self._loaded[name]
        foreign = []
        for path in self._search.candidates(name, requester, self._before.program):
            if (real := self._search.tree.real_file(path)) is None:
                continue
            try:
                found = self._loaded.get(real) or Loaded(path, real, self._search.tree.elf(real), requester)
            except ElfError as error:
                # The loader passes over a library for another machine, but stops at a damaged one.
                self._faults.append(Unloadable(requester, path, str(error)))
                return None
            if found.elf.machine != self._search.machine:
                foreign.append(f"{path}, which is for {found.elf.machine}")
                continue
            if not found.elf.shared:
                self._faults.append(Unloadable(requester, path, "is not a shared object"))
                return None
            self._before.ever_loaded.setdefault(real, found)
            for key in (real, "" if "$" in name else name, found.elf.soname):
                if key:
                    self._loaded.setdefault(key, found)
            return found
        if not self._driver_symbols(name):
            searched = () if "/" in name else self._search.own_folders(requester, self._before.program)
            instead = foreign or self._other_releases(name, requester)
            self._faults.append(NotFound(requester, name, searched, instead))
        return None

    def finish(self, roots: Sequence[Loaded], globally: bool) -> Opened:
        objects = list(dict.fromkeys(roots))
        # Breadth first: the list grows as it is walked.
        for current in objects:
            if len(objects) > MOST_LIBRARIES:
                reason = f"brings in more than the limit of {MOST_LIBRARIES} libraries"
                return Opened(self._before, objects, [Unloadable(None, objects[0].path, reason)])
            if current not in self._dependencies:
                self._dependencies[current] = {name: self.find(name, current) for name in current.elf.needed}
            found = dict.fromkeys(filter(None, self._dependencies[current].values()))
            objects += [library for library in found if library not in objects]
        scope = list(dict.fromkeys([*self._before.global_scope, *objects]))
        absent = {name for each in scope for name, found in self._dependencies[each].items() if not found}
        late = [pattern for name in absent for pattern in self._driver_symbols(name)]
        for current in objects:
            if current not in self._before.dependencies:
                if current.elf.executable_stack and self._before.refuses_executable_stack:
                    self._faults.append(ExecutableStack(current))
                self._faults += self._missing_versions(current)
                for symbol in self._unbound(current, scope):
                    from_driver = any(fnmatchcase(symbol.name, pattern) for pattern in late)
                    if not from_driver and not self._before.assumed(symbol.name):
                        self._faults.append(Undefined(current, symbol))
        after = replace(self._before, loaded=self._loaded, dependencies=self._dependencies)
        return Opened(replace(after, global_scope=scope) if globally else after, objects, self._faults)

    def _missing_versions(self, current: Loaded) -> Iterator[MissingVersion]:
        for need in current.elf.versions_needed:
            library = self._dependencies[current].get(need.library) or self._loaded.get(need.library)
            # For a library that has no versions at all, the loader only warns.
            defined = library.elf.versions_defined if library else None
            if library and defined and not need.weak and need.version not in defined:
                yield MissingVersion(current, need.version, library)

    def _unbound(self, current: Loaded, scope: Sequence[Loaded]) -> Sequence[ImportedSymbol]:
        nothing_bound = (frozenset[str](), current.elf.imports)
        providers, unbound = self._before.bindings.get(current.real, nothing_bound)
        if not providers <= {library.real for library in scope}:
            providers, unbound = nothing_bound
        # From the far end, so that a symbol which the module also has is credited to a library that stays.
        for library in reversed(scope):
            left = [symbol for symbol in unbound if not library.elf.provides(symbol)]
            if len(left) < len(unbound):
                providers, unbound = providers | {library.real}, left
        self._before.bindings[current.real] = (providers, unbound)
        return unbound

    def _driver_symbols(self, name: str) -> list[str]:
        declared = self._before.driver.items()
        return [symbol for pattern, symbols in declared if fnmatchcase(name, pattern) for symbol in symbols]

    def _other_releases(self, name: str, requester: Loaded | None) -> list[str]:
        stem = re.sub(r"(\.so)[.\d]*$", r"\1", name)
        names = {known for known in [*self._loaded, *self._search.cache] if known.startswith(f"{stem}.")}
        # The link that has no number leads to whichever release is installed.
        for path in self._search.candidates(stem, requester, self._before.program):
            if real := self._search.tree.real_file(path):
                names.add(posixpath.basename(real))
                break
        return sorted(names - {name})
