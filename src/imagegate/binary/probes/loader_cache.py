"""`/etc/ld.so.cache`. The loader reads this, and never `ld.so.conf`: a folder counts after ldconfig."""

import struct

PATH = "/etc/ld.so.cache"

_MAGIC = b"glibc-ld.so.cache1.1"
# Before glibc 2.32, ldconfig wrote a table in this older format first.
_OLD_MAGIC = b"ld.so-1.7.0"
_HEADER_SIZE = 48
_LONGEST_PATH = 4096


def parse(data: bytes, little_endian: bool = True) -> dict[str, list[str]]:
    """Returns each library name's paths, in the loader's order. A damaged cache is empty, as it is to the loader."""
    order = "<" if little_endian else ">"
    paths: dict[str, list[str]] = {}
    try:
        if data.startswith(_OLD_MAGIC):
            end = 16 + 12 * struct.unpack_from(f"{order}I", data, 12)[0]
            data = data[end + -end % 8 :]
        if not data.startswith(_MAGIC):
            return {}
        (count,) = struct.unpack_from(f"{order}I", data, len(_MAGIC))
        entry = struct.Struct(f"{order}4xII4xQ")
        for number in range(count):
            name, path, capabilities = entry.unpack_from(data, _HEADER_SIZE + number * entry.size)
            # The others serve only on some CPUs, and the server's is not known.
            if not capabilities:
                paths.setdefault(_text(data, name), []).append(_text(data, path))
    except (struct.error, ValueError):
        return {}
    return paths


def _text(data: bytes, offset: int) -> str:
    return data[offset : data.index(b"\0", offset, offset + _LONGEST_PATH)].decode(errors="replace")
