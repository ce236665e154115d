"""PTX as text: what a module says of itself, and the form in which two modules compare."""

import re

from imagegate.hashing import sha256

# A string comes first, so that // inside one is no comment.
_STRING_OR_COMMENT = re.compile(rb'("(?:[^"\\\n]|\\.)*"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"?|[\w$%.]+|\S')
_FILE = re.compile(rb'(\.file\s+\d+\s+")(?:[^"\n]*/)?([^"\n/]*")(?:\s*,\s*\d+\s*,\s*\d+)?')
_VERSION = re.compile(rb"\.version\s+(\d{1,3})\.(\d{1,3})")
_TARGET = re.compile(rb"\.target\s+(\w+)")
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")


def without_comments(text: bytes) -> bytes:
    """Returns the PTX with a space in place of each comment."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or b" ", text)


def without_folders(text: bytes) -> bytes:
    """Returns the PTX with bare file names, where `-lineinfo` wrote paths of the machine that compiled it."""
    return _FILE.sub(rb"\1\2", text)


def lines(text: bytes) -> list[bytes]:
    """Returns the lines that hold code, with single spaces."""
    spaced = (b" ".join(line.split()) for line in without_folders(without_comments(text)).splitlines())
    return [line for line in spaced if line]


def token_hash(text: bytes) -> str:
    """Returns a hash of the tokens, which is the same for a compiler's output and for what a fatbin keeps of it."""
    return sha256(b" ".join(_TOKEN.findall(without_folders(without_comments(text)))))


def count(code: list[bytes], token: str) -> int:
    """Returns how often `token` stands in the `lines` of a module. `st.shared.v4` counts `st.shared.v4.f32` too."""
    return b"\n".join(code).count(b" ".join(token.encode().split()))


def version(code: bytes) -> tuple[int, int] | None:
    """Returns the major and minor number of the `.version` directive, or None."""
    found = _VERSION.search(code)
    return (int(found[1]), int(found[2])) if found else None


def target(code: bytes) -> str | None:
    """Returns the architecture of the `.target` directive, or None."""
    found = _TARGET.search(code)
    return found[1].decode() if found else None


def entries(code: bytes) -> list[str]:
    """Returns the names of the module's kernels, which are its `.entry` functions."""
    return [name.decode() for name in _ENTRY.findall(code)]
