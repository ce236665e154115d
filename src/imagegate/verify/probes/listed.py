"""The modules and libraries that a SHA256SUMS in the image lists. Their hashes are for `libraries` to judge."""

import posixpath
import re
from typing import Any

from imagegate.image.inspect.probes import locate

# The name in either form of line, `HASH  NAME` or `SHA256 (NAME) = HASH`.
_LIBRARY = re.compile(r"(?m)^[^#\n]*?(?:[0-9a-fA-F]{64}[ \t][ *]?|256 ?\()(.+?\.so(?:\.\d+)*)(?:\).*|\s*)$")
_MODULE = re.compile(r"(?!lib\w*\.so)(\w+)(\.(cpython-|abi3)[\w-]*)?\.so")


def run(request: dict[str, Any]) -> dict[str, list[str]]:
    """Returns the `modules` and `libraries` of the file `modules_from`, or else `problems`.

    A file is a module unless it is named as `libNAME.so` is, or is among the paths of `libraries`.
    """
    manifest = request["modules_from"]
    found: dict[str, list[str]] = {"modules": [], "libraries": [], "problems": []}
    try:
        with open(locate.locate(manifest), "rb") as file:
            data = file.read()
    except OSError as error:
        return {
            **found,
            "problems": [f"{manifest}, which lists the modules, cannot be read: {error.strerror}"],
        }
    if not (names := library_names(data)):
        found["problems"].append(f"{manifest} lists no module or library")
    declared = {library["path"] for library in request["libraries"]}
    for path in dict.fromkeys(posixpath.normpath(f"{manifest}/../{name}") for name in names):
        folder, name = posixpath.split(path)
        # macOS leaves ._NAME beside each file.
        if path in declared or name.startswith("._"):
            continue
        if module := _MODULE.fullmatch(name):
            found["modules"].append(
                posixpath.join(folder, module[1]).replace("/", ".").removesuffix(".__init__")
            )
        else:
            found["libraries"].append(path)
    return found


def library_names(data: bytes) -> list[str]:
    """Returns the names of the shared libraries in a SHA256SUMS."""
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return _LIBRARY.findall(re.sub(r"[\0\r]", "\n", text))
