"""Whether one copy of a file has its pinned bytes, and no bytecode wins over it."""

import hashlib
import importlib.util
import marshal
import os
import warnings
from collections.abc import Iterator

from imagegate.overlay.file_types import special_at


def difference(data: bytes, pinned: str, before: str | None) -> str:
    """Returns how `data` differs from the pinned file, as the end of a sentence."""
    unix = data.replace(b"\r\n", b"\n")
    if pinned in (digest(unix), digest(unix.replace(b"\n", b"\r\n"))):
        return "differs from the pinned file in its line ends only"
    if digest(data) == before:
        return "is still the base's unpatched file"
    return f"has SHA-256 {digest(data)[:16]}, and {pinned[:16]} is pinned"


def is_pinned_special(path: str, pinned: str) -> bool:
    """Returns whether a link or a folder stands at `path`, and is what the pinned hash stands for."""
    return (special := special_at(path)) is not None and digest(special) == pinned


def bytecode_problems(source_path: str, source: bytes, is_patched: bool) -> Iterator[str]:
    """Yields each stale cache that an import would take, and the error if a patched file does not compile."""

    def compiled(level: int) -> object:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return compile(source, source_path, "exec", dont_inherit=True, optimize=level)

    try:
        if is_patched:
            compiled(0)
        for level in (0, 1, 2):
            cache = importlib.util.cache_from_source(source_path, optimization=level or "")
            code = _accepted_bytecode(cache, source_path, source)
            if code is not None and code != compiled(level):
                yield f"stale bytecode in {cache} wins over the source"
    except (SyntaxError, ValueError) as error:
        yield f"does not compile under the image's Python: {error}"


def _accepted_bytecode(cache: str, source_path: str, source: bytes) -> object:
    """The code that an import would take from this file, by the rules of PEP 552."""
    try:
        with open(cache, "rb") as file:
            data = file.read()
    except OSError:
        return None
    if data[:4] != importlib.util.MAGIC_NUMBER or len(data) < 16:
        return None
    flags = int.from_bytes(data[4:8], "little")
    if flags & 1:
        accepted = not flags & 2 or data[8:16] == importlib.util.source_hash(source)
    else:
        stamp = (int(os.stat(source_path).st_mtime), len(source))
        accepted = data[8:16] == b"".join((number & 0xFFFFFFFF).to_bytes(4, "little") for number in stamp)
    try:
        return marshal.loads(data[16:]) if accepted else None
    except (EOFError, ValueError, TypeError):
        return "damaged"


def digest(data: bytes) -> str:
    """Returns the SHA-256 in hex."""
    return hashlib.sha256(data).hexdigest()
