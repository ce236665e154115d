"""A compiler that is ready to run, on the host or in a container."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# The folder, beside the inputs, whose files a command hands back. No kernel's name starts with a dot.
OUT = ".imagegate-out"
LONGEST_RUN = 3600


@dataclass(frozen=True)
class ToolResult:
    """The exit status, log and output files of one run of a compiler or a linker."""

    status: int
    log: str
    # By path under OUT.
    outputs: Mapping[str, bytes]


@dataclass(frozen=True)
class Compiler:
    """A compiler of the pinned version, and the way to run it."""

    program: str
    # Runs an argv in a new folder that holds just these files, and an empty OUT.
    run: Callable[[Sequence[str], Mapping[str, bytes]], ToolResult]
    # Flags that keep this installation's own paths out of the code.
    flags: tuple[str, ...] = ()
    # Where nvcc on the host keeps libcudart_static.a.
    runtime: Path | None = None
    # The folders that a compiler on the host searches with no flag. None for one in a container.
    own_headers: tuple[str, ...] | None = None
    own_libraries: tuple[str, ...] = ()
