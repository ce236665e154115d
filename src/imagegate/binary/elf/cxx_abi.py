"""Which of libstdc++'s two ABIs a library was built for, as its symbols show it.

The two spell `std::string` differently, so a function that takes one has two names, and torch has only one.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from imagegate.binary.elf.dynamic import Elf

_TORCH_SYMBOL = re.compile(r"_Z(?:T[VIS]|GV)?NK?(?:3c10|2at|5torch|6caffe2)|aoti_torch_|torch_library_impl")
_TORCH_LIBRARY = re.compile(r"lib(?:c10|torch)\w*\.so")
# One token of a mangled name. The first forms hold digits that are not the length of an identifier.
_TOKEN = re.compile(r"[ST][0-9A-Z]*_|A\d+_|L[a-z]n?\d+E|[CD]\d|S[a-z]|(?P<length>\d{1,6})|.", re.DOTALL)


@dataclass(frozen=True)
class Abi:
    """One of libstdc++'s two ABIs."""

    cxx11: bool
    # A symbol that shows it.
    witness: str

    @property
    def flag(self) -> str:
        """Returns the compiler flag that selects this ABI."""
        return f"-D_GLIBCXX_USE_CXX11_ABI={self.cxx11:d}"

    def __str__(self) -> str:
        return "the C++11 ABI" if self.cxx11 else "the old ABI"


def abi_of(library: Elf) -> Abi | None:
    """Returns a library's ABI, or None if its symbols show no C++ strings, or both kinds, as libstdc++'s do."""
    imports = [symbol.name for symbol in library.imports]
    # What it asks of torch says most. Its exports say least, since they may be a static libstdc++'s.
    for names in (filter(_TORCH_SYMBOL.match, imports), imports, library.exports):
        if found := _witnesses(names):
            return found[0] if len(found) == 1 else None
    return None


def abi_of_torch(c10: Elf) -> Abi | None:
    """Returns torch's ABI, as the exports of its libc10.so show it, or None."""
    found = _witnesses(filter(_TORCH_SYMBOL.match, c10.exports))
    return found[0] if len(found) == 1 else abi_of(c10)


def uses_torch(library: Elf) -> bool:
    """Returns whether a library links to torch, or imports any of its symbols."""
    return any(map(_TORCH_LIBRARY.match, library.needed)) or any(
        _TORCH_SYMBOL.match(symbol.name) for symbol in library.imports
    )


def _witnesses(names: Iterable[str]) -> list[Abi]:
    """One for each ABI that shows."""
    found: dict[bool, Abi] = {}
    for name in names:
        if "St7__cxx11" in name or "B5cxx11" in name:
            found.setdefault(True, Abi(True, name))
        elif False not in found and "Ss" in name and name.startswith("_Z") and _holds_old_string(name):
            found[False] = Abi(False, name)
    return list(found.values())


def _holds_old_string(name: str) -> bool:
    """`Ss` stands for the old `std::string`, unless it is part of an identifier."""
    position = 0
    while token := _TOKEN.match(name, position):
        if token[0] == "Ss":
            return True
        position = token.end() + int(token["length"] or 0)
    return False
