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
    # A line of a requirements file.
    requirement: str
    # A file to copy into the repository's VENDOR folder.
    wheel: Path | None = None
    # Why another machine could not install from it.
    warning: str = ""


def chosen(source: str) -> Installation:
    """`source` is a URL, or the path of a wheel or a checkout."""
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
    """Wherever pip took the running imagegate from, as it recorded it (PEP 610)."""
    try:
        recorded = importlib.metadata.distribution("imagegate").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        recorded = None
    if not recorded:
        return _missing_wheel(f"imagegate-{imagegate.__version__}-py3-none-any.whl")
    origin = json.loads(recorded)
    url = origin["url"]
    if control := origin.get("vcs_info"):
        url = f"{control['vcs']}+{url}@{control['commit_id']}"
    marks = [f"sha256={digest}"] if (digest := _remote_hash(origin)) else []
    marks += [f"subdirectory={origin['subdirectory']}"] if origin.get("subdirectory") else []
    return _of_url(url + ("#" + "&".join(marks) if marks else ""))


def _remote_hash(origin: dict[str, dict[str, dict[str, str]]]) -> str | None:
    is_local = str(origin["url"]).startswith("file:")
    return None if is_local else origin.get("archive_info", {}).get("hashes", {}).get("sha256")


def _of_url(url: str) -> Installation:
    parts = urlsplit(url)
    if parts.scheme == "file" and parts.path.endswith(".whl"):
        wheel = Path(url2pathname(parts.path))
        return (
            Installation(f"./{VENDOR}/{wheel.name}", wheel) if wheel.is_file() else _missing_wheel(wheel.name)
        )
    is_local = parts.scheme.rpartition("+")[2] == "file"
    warning = f"CI would install imagegate from {url}, which only this machine has. {_OTHER_SOURCE}"
    return Installation(f"imagegate @ {url}", warning=warning if is_local else "")


def _missing_wheel(name: str) -> Installation:
    warning = f"CI would install imagegate from {VENDOR}/{name}. Put that file there. Or: {_OTHER_SOURCE}"
    return Installation(f"./{VENDOR}/{name}", warning=warning)
