"""The files of one kernel. Of the repository, only these are shown to the compiler."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from imagegate.config.kernel import Kernel
from imagegate.config.reading.checkout import refuse_lfs_pointer, refuse_private_key
from imagegate.config.repository import Repository
from imagegate.errors import BadInput

# Every branch of an #if counts: one header too many costs a needless rebuild at worst.
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n\0]+)"|<([^>\n\0]+)>)', re.MULTILINE)


@dataclass(frozen=True)
class Sources:
    """The files of one kernel. All paths start at `kernels/`."""

    compiled: tuple[str, ...]
    include_flags: tuple[str, ...]
    # What is compiled, and every header that it includes.
    files: dict[str, bytes]
    python: dict[str, bytes]


def gather(repository: Repository, name: str, kernel: Kernel) -> Sources:
    """Returns a kernel's sources, every header under `kernels/` that they include, and its Python files."""

    def locate(relative: str, is_folder: bool = False) -> str:
        named_by, path = f"kernels/{name}/kernel.yaml", _joined(name, relative)
        if path is None:
            raise BadInput(
                f"{named_by} names {relative}, which is outside kernels/",
                remedy="Move it under kernels/, and name it by its path from the kernel's folder.",
            )
        if repository.file(f"kernels/{path}", named_by).is_dir() != is_folder:
            wanted = "folder" if is_folder else "file"
            raise BadInput(f"{named_by} names {relative}, which is no {wanted}", remedy=f"Name a {wanted}.")
        return path

    compiled = tuple(map(locate, kernel.sources))
    include = tuple(locate(folder, is_folder=True) for folder in kernel.include)
    files: dict[str, bytes] = {}
    waiting = [*compiled, *map(locate, kernel.headers)]
    while waiting:
        if (path := waiting.pop()) not in files:
            files[path] = _read(repository, path)
            waiting += _included(repository, path, files[path], include)
    python = {path: _read(repository, path) for path in map(locate, kernel.python)}
    return Sources(compiled, tuple(f"-I{folder}" for folder in include), dict(sorted(files.items())), python)


def _included(repository: Repository, path: str, text: bytes, include: tuple[str, ...]) -> Iterator[str]:
    for quoted, bracketed in _INCLUDE.findall(text):
        folders = (posixpath.dirname(path), *include) if quoted else include
        for folder in folders:
            header = _joined(folder, (quoted or bracketed).decode(errors="replace"))
            if header and (repository.root / "kernels" / header).is_file():
                yield header
                break
        else:
            if quoted.startswith(b"/"):
                raise BadInput(
                    f"kernels/{path} includes {quoted.decode(errors='replace')}, which no pin follows",
                    remedy="Move the header under kernels/, and include it by a relative path.",
                )


def _joined(folder: str, relative: str) -> str | None:
    path = posixpath.normpath(posixpath.join(folder, relative))
    return None if path.partition("/")[0] in ("", "..") else path


def _read(repository: Repository, path: str) -> bytes:
    """With LF line ends and no byte-order mark, so that every checkout gives the same pins."""
    data = repository.file(f"kernels/{path}", "a kernel").read_bytes()
    refuse_lfs_pointer(f"kernels/{path}", data)
    refuse_private_key(f"kernels/{path}", data)
    return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
