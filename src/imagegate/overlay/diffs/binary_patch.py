"""The `GIT binary patch` of `git diff --binary`: a whole file or a delta, deflated, in base 85."""

import base64
import hashlib
import string
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from imagegate.overlay.document import Unfit

LARGEST_RESULT = 64 << 20
_TOO_LARGE = f"a binary patch may give {LARGEST_RESULT >> 20} MiB: bring the file with `copy`"
_DAMAGED = "the binary patch is damaged"
# The first character of a line says how many bytes it holds.
_LENGTHS = {letter: n for n, letter in enumerate(string.ascii_uppercase + string.ascii_lowercase, 1)}


@dataclass(frozen=True)
class BinaryPatch:
    """The new content of a binary file, whole or as a delta from the old."""

    # Git's object IDs of the file before and after.
    old_id: str
    new_id: str
    is_delta: bool
    payload: bytes

    def apply(self, data: bytes) -> bytes:
        """Returns the patched file, which has the object ID that the patch names."""
        result = _rebuilt(data, self.payload) if self.is_delta else self.payload
        if not has_id(result, self.new_id):
            raise Unfit("the binary patch does not give the file that its `index` line names")
        return result


def has_id(data: bytes, object_id: str) -> bool:
    """Returns whether git knows `data` by this ID, in a repository of SHA-1 or of SHA-256."""
    digest = hashlib.sha256() if len(object_id) == 64 else hashlib.sha1(usedforsecurity=False)
    digest.update(b"blob %d\0" % len(data))
    digest.update(data)
    return digest.hexdigest() == object_id


def decode(lines: Sequence[str], size: int) -> bytes:
    """Returns the `size` bytes that the lines under `literal` or `delta` hold. Raises Unfit otherwise."""
    if size > LARGEST_RESULT:
        raise Unfit(_TOO_LARGE)
    inflater = zlib.decompressobj()
    try:
        packed = b"".join(base64.b85decode(line[1:])[: _LENGTHS[line[0]]] for line in lines)
        payload = inflater.decompress(packed, size + 1)
    except (KeyError, ValueError, zlib.error) as error:
        raise Unfit(_DAMAGED) from error
    if len(payload) != size or not inflater.eof:
        raise Unfit(_DAMAGED)
    return payload


def _rebuilt(source: bytes, delta: bytes) -> bytes:
    """A delta holds both sizes, then instructions that copy from the source or insert bytes."""
    stream, result = iter(delta), bytearray()
    _size(stream)
    if (size := _size(stream)) > LARGEST_RESULT:
        raise Unfit(_TOO_LARGE)
    for code in stream:
        if code & 0x80:
            # Its seven low bits say which bytes of the offset and the length follow.
            fields = bytes(next(stream, 0) if code >> bit & 1 else 0 for bit in range(7))
            offset, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
            result += source[offset : offset + (length or 0x10000)]
        else:
            result.extend(islice(stream, code))
        if len(result) > size:
            raise Unfit(_DAMAGED)
    return bytes(result)


def _size(stream: Iterator[int]) -> int:
    size = 0
    for position, byte in enumerate(islice(stream, 10)):
        size |= (byte & 0x7F) << 7 * position
        if not byte & 0x80:
            break
    return size
