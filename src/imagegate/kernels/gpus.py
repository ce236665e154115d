"""Whether a GPU, under a given driver, can run some code of a fatbin."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from imagegate.binary.cuda import ptx
from imagegate.binary.cuda.ptx_scan import DeviceCode

Version = tuple[int, int]

# The first driver of each CUDA release, and the newest PTX that it compiles: from NVIDIA's release notes.
_RELEASES: tuple[tuple[int, Version, Version], ...] = (
    (410, (10, 0), (6, 3)),
    (418, (10, 1), (6, 4)),
    (440, (10, 2), (6, 5)),
    (450, (11, 0), (7, 0)),
    (455, (11, 1), (7, 1)),
    (460, (11, 2), (7, 2)),
    (465, (11, 3), (7, 3)),
    (470, (11, 4), (7, 4)),
    (495, (11, 5), (7, 5)),
    (510, (11, 6), (7, 6)),
    (515, (11, 7), (7, 7)),
    (520, (11, 8), (7, 8)),
    (525, (12, 0), (8, 0)),
    (530, (12, 1), (8, 1)),
    (535, (12, 2), (8, 2)),
    (545, (12, 3), (8, 3)),
    (550, (12, 4), (8, 4)),
    (555, (12, 5), (8, 5)),
    (560, (12, 6), (8, 5)),
    (570, (12, 8), (8, 7)),
    (575, (12, 9), (8, 8)),
    (580, (13, 0), (9, 0)),
    (590, (13, 1), (9, 1)),
)
_NVIDIA = re.compile(r"(?:sm|compute)_(\d+)(\d)([af]?)")


def newest_ptx(driver: str) -> Version:
    """Returns the newest PTX that a driver compiles. `driver` is its version (550.54), or its CUDA version (12.4)."""
    major, minor, *_ = map(int, [*driver.split("."), "0"])
    if major >= 100:
        return max((taken for first, _, taken in _RELEASES if first <= major), default=(0, 0))
    if (major, minor) > _RELEASES[-1][1]:
        # CUDA 13.N has PTX 9.N.
        return (major - 4, minor)
    return max((taken for _, cuda, taken in _RELEASES if cuda <= (major, minor)), default=(0, 0))


def runs_on(code_arch: str, is_ptx: bool, gpu: str) -> bool:
    """Returns whether PTX or machine code for `code_arch` runs on a GPU of the architecture `gpu`."""
    built, card = _NVIDIA.fullmatch(code_arch), _NVIDIA.fullmatch(gpu)
    if not built or not card:
        return code_arch == gpu
    mine, its = ((int(found[1]), int(found[2])) for found in (built, card))
    if built[3] == "a":
        return mine == its
    # Machine code, and PTX for a family, stay within one major version.
    return mine <= its and ((is_ptx and not built[3]) or mine[0] == its[0])


def problems(codes: Sequence[DeviceCode], gpus: Sequence[str], oldest_driver: str | None) -> Iterator[str]:
    """Yields why a GPU or the oldest driver could not run the code.

    The driver picks from each fatbin apart, so each must have something for every GPU.
    """
    for group, members in groupby(codes, lambda code: code.group):
        fatbin = list(members)
        name = f"module {fatbin[0].label}" if fatbin[0].label else f"the fatbin at byte {group}"
        held = ", ".join(f"{code.arch} {'PTX' if code.is_ptx else 'machine code'}" for code in fatbin)
        usable = {gpu: [code for code in fatbin if runs_on(code.arch, code.is_ptx, gpu)] for gpu in gpus}
        if lacking := [gpu for gpu in gpus if not usable[gpu]]:
            yield f"{name} has no code that {', '.join(lacking)} can run: it holds {held}"
        if oldest_driver:
            only_ptx = [gpu for gpu in gpus if usable[gpu] and all(code.is_ptx for code in usable[gpu])]
            yield from (f"{name} {problem}" for problem in _too_new(fatbin, only_ptx, oldest_driver))


def _too_new(fatbin: Sequence[DeviceCode], only_ptx: Sequence[str], driver: str) -> Iterator[str]:
    versions = [ptx.version(next(code.pieces(), b"")) for code in fatbin if code.is_ptx]
    version, taken = max(filter(None, versions), default=(0, 0)), newest_ptx(driver)
    found = "has PTX {}.{}, and driver {} takes at most {}.{}".format(*version, driver, *taken)
    # Machine code runs under any driver of its major CUDA release; PTX needs its own minor one.
    if version[0] > taken[0]:
        yield f"{found}: no code of CUDA {version[0] + 4} runs under it"
    elif version > taken and only_ptx:
        yield f"{found}: {', '.join(only_ptx)} has no machine code to fall back on"
