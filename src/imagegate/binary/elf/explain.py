"""The loader's faults in words: causes first, and none of the symbols that only follow from them."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from imagegate.binary.elf.loader import (
    ExecutableStack,
    Fault,
    MissingVersion,
    NotFound,
    Undefined,
    Unloadable,
)
from imagegate.binary.elf.search import Loaded

_SYMBOLS_SHOWN = 5


def shown_symbols(faults: Sequence[Fault]) -> list[str]:
    """Returns the names that `explain` needs demangled."""
    return [fault.symbol.name for fault in _own_symbols(faults)[:_SYMBOLS_SHOWN]]


def explain(faults: Sequence[Fault], subject: str, readable: Mapping[str, str]) -> list[str]:
    """Returns the faults as sentences whose subject, the library at the real path `subject`, is left out."""

    def through(library: Loaded | None) -> str:
        if library is None or library.real == subject:
            return ""
        return f" (through {posixpath.basename(library.path)})"

    lines = []
    for fault in faults:
        if isinstance(fault, NotFound):
            lines.append(f"needs {fault.name}{through(fault.needed_by)}, {not_found(fault)}")
        elif isinstance(fault, Unloadable):
            lines.append(f"needs {fault.path}{through(fault.needed_by)}, which {fault.reason}")
        elif isinstance(fault, MissingVersion):
            lines.append(f"needs version {fault.version}{through(fault.needed_by)}, {_lacking(fault)}")
        elif isinstance(fault, ExecutableStack):
            lines.append(
                f"asks for an executable stack{through(fault.library)}, which glibc 2.41 and later refuse to load. "
                f"Link it with -z noexecstack, or run: patchelf --clear-execstack {fault.library.real}"
            )
    undefined = _own_symbols(faults)
    for fault in undefined[:_SYMBOLS_SHOWN]:
        name, version = fault.symbol
        spelled = readable[name] + (f"@{version}" if version else "")
        mangled = f" [{name}]" if readable[name] != name else ""
        lines.append(f"has an undefined symbol{through(fault.needed_by)}: {spelled}{mangled}")
    if len(undefined) > _SYMBOLS_SHOWN:
        lines.append(f"has {len(undefined) - _SYMBOLS_SHOWN} more undefined symbols")
    return list(dict.fromkeys(lines))


def not_found(fault: NotFound) -> str:
    """Returns a clause that says where the library was looked for, and what is there in its place."""
    places = ", ".join([*fault.searched, "the loader's cache or its default folders"])
    where = "which does not exist" if "/" in fault.name else f"which is not in {places}"
    return f"{where}; there is {', '.join(fault.instead)}" if fault.instead else where


def _own_symbols(faults: Sequence[Fault]) -> list[Undefined]:
    """While a library is missing, nobody can say which of the unbound symbols it would have brought."""
    if any(isinstance(fault, NotFound | Unloadable) for fault in faults):
        return []
    explained = {fault.version for fault in faults if isinstance(fault, MissingVersion)}
    return [f for f in faults if isinstance(f, Undefined) and f.symbol.version not in explained]


def _lacking(fault: MissingVersion) -> str:
    def family(version: str) -> str:
        return version.rstrip("0123456789.")

    def numbers(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"[0-9]{1,9}", version)]

    related = [v for v in fault.library.elf.versions_defined if family(v) == family(fault.version)]
    newest = f": its newest is {max(related, key=numbers)}" if related else ""
    return f"which {fault.library.path} lacks{newest}. Build it on a system as old as the image's"
