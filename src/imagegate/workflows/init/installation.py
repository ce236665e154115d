"""Where a new repository gets imagegate from. It is not on PyPI, where its bare name could be anyone's."""

import importlib.metadata
import json
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import imagegate
from imagegate.errors import BadInput

VENDOR = "vendor"
_OTHER_SOURCE = "Name a git URL or a wheel in requirements-imagegate.txt."


@dataclass(frozen=True)
class Installation:
    """How CI installs imagegate."""

    # A line of a requirements file.
    requirement: str
    # A file to copy into the repository's VENDOR folder.
    wheel: Path | None = None
    # Why another machine could not install from it.
    warning: str = ""


def chosen(source: str) -> Installation:
    """Returns the installation from `source`, which is a URL, or the path of a wheel or a checkout."""
    if "://" in source and not re.search(r"\s", source):
        if urlsplit(source).password:
            raise BadInput(
                "--install-from holds a password, which would be committed",
                remedy="Leave it out, or write ${VARIABLE} in its place in requirements-imagegate.txt afterwards.",
            )
        return _of_url(source)
    path = Path(source).expanduser().absolute()
    if not (path.suffix == ".whl" and path.is_file()) and not (path / "pyproject.toml").is_file():
        raise BadInput(
            f"--install-from: {source} is neither a URL, a wheel nor a checkout",
            remedy="Give git+https://HOST/PATH@COMMIT, or the path of imagegate's wheel.",
        )
    return _of_url(path.as_uri())


def current() -> Installation:
    """Returns the installation from wherever pip took the running imagegate, as it recorded that (PEP 610)."""
    installed = next(iter(importlib.metadata.distributions(name="imagegate")), None)
    if not (recorded := installed and installed.read_text("direct_url.json")):
        return _vendored(f"imagegate-{imagegate.__version__}-py3-none-any.whl", None)
    origin = json.loads(recorded)
    url = origin["url"]
    if control := origin.get("vcs_info"):
        url = f"{control['vcs']}+{url}@{control['commit_id']}"
    hashes = {} if origin["url"].startswith("file:") else origin.get("archive_info", {}).get("hashes", {})
    marks = {"sha256": hashes.get("sha256"), "subdirectory": origin.get("subdirectory")}
    fragment = "&".join(f"{key}={value}" for key, value in marks.items() if value)
    return _of_url(f"{url}#{fragment}" if fragment else url)


def _of_url(url: str) -> Installation:
    parts = urlsplit(url)
    if parts.scheme == "file" and parts.path.endswith(".whl"):
        wheel = Path(url2pathname(parts.path))
        return _vendored(wheel.name, wheel if wheel.is_file() else None)
    is_local = parts.scheme.rpartition("+")[2] == "file"
    warning = f"CI would install imagegate from {url}, which only this machine has. {_OTHER_SOURCE}"
    return Installation(f"imagegate @ {url}", warning=warning if is_local else "")


def _vendored(name: str, wheel: Path | None) -> Installation:
    warning = f"CI would install imagegate from {VENDOR}/{name}. Put that file there. Or: {_OTHER_SOURCE}"
    return Installation(f"./{VENDOR}/{name}", wheel, "" if wheel else warning)
