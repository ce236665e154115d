"""The distributions that are installed in some folders, as their metadata describes them."""

import csv
import importlib.metadata
import os
import platform
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from imagegate.image.inspect.probes.drivers import processor_of
from imagegate.image.inspect.probes.folders import names_in

METADATA_SUFFIXES = (".dist-info", ".egg-info")
# dpkg meets these packages' needs, often under other names than their metadata uses.
_DEBIAN = "/usr/lib/python3/dist-packages"
# What careless wheels leave at the top of a site folder, and nothing imports.
_PAPERWORK = re.compile(r"(?i)(readme|licen[cs]e|notice|copying|changelog|authors)[^/]*(?<!\.py)$")


def describe(path: Iterable[str], base: Mapping[str, Collection[str]]) -> dict[str, Any]:
    """Returns a `package_set.Environment`. `base` lists, by folder, the `name==version`s that are not new."""
    folders = list(dict.fromkeys(os.path.realpath(folder) for folder in path))
    found = [each for folder in folders for name in names_in(folder) if (each := _distribution(folder, name))]
    for each in found:
        each["is_new"] = f"{each['name']}=={each['version']}" not in base.get(each["folder"], ())
    # torch alone lists over ten thousand files, so the lists are read only if something has changed.
    records = [_record(each) for each in found] if any(each["is_new"] for each in found) else []
    owners: dict[str, list[tuple[int, str]]] = {}
    shared: dict[tuple[int, int], str] = {}
    for index, (each, record) in enumerate(zip(found, records, strict=False)):
        each.update(_contents(each["folder"], record))
        for file, digest in record.items():
            for other, other_digest in owners.setdefault(file, []):
                if found[other]["name"] != each["name"] and other_digest != digest:
                    shared.setdefault((other, index), file)
            owners[file].append((index, digest))
    return {
        "folders": folders,
        "markers": _markers(),
        "processor": processor_of(sys.executable) or platform.machine(),
        "distributions": found,
        "shared_files": [[*pair, file] for pair, file in shared.items()],
    }


def _distribution(folder: str, entry: str) -> dict[str, Any] | None:
    if not entry.endswith(METADATA_SUFFIXES):
        return None
    info = os.path.join(folder, entry)
    # The headers alone: parsing each long description would take seconds in a large image.
    headers = (_text(f"{info}/METADATA") or _text(f"{info}/PKG-INFO") or _text(info)).partition("\n\n")[0]
    names, versions, requires = (_values(key, headers) for key in ("Name", "Version", "Requires-Dist"))
    if not names or not versions:
        return None
    if entry.endswith(".egg-info") and not requires and _text(f"{info}/requires.txt"):
        requires = importlib.metadata.PathDistribution(Path(info)).requires or []
    return {
        "folder": folder,
        "entry": entry,
        "name": re.sub(r"[-_.]+", "-", names[0]).lower(),
        "version": versions[0].split()[0],
        "requires": [] if folder == _DEBIAN and not os.path.exists(f"{info}/RECORD") else requires,
        "tags": _values("Tag", _text(f"{info}/WHEEL")),
    }


def _record(distribution: Mapping[str, Any]) -> dict[str, str]:
    """The hash of each file that it installed, but for its metadata."""
    rows = csv.reader(_text(f"{distribution['folder']}/{distribution['entry']}/RECORD").splitlines())
    return {
        row[0]: row[1]
        for row in rows
        if len(row) > 1 and row[1] and ".dist-info/" not in row[0]
        if not row[0].endswith(".pyc") and not _PAPERWORK.match(row[0])
    }


def _contents(folder: str, record: Collection[str]) -> dict[str, Any]:
    libraries = (file for file in record if file.endswith(".so") or ".so." in file)
    return {
        "has_files": any(os.path.exists(os.path.join(folder, file)) for file in record),
        "processors": sorted(filter(None, {processor_of(os.path.join(folder, file)) for file in libraries})),
    }


def _markers() -> dict[str, str]:
    """PEP 508's variables. The kernel's are the host's, and say nothing of the image."""
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": ".".join(map(str, sys.implementation.version[:3])),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": "0",
        "platform_system": platform.system(),
        "platform_version": "0",
        "python_full_version": platform.python_version(),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }


def _values(key: str, headers: str) -> list[str]:
    return [value.strip() for value in re.findall(rf"(?im)^{key}:[ \t]*(\S.*)", headers)]


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
