"""Requirements files with hashes, as pip-compile and uv write them."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

import imagegate
from imagegate.config.reading.text import read_text, shown
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.host.wheels import Requirement, without_credentials

_SHA256 = re.compile(r"sha256:([0-9a-f]{64})")
_SOURCES = {
    "index_url": "--index-url",
    "extra_index_urls": "--extra-index-url",
    "find_links": "--find-links",
    "trusted_hosts": "--trusted-host",
}
# These steer a choice among versions and files, and every line has made that choice.
_WITHOUT_EFFECT = ("only_binary", "prefer_binary", "pre", "require_hashes")
_ONLY_WHEELS = "Only wheels are installed. Build a wheel of it"
_PIN_IT = (
    "Pin it by version and hash. `pip-compile --generate-hashes`, `uv pip compile --generate-hashes` and "
    "`uv export --no-emit-project` write such a file."
)


def read_requirements(path: Path) -> list[Requirement]:
    """Returns the file's pinned wheels, each with its marker and with the file's index options.

    Extras are dropped, since such a file lists what they bring.
    """
    # Reading also refuses what is too large, is not text, or holds a conflict marker.
    kept = storage.cache_dir() / "requirements" / fingerprint(imagegate.__version__, read_text(path))
    if (found := storage.read_checked(kept, list[Requirement])) is None:
        found = _parse(path)
        # Sources and locations may hold credentials, and depend on the file's folder.
        if not any(each.sources or each.location for each in found):
            with suppress(OSError):
                storage.write_checked(kept, found)
    return found


def _parse(path: Path) -> list[Requirement]:
    # It is slow to import, and takes half a millisecond a line, which every build on a recipe would pay.
    from pip_requirements_parser import RequirementsFile

    parsed = RequirementsFile.from_file(str(path))
    for invalid in parsed.invalid_lines:
        _refuse(path, invalid, _PIN_IT)
    sources = tuple(source for line in parsed.options for source in _sources(path, line))
    return [_requirement(path, line, sources) for line in parsed.requirements]


def _sources(path: Path, line: Any) -> Iterator[str]:
    for option, given in line.options.items():
        if option in _SOURCES:
            for value in [given] if isinstance(given, str) else given:
                yield f"{_SOURCES[option]} {shlex.quote(_beside(path, value) if option == 'find_links' else value)}"
        elif option == "no_index":
            yield "--no-index"
        elif option == "no_binary":
            _refuse(path, line, f"{_ONLY_WHEELS}, and offer that with --find-links.")
        elif option not in _WITHOUT_EFFECT:
            _refuse(
                path, line, "Compile everything into this one file, with `pip-compile` or `uv pip compile`."
            )


def _requirement(path: Path, line: Any, sources: tuple[str, ...]) -> Requirement:
    hashes = tuple(found[1] for option in line.hash_options if (found := _SHA256.fullmatch(option)))
    marker = str(line.marker or "")
    if line.link and not line.is_editable:
        try:
            name, version, *_ = parse_wheel_filename(line.link.filename)
        except InvalidWheelFilename:
            _refuse(path, line, f"{_ONLY_WHEELS}, and name that with its hash.")
        hashes = hashes or tuple(re.findall(r"[#&]sha256=([0-9a-f]{64})", line.link.url))
        if hashes:
            return Requirement(name, str(version), hashes, marker, sources, _beside(path, line.link.url))
    elif hashes and not line.is_editable and len(line.specifier or ()) == 1:
        [pin] = line.specifier
        if pin.operator in ("==", "===") and "*" not in pin.version:
            return Requirement(line.name, pin.version, hashes, marker, sources)
    _refuse(path, line, _PIN_IT)


def _beside(path: Path, location: str) -> str:
    """As pip does for --find-links, a relative path starts at the file if there is something there."""
    return str((path.parent / location).resolve()) if (path.parent / location).exists() else location


def _refuse(path: Path, line: Any, remedy: str) -> NoReturn:
    found = " ".join(without_credentials(line.line).split())[:80]
    raise BadInput(
        f"{shown(path)}:{line.line_number}: expected `name==version --hash=sha256:...`, found {found!r}",
        remedy=remedy,
    )
