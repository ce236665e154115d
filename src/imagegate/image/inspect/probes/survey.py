"""Says where files are in this image, who owns them, and which packages it holds."""

import functools
import hashlib
import os
import platform
import re
import stat
import sys
from typing import Any

from imagegate.image.inspect.probes import locate


def run(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of an `image.inspect.survey.Survey`."""
    files = {path: _describe(path) for path in request["paths"]}
    return {
        "python": platform.python_version(),
        "glibc": _glibc(),
        "packages": {**_debian_packages(), **_python_packages()} if request["packages"] else {},
        "files": files,
        "folders": _folders([place for each in files.values() for place in each["places"]]),
    }


def _folders(places: list[dict[str, Any]]) -> dict[str, tuple[int, int, int]]:
    """A layer must name each folder above its files, or an engine gives those a mode and an owner of its own."""
    waiting, found = ["/etc"], {}
    for place in [*places, *(each["link"] for each in places if "link" in each)]:
        waiting += [place["existing_folder"], *map(os.path.dirname, place["bytecode"])]
    while waiting:
        if (folder := waiting.pop()) not in found and folder != "/" and os.path.isdir(folder):
            status = os.stat(folder)
            found[folder] = (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)
            waiting.append(os.path.dirname(folder))
    return found


def _glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    except (ValueError, OSError):
        return ""


def _describe(path: str) -> dict[str, Any]:
    located = locate.locate(path)
    top = path.split("/")[0]
    twins = [copy for copy in locate.other_copies(path) if _is_twin(path, located, copy)]
    return {
        "places": [_place(copy) for copy in (located, *twins)],
        "has_package": os.path.isabs(path) or top == path or bool(locate.package_folders(top)),
        "rival": locate.rival(path),
        "shared_with": _sharers(path, located),
    }


def _sharers(path: str, located: str) -> list[str]:
    """Where other environments find this file too, if a link among its packages leads to its folder."""
    if os.path.isabs(path) or not located.endswith(f"/{path}"):
        return []
    parts, root = path.split("/"), os.path.realpath(located[: -len(path)])
    folder = os.path.realpath(os.path.dirname(located))
    if folder == os.path.dirname(os.path.join(root, path)):
        return []
    real = os.path.join(folder, parts[-1])
    candidates = [real] if real.endswith(f"-packages/{path}") else []
    for depth, name in enumerate(parts[:-1]):
        own = _chain(os.path.join(root, *parts[: depth + 1]))
        others = (link for link in _links().get(name, ()) if link not in own)
        candidates += (os.path.join(link, *parts[depth + 1 :]) for link in others)
    searched = {os.path.realpath(entry) for entry in sys.path} | {root}
    return sorted(
        candidate
        for candidate in candidates
        if os.path.realpath(os.path.dirname(candidate)) == folder
        and candidate.removesuffix(f"/{path}") not in searched
    )


def _chain(path: str) -> set[str]:
    """The links by which `path` reaches its target."""
    links = set()
    while os.path.islink(path := _own_path(path)) and path not in links:
        links.add(path)
        path = os.path.join(os.path.dirname(path), os.readlink(path)).rstrip("/")
    return links


@functools.cache
def _links() -> dict[str, list[str]]:
    """Every link to a folder in the image, by its name."""
    found: dict[str, list[str]] = {}
    for parent, folders, _ in os.walk("/"):
        if parent == "/":
            folders[:] = [name for name in folders if name not in ("proc", "sys", "dev")]
        for name in folders:
            if os.path.islink(link := os.path.join(parent, name)):
                found.setdefault(name, []).append(link)
    return found


def _own_path(path: str) -> str:
    """With every link resolved but one that `path` itself is."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _is_twin(path: str, located: str, copy: str) -> bool:
    """Vendors install one package twice. Another release of it is no twin, and is left alone."""
    inside = path.partition("/")[2]
    markers = [file.removesuffix(inside) + "__init__.py" for file in (located, copy)] if inside else ["", ""]
    return _sha256(located) == _sha256(copy) and _sha256(markers[0]) == _sha256(markers[1])


def _place(path: str) -> dict[str, Any]:
    place = _place_at(path, os.path.realpath(path))
    if os.path.islink(path):
        place["link"] = {**_place_at(path, _own_path(path)), "is_link": True, "target": os.readlink(path)}
    return place


def _place_at(path: str, real: str) -> dict[str, Any]:
    folder = os.path.dirname(real)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    exists = os.path.isfile(real)
    # A new file belongs to whoever owns the folder that it goes into.
    status = os.stat(real if exists else folder)
    return {
        "path": real,
        "existing_folder": folder,
        "uid": status.st_uid,
        "gid": status.st_gid,
        "mode": stat.S_IMODE(status.st_mode) if exists else None,
        "is_directory": os.path.isdir(real),
        "sha256": _sha256(real),
        "bytecode": locate.bytecode_of(path),
    }


def _sha256(path: str) -> str | None:
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    return digest.hexdigest()


def _python_packages() -> dict[str, str]:
    import importlib.metadata  # slow to import, and seldom asked for

    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        # The headers alone: parsing each long description would take seconds in a large image.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        name, version = (re.search(rf"^{key}: *(\S+)", text, re.MULTILINE) for key in ("Name", "Version"))
        if name and version:
            versions.setdefault("pypi/" + re.sub(r"[-_.]+", "-", name[1]).lower(), version[1])
    return versions


def _debian_packages() -> dict[str, str]:
    try:
        with open("/var/lib/dpkg/status", encoding="utf-8", errors="replace") as file:
            paragraphs = file.read().split("\n\n")
    except OSError:
        return {}
    records = [
        dict(re.findall(r"^(Package|Status|Version): (.*)", text, re.MULTILINE)) for text in paragraphs
    ]
    return {
        f"deb/{record['Package']}": record["Version"]
        for record in records
        if record.get("Status", "").endswith(" installed")
    }
