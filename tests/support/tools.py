"""Programs that the tests compare with or run on, from PATH or else from conda-forge."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from imagegate.host import storage

# The conda-forge packages of each program whose package has another name, or that needs company.
PACKAGES = {
    "cosign": ["cosign>=3"],
    "llama-server": ["llama.cpp=*=cpu*"],
    "helm": ["kubernetes-helm"],
    "kubelet": [*(f"kubernetes-{part}=1.34" for part in ("server", "node", "client")), "etcd", "cni-plugins"],
    "podman": ["podman>=5", "runc"],
    "sshd": ["openssh"],
    # The pair that Iluvatar's image has.
    "python3.10": ["python=3.10", "pytorch=2.1.0=cpu_generic*", "numpy<2"],
}
# What PATH offers under these names is often too old, or a version manager's shim that does not run.
NEVER_FROM_PATH = {"cosign", "kubelet", "llama-server", "podman", "python3.10", "sshd"}


def program(name):
    """The program's path. Where it cannot be had, the test fails in CI and skips elsewhere."""
    if name not in NEVER_FROM_PATH and (found := shutil.which(name)):
        return Path(found)
    prefix = storage.cache_dir() / "test-tools" / name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            _install(name, prefix)
    return next(path for folder in ("bin", "libexec") for path in sorted((prefix / folder).rglob(name)))


def _install(name, prefix):
    if shutil.which("micromamba") is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{name} comes from conda-forge, and micromamba is not installed")
    shutil.rmtree(prefix, ignore_errors=True)
    command = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge"]
    done = subprocess.run(
        [*command, *PACKAGES.get(name, [name])], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    (prefix / "complete").touch()
