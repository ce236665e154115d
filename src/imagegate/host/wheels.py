"""Wheels pinned by version and hash, fetched through the host's pip settings and kept by hash."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging import tags
from packaging.markers import Marker
from packaging.utils import parse_wheel_filename

from imagegate import console
from imagegate.errors import BadInput, Drift, Unavailable
from imagegate.hashing import sha256_of_file
from imagegate.host import process, storage

_OLDEST_GLIBC_MINOR = 5
_OTHER_FILE = "Find out why the package index serves another file before you change the hash."


@dataclass(frozen=True)
class Requirement:
    """A release of a Python package, pinned by version and hash."""

    name: str
    version: str
    # Any one of these will do: a release has a wheel for each platform.
    hashes: tuple[str, ...]
    # An environment marker, as in PEP 508.
    marker: str = ""
    # Index options, as lines of a requirements file, and the wheel's own URL or path. They may hold credentials.
    sources: tuple[str, ...] = field(default=(), repr=False)
    location: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Platform:
    """The Linux system that the wheels are for, which need not be the host."""

    # With its patch level where that is known, since a marker may ask for it.
    python: str = "3.11"
    machine: str = "x86_64"
    glibc_minor: int = 36

    def pip_options(self) -> list[str]:
        """Returns the options that make `pip download` choose wheels for this system."""
        platforms = [f"--platform={tag}" for tag in self._platform_tags]
        return [f"--python-version={self.python}", "--implementation=cp", "--only-binary=:all:", *platforms]

    def needs(self, requirement: Requirement) -> bool:
        """Returns whether the requirement's marker holds on this system. Nothing of the host's counts."""
        major, minor, patch = [*self.python.split("."), "0", "0"][:3]
        environment = {
            "implementation_name": "cpython",
            "implementation_version": f"{major}.{minor}.{patch}",
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_release": "0",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": f"{major}.{minor}.{patch}",
            "python_version": f"{major}.{minor}",
            "sys_platform": "linux",
        }
        try:
            return not requirement.marker or Marker(requirement.marker).evaluate(environment)
        except (ValueError, KeyError) as error:
            raise BadInput(
                f"the marker of {requirement} cannot be judged: {requirement.marker}",
                details=[str(error)],
                remedy="Correct it in the requirements file.",
            ) from error

    def rank(self, wheel: Path) -> int | None:
        """Returns how well the wheel suits this system, where less is better, or None if it does not."""
        offered = parse_wheel_filename(wheel.name)[3]
        return min((self._ranks[tag] for tag in offered if tag in self._ranks), default=None)

    @property
    def _platform_tags(self) -> list[str]:
        # pip matches a manylinux_2_N tag exactly, so every N that the system can run is named.
        recent = [f"manylinux_2_{minor}" for minor in range(self.glibc_minor, _OLDEST_GLIBC_MINOR - 1, -1)]
        older = ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
        return [f"{tag}_{self.machine}" for tag in recent + older]

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        version = [int(part) for part in self.python.split(".")[:2]]
        interpreter = "cp" + "".join(map(str, version))
        supported = [
            *tags.cpython_tags(version, [interpreter], self._platform_tags),
            *tags.compatible_tags(version, interpreter, self._platform_tags),
        ]
        return {tag: rank for rank, tag in enumerate(supported)}


def without_credentials(text: str) -> str:
    """Returns the text with the user, password and query of each URL in it masked."""
    return re.sub(r"(://[^\s?]*\?)\S+", r"\1***", re.sub(r"://[^\s/]*@", "://***@", text))


def fetch(
    requirements: Sequence[Requirement], platform: Platform = Platform(), fallback_index: str | None = None
) -> list[Path]:
    """Returns one wheel for each requirement whose marker holds on `platform`, in order.

    `fallback_index` is asked only if the other sources fail.
    """
    requirements = list(filter(platform.needs, requirements))
    if missing := [requirement for requirement in requirements if not _cached(requirement, platform)]:
        with storage.scratch_directory() as folder:
            _download(missing, platform, fallback_index, folder)
            for wheel in folder.glob("*.whl"):
                home = storage.cache_dir() / "wheels" / sha256_of_file(wheel)
                home.mkdir(parents=True, exist_ok=True)
                wheel.replace(home / wheel.name)
    wheels = []
    for requirement in requirements:
        if (cached := _cached(requirement, platform)) is None:
            raise Drift(
                f"the wheel of {requirement} does not have its pinned hash",
                details=[f"pinned: {digest}" for digest in requirement.hashes],
                remedy=_OTHER_FILE,
            )
        wheels.append(cached)
    return wheels


def _cached(requirement: Requirement, platform: Platform) -> Path | None:
    """The cache may hold the same release for other platforms too."""
    folders = (storage.cache_dir() / "wheels" / digest for digest in requirement.hashes)
    found = (wheel for folder in folders for wheel in folder.glob("*.whl"))
    suiting = [(rank, wheel) for wheel in found if (rank := platform.rank(wheel)) is not None]
    return min(suiting)[1] if suiting else None


def _download(
    requirements: Sequence[Requirement], platform: Platform, fallback_index: str | None, folder: Path
) -> None:
    listing = folder / "requirements.txt"
    # In a file, since any user of the host can read a command line. pip fills in `${TOKEN}` there.
    lines = list(dict.fromkeys(source for requirement in requirements for source in requirement.sources))
    for requirement in requirements:
        hashes = (f"--hash=sha256:{digest}" for digest in requirement.hashes)
        lines.append(" ".join([requirement.location or str(requirement), *hashes]))
    listing.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8-sig")
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-cache-dir", "--progress-bar=off"]
    argv = [*pip, "--disable-pip-version-check", *platform.pip_options(), f"--dest={folder}", f"-r{listing}"]
    title = str(requirements[0]) if len(requirements) == 1 else f"{len(requirements)} wheels"
    with console.step(f"Downloading {title}") as step:

        def show(line: str) -> None:
            if found := re.match(r"Collecting (\S+)", line):
                step.detail = without_credentials(found[1])

        result = process.run(argv, on_line=show)
        if result.status and fallback_index and "No matching distribution" in result.output:
            result = process.run([*argv, f"--extra-index-url={fallback_index}"], on_line=show)
    details = [without_credentials(line) for line in result.tail(4)]
    if "DO NOT MATCH THE HASHES" in result.output:
        raise Drift("a wheel does not have its pinned hash", details=details, remedy=_OTHER_FILE)
    if result.status:
        raise Unavailable(
            f"pip could not download {title}",
            details=details,
            remedy="Check the network and `pip config list`, then run the command again.",
        )
