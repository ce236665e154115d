"""SHA-256 of bytes, files and values."""

import hashlib
from pathlib import Path
from typing import IO

import msgspec


def sha256(data: bytes) -> str:
    """Returns the SHA-256 of the bytes, in hex."""
    return hashlib.sha256(data).hexdigest()


def md5(data: bytes) -> str:
    """Returns the MD5 in hex. It is for people to compare with `md5sum`, and proves nothing."""
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


def sha256_of_stream(stream: IO[bytes]) -> str:
    """Returns the SHA-256 of what is left to read, in flat memory."""
    # hashlib.file_digest needs Python 3.11.
    digest = hashlib.sha256()
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def sha256_of_file(path: Path) -> str:
    """Returns the SHA-256 of a file, in hex and in flat memory."""
    with path.open("rb") as file:
        return sha256_of_stream(file)


def fingerprint(*values: object) -> str:
    """Returns a hash of JSON-like values or structs that does not depend on the order of keys."""
    return sha256(msgspec.json.encode(values, order="sorted"))
