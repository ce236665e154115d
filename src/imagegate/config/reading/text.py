"""Text files as people save them."""

import codecs
import os
import re
from pathlib import Path

from imagegate.errors import BadInput

LARGEST_FILE = 4 << 20

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)


def shown(path: Path) -> str:
    """A path as messages name it: from the working directory, where that is shorter."""
    return min(os.path.relpath(path), str(path), key=len)


def read_text(path: Path) -> str:
    """The file's text with LF line ends, whatever its byte-order mark and line ends are."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise BadInput(
            f"{shown(path)}: {error.strerror}",
            remedy="Create the file, or correct the name that leads to it.",
        ) from error
    if len(data) > LARGEST_FILE:
        raise BadInput(
            f"{shown(path)}: larger than the limit of {LARGEST_FILE >> 20} MiB",
            remedy="Move bulky content into a file of its own.",
        )
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{shown(path)}:{line}: not UTF-8 text", remedy="Save the file as UTF-8.") from error
    if "\0" in text:
        raise BadInput(f"{shown(path)}: holds NUL bytes, so it is not UTF-8 text", remedy="Save it as UTF-8.")
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise BadInput(f"{shown(path)}:{line}: a merge-conflict marker", remedy="Finish the merge.")
    return text
