"""What makes a shared library a Python module: its file's name, and its init symbol."""

import posixpath
import re
from collections.abc import Iterable

from imagegate.binary.elf.dynamic import Elf

_LIBRARY_NAME = re.compile(r".+\.so(\.\d+)*")
_MODULE_NAME = re.compile(r"(?P<name>\w+)(?P<tag>\.(?:cpython-|abi3|pypy)[\w-]*)?\.so")
_REGISTERS_OPERATORS = re.compile(r"_ZN5torch7Library|aoti_torch_library_|torch_library_impl")
_PYTHON_SYMBOL = re.compile(r"_?Py[A-Z_]")
_INIT_SYMBOL = re.compile(r"PyInitU?_")


def is_library_name(path: str) -> bool:
    """Returns whether the name ends in `.so`, with or without version numbers."""
    return bool(_LIBRARY_NAME.fullmatch(posixpath.basename(path)))


def is_interpreter_symbol(name: str) -> bool:
    """Returns whether the symbol is part of Python's C API."""
    return bool(_PYTHON_SYMBOL.match(name)) and not _INIT_SYMBOL.match(name)


def module_of(path: str, library: Elf | None, any_name: bool = False) -> str | None:
    """Returns the module that an undeclared file is meant to be, or None for a plain library or torch operators.

    With `any_name`, a plain library needs neither `lib` before its name nor a soname to be taken for one.
    """
    named = _MODULE_NAME.fullmatch(posixpath.basename(path))
    if not named:
        return None
    name = posixpath.basename(posixpath.dirname(path)) if named["name"] == "__init__" else named["name"]
    by_convention = bool(named["tag"]) or not name.startswith("lib")
    if library is None:
        return name if by_convention else None
    if init_symbol(name) in library.exports:
        return name
    imports = [symbol.name for symbol in library.imports]
    if any(map(_INIT_SYMBOL.match, [*imports, *library.exports])):
        return name if by_convention else None
    if any(map(_REGISTERS_OPERATORS.match, imports)):
        return None
    # A soname is for linking against, which is not how a module is used.
    plain = (library.soname or any_name) and not named["tag"] and not any(map(is_interpreter_symbol, imports))
    return name if by_convention and not plain else None


def init_symbol(module: str) -> str:
    """Returns the function that Python calls to import this extension module."""
    name = module.rpartition(".")[2]
    if name.isascii():
        return f"PyInit_{name}"
    # PEP 489 spells other names in punycode.
    return "PyInitU_" + name.encode("punycode").decode().replace("-", "_")


def init_problem(module: str, library: Elf) -> str | None:
    """Returns why Python would find no init function for `module` in the library, or None if it would."""
    symbol = init_symbol(module)
    if symbol in library.exports:
        return None
    if any(symbol == used.name for used in library.imports):
        return f"does not define {symbol}: it only refers to it"
    if others := sorted(filter(_INIT_SYMBOL.match, library.exports)):
        return f"does not define {symbol}, but {', '.join(others[:3])}; a built module cannot be renamed"
    return f"does not define {symbol}, so Python cannot import it"


def shadowing(paths: Iterable[str]) -> dict[str, str]:
    """Returns each file that loses the import to another beside it, with the file that wins.

    Python tries `NAME.cpython-*.so`, then `NAME.abi3.so`, then `NAME.so`. Builds for several Pythons may
    stand side by side.
    """
    rivals: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for path in paths:
        if named := _MODULE_NAME.fullmatch(posixpath.basename(path)):
            rank = 2 if not named["tag"] else 1 if named["tag"].startswith(".abi3") else 0
            rivals.setdefault((posixpath.dirname(path), named["name"]), []).append((rank, path))
    return {path: min(files)[1] for files in rivals.values() for rank, path in files if rank > min(files)[0]}
