"""Linking on the host a library that loads in an older image.

A link binds each symbol to its newest version on the host, such as `dlopen@GLIBC_2.34`, which Ubuntu 20.04
lacks. glibc keeps every older version too, so the references are renamed to those before the link.
"""

import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from imagegate.binary.elf import dynamic
from imagegate.errors import Unavailable
from imagegate.host import process
from imagegate.kernels.compilers.compiler import OUT, Compiler, ToolResult

# Before glibc 2.34, these held symbols that are in libc now.
_OLD_LIBRARIES = ("-l:libpthread.so.0", "-l:libdl.so.2", "-l:librt.so.1")
_DEFINED = re.compile(r" (\w+)(@@?)GLIBC_([\d.]+)$", re.MULTILINE)


def link(
    compiler: Compiler,
    objects: Mapping[str, bytes],
    flags: Sequence[str],
    glibc: str | None,
    beside: Mapping[str, bytes],
) -> ToolResult:
    """Links the objects into `library.so`, with the CUDA runtime inside it and hidden. The flags may name `beside`."""
    assert compiler.runtime
    inputs = {**objects, "libcudart_static.a": compiler.runtime.read_bytes()}
    if glibc and (renames := _renames(glibc)):
        objcopy = process.require_program("objcopy", "binutils")
        for name, data in inputs.items():
            result = compiler.run(
                [objcopy, "--redefine-syms=renames", name, f"{OUT}/{name}"], {name: data, "renames": renames}
            )
            if result.status:
                return result
            inputs[name] = result.outputs[name]
    options = ["-shared", "-s", "-Wl,--exclude-libs=ALL,--gc-sections,-z,defs,-z,noexecstack"]
    libraries = ["-Wl,--no-as-needed", *_OLD_LIBRARIES, "-Wl,--as-needed"]
    argv = ["g++", *options, "-o", f"{OUT}/library.so", *inputs, *libraries, *flags]
    return compiler.run(argv, {**inputs, **beside})


def too_new(library: bytes, newest: Mapping[str, str]) -> Iterator[str]:
    """Yields the symbol versions that `library` needs beyond `newest`, such as GLIBC_2.38."""
    for need in dynamic.parse(library).versions_needed:
        family, _, number = need.version.partition("_")
        if family in newest and _numbers(number) > _numbers(newest[family]):
            yield need.version


@cache
def _renames(glibc: str) -> bytes:
    """For objcopy: each symbol that is too new on this host, and its newest version that is not."""
    usable: dict[str, list[str]] = {}
    newer = set()
    for library in ("libc.so.6", "libm.so.6"):
        path = _output("g++", f"-print-file-name={library}").strip()
        listing = _output("nm", "--dynamic", "--defined-only", "--with-symbol-versions", path)
        for symbol, mark, version in _DEFINED.findall(listing):
            if _numbers(version) <= _numbers(glibc):
                usable.setdefault(symbol, []).append(version)
            elif mark == "@@":
                newer.add(symbol)
    return "".join(
        f"{symbol} {symbol}@GLIBC_{max(usable[symbol], key=_numbers)}\n"
        for symbol in sorted(newer & usable.keys())
    ).encode()


def _output(program: str, *arguments: str) -> str:
    # `process.run` keeps only the end of what a program prints.
    argv = [process.require_program(program, "g++"), *arguments]
    result = subprocess.run(argv, capture_output=True, text=True, check=False)
    if result.returncode:
        raise Unavailable(
            f"{program} cannot read the host's C library",
            details=result.stderr.splitlines()[-3:],
            remedy="Install g++ and glibc's development files, or compile in a builder image (`runs_in`).",
        )
    return result.stdout


def _numbers(version: str) -> tuple[int, ...]:
    # A version with no number, such as GLIBC_ABI_DT_RELR, is newer than any limit.
    return tuple(int(part) if part.isdigit() else 1 << 30 for part in version.split("."))
