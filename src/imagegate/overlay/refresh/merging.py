"""The three-way merge of one file, which is git's own."""

import re
import subprocess
from dataclasses import dataclass

from imagegate.errors import Unavailable
from imagegate.host import process, storage
from imagegate.host.blobs import Data, read_all
from imagegate.overlay.document import LARGEST_EDITED_FILE
from imagegate.overlay.file_types import Special

_MARKER = re.compile(rb"(?m)^(<{7}|>{7})( |\r?$)")
# Up to this, git's exit status counts the conflicts.
_MOST_CONFLICTS = 127


@dataclass(frozen=True)
class Merged:
    """A merge's result. With a `conflict`, `data` is the marked-up text, or None if there is no text to mark."""

    data: Data | None
    conflict: str = ""


def merge(old: Data | None, ours: Data | None, new: Data | None) -> Merged:
    """Returns the file with both our change from `old` and the new base's. None is a file that does not exist."""
    if new in (old, ours):
        return Merged(ours)
    if ours == old:
        return Merged(new)
    if new is None:
        return Merged(None, "we change it, and the new base no longer has it")
    if ours is None:
        return Merged(None, "we remove it, and the new base changed it")
    sides = {"ours": ours, "old base": old or b"", "new base": new}
    if not all(map(_is_text, sides.values())):
        return Merged(None, "both sides changed it, and it is no text that can be merged")
    with storage.scratch_directory() as folder:
        for name, data in sides.items():
            (folder / name).write_bytes(read_all(data))
        # A user's `diff3` style would also make git take fewer changes for the same.
        argv = [
            process.require_program("git", "git"),
            "-c",
            "merge.conflictStyle=merge",
            "merge-file",
            "-p",
            *sides,
        ]
        done = subprocess.run(argv, cwd=folder, capture_output=True, check=False)
    if not 0 <= done.returncode <= _MOST_CONFLICTS:
        raise Unavailable("git merge-file failed", details=[done.stderr.decode(errors="replace")])
    places = f"{done.returncode} place{'s' * (done.returncode > 1)}"
    return Merged(done.stdout, f"both sides changed the same lines, in {places}" if done.returncode else "")


def has_markers(data: bytes) -> bool:
    """Returns whether a text still holds a conflict."""
    return bool(_MARKER.search(data))


def _is_text(data: Data) -> bool:
    return not isinstance(data, Special) and len(data) <= LARGEST_EDITED_FILE and b"\0" not in read_all(data)
