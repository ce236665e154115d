"""pip would quietly fetch whatever the lock file lacks, so these tests hold it to pyproject.toml."""

import re

from nox.project import load_toml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.workspace import PROJECT

LOCK = (PROJECT / "requirements.lock").read_text()
# CONTRIBUTING.md says why.
NOT_LOCKED = {"pip", "torch", "atheris"}


def test_it_meets_every_requirement_of_the_project():
    locked = {}
    for name, version in re.findall(r"(?m)^([\w.-]+)==(\S+)", LOCK):
        locked.setdefault(name, []).append(version)
    settings = load_toml(PROJECT / "pyproject.toml")
    project = settings["project"]
    lists = [
        settings["build-system"]["requires"],
        project["dependencies"],
        *project["optional-dependencies"].values(),
    ]
    unmet = set()
    for requirement in (Requirement(line) for lines in lists for line in lines):
        name = canonicalize_name(requirement.name)
        if name not in locked or not all(version in requirement.specifier for version in locked[name]):
            unmet.add(name)
    assert unmet == NOT_LOCKED, "run: scripts/nox -s lock"


def test_it_holds_only_names_versions_and_hashes():
    entries = [line for line in LOCK.replace("\\\n", "").splitlines() if line and not line.startswith("#")]
    form = r"[\w.-]+==[\w.]+( ; [^/@]+?)?( +--hash=sha256:[0-9a-f]{64})+"
    assert entries
    assert [entry for entry in entries if not re.fullmatch(form, entry)] == []
    assert "://" not in LOCK
