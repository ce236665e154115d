"""The headers and static libraries that a compiler on the host reads from outside `kernels/`, by its own lists.

A compiler in a container needs none of this, because the pinned image holds all that it can read.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from imagegate.errors import BadInput
from imagegate.hashing import sha256
from imagegate.kernels.plan import KernelPlan

# Compilers search here unasked, and what lies here is not theirs.
_LOCAL = "/usr/local/include"


def outside_headers(source: str, rule: bytes) -> set[str]:
    """Returns the absolute paths among the prerequisites of the Make rule that `-MD` wrote for `source`."""
    prerequisites = os.fsdecode(rule).replace("\\\n", " ").partition(":")[2]
    words = re.findall(r"(?:\\[ #]|\S)+", prerequisites)
    paths = {re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words}
    if escaping := sorted(path for path in paths if os.path.normpath(path).startswith("../")):
        raise BadInput(
            f"kernels/{source} includes {escaping[0]}, which lies outside kernels/",
            remedy="Move the header under kernels/, or name its folder by an absolute path after -isystem.",
        )
    return set(filter(os.path.isabs, paths))


def linked_files(link_map: bytes) -> set[str]:
    """Returns the absolute paths of the archives and objects that a linker's map names."""
    return set(re.findall(r"(?m)(?:^| )(/[^\n(]*?\.[ao])(?=[(:]|$)", os.fsdecode(link_map)))


def hashes(paths: Iterable[str]) -> dict[str, str]:
    """Returns the SHA-256 of each of these files that this machine has, whatever its line ends."""
    found = {}
    for path in sorted(paths):
        try:
            found[path] = sha256(Path(path).read_bytes().replace(b"\r\n", b"\n"))
        except OSError:
            continue
    return found


def not_the_compilers(headers: Mapping[str, str], own_folders: Sequence[str]) -> dict[str, str]:
    """Returns the files to pin. The compiler's own and the C library's differ by host, and are left out."""
    own = [folder for folder in own_folders if folder != _LOCAL]
    return {
        os.path.normpath(path): digest
        for path, digest in headers.items()
        if not any(
            Path(plain(path)).is_relative_to(plain(folder))
            for plain in (os.path.normpath, os.path.realpath)
            for folder in own
        )
    }


def named_files(plan: KernelPlan) -> list[str]:
    """Returns the files in each folder of the host that the flags name.

    A dependency list cannot tell of a new file that would be found before one that it names.
    """
    if plan.toolchain.runs_in != "host":
        return []
    settings = (*plan.toolchain.flags, *plan.toolchain.env.values(), *plan.flags)
    named = {path for text in settings for path in (text, *re.findall(r"/[^\s,:]+", text)) if path[:1] == "/"}
    named |= set(re.findall(r"(?m)^-L\n?(/.+)", "\n".join(plan.toolchain.link_flags)))
    return sorted(f"{at}/{name}" for folder in named for at, _, names in os.walk(folder) for name in names)
