"""Files that a checkout holds and an image must not: a desktop's litter, Git LFS pointers and private keys."""

import codecs
import io
import re
from pathlib import Path, PurePath
from typing import IO

from imagegate.errors import BadInput

# The specification keeps a pointer under this size.
LONGEST_LFS_POINTER = 1024
_LFS_POINTER = re.compile(
    rb"(?:\xef\xbb\xbf)?version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n(?:.+\n)*?oid sha256:"
)
_LITTER = frozenset({".DS_Store", "__MACOSX", ".AppleDouble", "Thumbs.db"})

_BLOCK = 1 << 20
# The header, its fields and the first lines of a key fit into this many bytes.
_OPENING = 2048
_ARMOR = re.compile(rb"BEGIN (?:[A-Z0-9]+ ){0,2}PRIVATE KEY(?: BLOCK)? ?----+")
# Line breaks as a file, JSON or a program's string literals write them, with the quotes and indentation there.
_BREAK = re.compile(rb"""(?:\\+[rn]|[\r\n])(?:\\+[rn]|[\s#,+]|b?["'])*""")
_BODY = re.compile(rb"(?:[\w-]+: .*\n)*((?:[A-Za-z0-9+/]{16,}={0,2}\s*)+)")
# An Ed25519 key in PKCS #8 has 64 characters. A placeholder such as `XXXX...` has few different ones.
_SHORTEST_BODY, _FEWEST_DIFFERENT = 60, 20
_PUTTY = re.compile(rb"PuTTY-User-Key-File-\d: ")
# A DER sequence that opens with the version of PKCS #1, PKCS #8 or SEC 1, and then the key.
_DER = re.compile(
    rb"\x30(?:([\x20-\x7f])|\x81(.)|\x82(..))(?=\x02\x01(?:\x00(?:\x02[\x41\x81\x82]|\x30.\x06)|\x01\x04))",
    re.DOTALL,
)


def is_litter(path: PurePath) -> bool:
    """Returns whether a desktop left this file, or a folder above it, behind."""
    return any(part.startswith("._") or part in _LITTER for part in path.parts)


def refuse_lfs_pointer(name: str, start: bytes) -> None:
    """Raises BadInput if `start`, the first bytes of the file `name`, are a Git LFS pointer."""
    if _LFS_POINTER.match(start[:LONGEST_LFS_POINTER]):
        raise BadInput(
            f"{name} is a Git LFS pointer, and not the file that it stands for",
            remedy="Run `git lfs pull`. In GitHub Actions, check out with `lfs: true`.",
        )


def refuse_private_key(name: str, path: Path | bytes) -> None:
    """Raises BadInput if the file `name`, given as a path or as its bytes, holds a private key.

    A key is known by its body, so code that only mentions a key's header passes. Memory stays flat.
    """
    with io.BytesIO(path) if isinstance(path, bytes) else path.open("rb") as file:
        if _holds_private_key(file):
            raise BadInput(
                f"{name} holds a private key, which anyone who can pull the image could read",
                remedy="Take it out, and mount it where the image runs. "
                "A build step can get it through the variant's `secrets`.",
            )


def _holds_private_key(file: IO[bytes]) -> bool:
    block = file.read(_BLOCK)
    # Libraries such as GnuTLS carry published keys for their self-tests.
    if block.startswith(b"\x7fELF"):
        return False
    # Not `text.decode`: it takes a binary file that starts with a NUL for UTF-16, which would hide a key in it.
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        block = block.decode("utf-16", "replace").encode()
    if _PUTTY.match(block) or _is_der_key(block):
        return True
    while True:
        if any(_has_body(block[found.end() : found.end() + _OPENING]) for found in _ARMOR.finditer(block)):
            return True
        if not (more := file.read(_BLOCK)):
            return False
        block = block[-_OPENING:] + more


def _is_der_key(data: bytes) -> bool:
    found = _DER.match(data)
    return found is not None and found.end() + int.from_bytes(b"".join(found.groups(b"")), "big") == len(data)


def _has_body(after_header: bytes) -> bool:
    found = _BODY.match(_BREAK.sub(b"\n", after_header.replace(b"\\/", b"/")).lstrip())
    body = b"".join(found[1].split()) if found else b""
    return len(body) >= _SHORTEST_BODY and len(set(body)) >= _FEWEST_DIFFERENT
