"""Text files as people save them."""

import json
import os
import re
from pathlib import Path

from imagegate.errors import BadInput

LARGEST_FILE = 4 << 20
# Pins take about 400 bytes for each file of an overlay, and one edit may bring 50,000 files.
LARGEST_PINS = 128 << 20

_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)


def shown(path: Path) -> str:
    """Returns the path as messages name it: from the working directory, where that is shorter."""
    return min(os.path.relpath(path), str(path), key=len)


def decode(data: bytes, errors: str = "strict") -> str:
    """Returns UTF-8, UTF-16 or UTF-32 as text, without its byte-order mark. PowerShell's `>` writes UTF-16."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(path: Path) -> str:
    """Returns the file's text with LF line ends. Raises BadInput if it is too large, no text, or half merged."""
    limit = LARGEST_PINS if path.absolute().parent.name == "pins" else LARGEST_FILE
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(
            f"{shown(path)}: {error.strerror}",
            remedy="Create the file, or correct the name that leads to it.",
        ) from error
    if len(data) > limit:
        raise BadInput(
            f"{shown(path)}: larger than the limit of {limit >> 20} MiB",
            remedy="Move bulky content into a file of its own.",
        )
    try:
        text = decode(data).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{shown(path)}:{line}: not UTF-8 text", remedy="Save the file as UTF-8.") from error
    if "\0" in text:
        raise BadInput(f"{shown(path)}: holds NUL bytes, so it is not UTF-8 text", remedy="Save it as UTF-8.")
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise BadInput(f"{shown(path)}:{line}: a merge-conflict marker", remedy="Finish the merge.")
    return text
