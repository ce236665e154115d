"""Debian packages of any suite and architecture, unpacked into the cache and not installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from imagegate.host import storage
from imagegate.image.base import debian

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def unpacked(name, suite, packages, only="*", architecture=None):
    """The folder that holds those of their files whose paths match `only`."""
    if os.geteuid() != 0 or not shutil.which("apt-get") or not _KEYRING.exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{name} needs root, apt and Debian's archive keyring")
    root = storage.cache_dir() / "test-tools" / f"{name}-{suite}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{root}.lock"):
        if not root.exists():
            with storage.scratch_directory() as state, storage.staged_directory(root) as draft:
                for package in _download(state, suite, packages, architecture):
                    script = 'dpkg --fsys-tarfile "$1" | tar -x -C "$2" --wildcards "$3"'
                    _run("sh", "-c", script, "sh", package, draft, only)
    return root


def _download(state, suite, packages, architecture):
    """apt works in `state`, so the host's own never learns of the suite."""
    source = debian.sources(suite)[0].replace("deb ", f"deb [signed-by={_KEYRING}] ", 1)
    for name in ("lists/partial", "cache/archives/partial", "none"):
        (state / name).mkdir(parents=True)
    (state / "sources.list").write_text(f"{source}\n")
    (state / "status").touch()
    places = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "none",
        "State::Lists": "lists",
        "State::status": "status",
        "Cache": "cache",
    }
    apt = [
        "apt-get",
        "-oAcquire::Retries=3",
        *(f"-oDir::{key}={state / name}" for key, name in places.items()),
    ]
    apt += [f"-oAPT::{key}={architecture}" for key in ("Architecture", "Architectures") if architecture]
    _run(*apt, "-oAcquire::Languages=none", "update")
    _run(*apt, "download", *packages, cwd=state)
    return sorted(state.glob("*.deb"))


def _run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
