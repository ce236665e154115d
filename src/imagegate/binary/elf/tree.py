"""The files that a loader sees: a folder of this machine here, an image's in `verify`."""

import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from imagegate.binary.elf import dynamic
from imagegate.binary.elf.dynamic import Elf

# Linux gives up after this many.
_MOST_LINKS = 40


class FileTree(Protocol):
    """A root file system that libraries are read from."""

    def real_file(self, path: str) -> str | None:
        """Returns the regular file that an absolute path leads to once every link is followed, or None."""

    def read(self, real: str) -> bytes:
        """Returns the bytes of the file at a real path."""

    def elf(self, real: str) -> Elf:
        """Returns the parsed file at a real path, or raises ElfError. The loader asks for one file many times."""


@dataclass(frozen=True)
class HostTree:
    """A folder of this machine as a root. Absolute paths and links start at `root`, and `..` never leaves it."""

    root: Path = Path("/")
    _parsed: dict[str, Elf] = field(default_factory=dict, repr=False, compare=False)

    def on_host(self, real: str) -> Path:
        """Returns where a real path of the tree lies on this machine."""
        return self.root / real.lstrip("/")

    def real_path(self, path: str) -> str | None:
        """Returns the path with every link followed inside the tree, or None if it leads nowhere."""
        real, ahead, links = "", path.split("/")[::-1], 0
        try:
            while ahead and links <= _MOST_LINKS:
                name = ahead.pop()
                if name in ("", ".", ".."):
                    real = real.rpartition("/")[0] if name == ".." else real
                elif stat.S_ISLNK((entry := self.on_host(f"{real}/{name}")).lstat().st_mode):
                    target, links = str(entry.readlink()), links + 1
                    real = "" if target.startswith("/") else real
                    ahead += target.split("/")[::-1]
                else:
                    real = f"{real}/{name}"
        except (OSError, ValueError):
            return None
        return None if ahead else real or "/"

    def real_file(self, path: str) -> str | None:
        """Returns the real path if it is a regular file, and else None."""
        real = self.real_path(path)
        return real if real and self.on_host(real).is_file() else None

    def read(self, real: str) -> bytes:
        """Returns the bytes of the file at a real path."""
        return self.on_host(real).read_bytes()

    def elf(self, real: str) -> Elf:
        """Returns the file at a real path, parsed only once. Raises ElfError."""
        if real not in self._parsed:
            self._parsed[real] = dynamic.read(self.on_host(real))
        return self._parsed[real]
