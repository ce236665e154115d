"""The hash of each Python file of this image's installed packages, by the path that Python imports it as."""

import base64
import csv
import glob
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from typing import Any

from imagegate.image.inspect.probes import folders, locate


def run(_request: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of an `image.inspect.survey.Sources`."""
    standard = sysconfig.get_path("stdlib")
    roots = [
        e for e in sys.path[1:] if not e.startswith(standard) or os.path.basename(e) in folders.SITE_FOLDERS
    ]
    hashes = {}
    for name, path in _files(roots):
        try:
            with open(path, "rb") as file:
                hashes[name] = hashlib.sha256(file.read()).hexdigest()
        except OSError:
            continue
    records = (
        path for root in reversed(roots) for path in glob.glob(f"{glob.escape(root)}/*.dist-info/RECORD")
    )
    return {"hashes": hashes, "installed": {path.split("/")[-2]: _intact(path, hashes) for path in records}}


def _files(roots: list[str]) -> Iterator[tuple[str, str]]:
    names = {name for root in roots for name in folders.names_in(root) if name != "__pycache__"}
    # An editable install may be found by a hook, and not by the search path.
    for listing in (
        path for root in roots for path in glob.glob(f"{glob.escape(root)}/*-info/top_level.txt")
    ):
        with open(listing, encoding="utf-8", errors="replace") as file:
            names.update(file.read().split())
    for name in sorted(names):
        if name.endswith(".py"):
            yield name, locate.locate(name)
        for top in reversed(locate.package_folders(name)) if name.isidentifier() else ():
            for folder, _, files in os.walk(top):
                yield from (
                    (f"{name}{folder[len(top) :]}/{f}", f"{folder}/{f}") for f in files if f.endswith(".py")
                )


def _intact(record: str, hashes: dict[str, str]) -> list[str]:
    """The distribution's Python files that are as its installer left them."""
    with open(record, encoding="utf-8", errors="replace", newline="") as file:
        rows = [row for row in csv.reader(file) if len(row) > 1 and row[0] in hashes]
    written = {
        name: base64.urlsafe_b64encode(bytes.fromhex(hashes[name])).decode().rstrip("=") for name, *_ in rows
    }
    return [name for name, digest, *_ in rows if digest == f"sha256={written[name]}"]
