"""`doctor`, `clean` and `down`, never on the engine that the other tests share."""

import os
import re
import secrets
import shutil
import socket
import time

import pytest

from imagegate.engine.connect import find_running
from imagegate.engine.hosts import private
from imagegate.host import process
from imagegate.workflows.machine.cleaning import CACHES
from tests.support import images
from tests.support.workspace import PROJECT, Workspace

MONTH_AGO = time.time() - 30 * 86400
OURS = "localhost/imagegate"


@pytest.fixture
def alone(tmp_path):
    """A workspace with a cache and a private engine of its own, and that engine."""
    if os.geteuid() != 0 and not os.environ.get("CI"):
        pytest.skip("only root can start a private engine")
    env = {"IMAGEGATE_HOME": str(tmp_path / "home"), "IMAGEGATE_CACHE": str(tmp_path / "cache")}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        address = private.ensure_running()
        try:
            (tmp_path / "repository").mkdir()
            yield Workspace(tmp_path / "repository", {**env, "DOCKER_HOST": address}), find_running(address)
        finally:
            private.stop()
            shutil.rmtree(os.path.dirname(address.removeprefix("unix://")), ignore_errors=True)


def names(engine):
    return {name for image in engine.api.images() for name in image["RepoTags"] or ()}


def test_clean_removes_only_our_old_images_and_caches_and_down_stops_the_engine(alone, tmp_path):
    workspace, engine = alone
    old, newest, used, pinned = (
        f"{OURS}/app:1",
        f"{OURS}/app:2",
        f"{OURS}/used:1",
        f"{OURS}/base/debian:{'a' * 16}",
    )
    theirs = {"localhost/team/llm:1", "localhost/imagegate-fork/app:1"}
    for name in (old, newest, used, pinned, *theirs):
        images.build(engine, "FROM scratch\nCOPY data /\n", {"data": secrets.token_bytes(1_000_000)}, name)
    engine.api.create_container(used, ["/never-started"])
    workspace.write(
        {
            "imagegate.yaml": "",
            "images/app/image.yaml": "base: {recipe: debian}",
            "pins/app.yaml": f"{{format: 1, variant: app, base: {{recipe: debian, hash: {'a' * 64}}}}}",
        }
    )
    stale, fresh = f"cache/wheels/{'a' * 64}/a.whl", f"cache/blobs/{'b' * 64}"
    not_ours = [
        "cache/wheels/notes.txt",
        f"cache/pip/{'c' * 64}",
        f"home/results/{'d' * 64}",
        "home/keys/local.key",
    ]
    Workspace(tmp_path).write(dict.fromkeys([stale, fresh, *not_ours], b"x" * 1000))
    for name in (stale, *not_ours):
        os.utime(tmp_path / name, (MONTH_AGO, MONTH_AGO))
    everything = names(engine)

    planned = workspace.run("clean", "--older-than=0s", "--dry", "--json").json
    assert (planned["images"], planned["bytes"], names(engine)) == ([old], 1_002_000, everything)
    week = workspace.run("clean", "--json")
    assert (week.json["images"], week.json["bytes"]) == ([], 1000)
    assert "Freed 1.0 kB" in week.stderr
    assert (tmp_path / fresh).exists()
    assert not (tmp_path / stale).parent.exists()

    layers = engine.api.df()["LayersSize"]
    cleaned = workspace.run("clean", "--older-than=0s", "--json").json
    assert (cleaned["images"], engine.api.df()["LayersSize"]) == ([old], layers - 1_000_000)
    assert cleaned["bytes"] >= 1_001_000
    assert workspace.run("clean", "--all", "--json").json["images"] == [newest]
    assert names(engine) == {used, pinned, *theirs}
    assert all((tmp_path / name).exists() for name in not_ours)

    assert workspace.run("down", "--dry", "--json").json["stopped"] == ["private engine"]
    assert private.is_running()
    assert workspace.run("down", "--json").json["stopped"] == ["private engine"]
    assert not private.is_running()


def test_clean_knows_every_cache():
    source = "".join(path.read_text() for path in (PROJECT / "src").rglob("*.py"))
    # Locks are empty, and a build's record is how its image is found again.
    assert set(re.findall(r'cache_dir\(\) / "([\w-]+)"', source)) == {*CACHES, "locks", "builds"}


def results(outcome):
    return {check["name"]: check["result"] for check in outcome.json["checks"]}


def test_doctor_finds_this_machine_ready_for_the_shipped_variants_and_changes_nothing(shipped):
    before = shipped.contents()
    found = results(shipped.run("doctor", "--json"))
    ready = ["engine", "builder", "recipes", "compiler", "registry", "key", "variant cpu"]
    assert {name: found[name] for name in ready} == dict.fromkeys(ready, "ok")
    assert {"disk", "gpu for bi100"} <= found.keys()
    assert shipped.contents() == before
    assert not os.path.exists(shipped.env["IMAGEGATE_HOME"])


def test_doctor_reports_every_problem_at_once_each_with_a_fix(mini, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mini.write(
            {
                "imagegate.yaml": f"registry: 127.0.0.1:{closed.getsockname()[1]}/team",
                "images/bad/image.yaml": "bsae: x",
            }
        )
        env = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock", "IMAGEGATE_KEY": str(tmp_path / "absent.key")}
        outcome = mini.run("doctor", "--json", status=5, env=env)
    problems = [check for check in outcome.json["checks"] if check["result"] == "problem"]
    assert [check["name"] for check in problems] == ["engine", "variant bad", "registry", "key"]
    assert all(check["fix"] for check in problems)
    assert results(outcome)["variant mini"] == "note"


def test_doctor_reaches_a_registry_and_knows_the_key(mini, registry, tmp_path):
    mini.write({"imagegate.yaml": f"registry: {registry.repository}"})
    found = results(mini.run("doctor", "--json"))
    assert (found["registry"], found["key"]) == ("ok", "note")
    mini.run("keygen", "--name=ci", f"--out={tmp_path}/ci.key")
    mini.env["IMAGEGATE_KEY"] = str(tmp_path / "ci.key")
    assert "the trusted key ci" in mini.run("doctor").stdout
    (mini.root / "pins/keys/ci.pub").unlink()
    assert results(mini.run("doctor", "--json", status=5))["key"] == "problem"


@pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="only root installs unasked")
def test_doctor_fix_installs_what_is_missing_and_looks_again(workspace, tmp_path):
    """apt is a stand-in here: the real one would change this machine."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("env", "docker"):
        for folder in filter(
            lambda folder: os.path.exists(f"{folder}/{name}"), ("/usr/local/bin", "/usr/bin")
        ):
            (programs / name).unlink(missing_ok=True)
            (programs / name).symlink_to(f"{folder}/{name}")
    real = process.find_program("docker-registry")
    script = f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\ncase "$*" in *install*) /bin/ln -s {real} {programs};; esac\n'
    (programs / "apt-get").write_text(script)
    (programs / "apt-get").chmod(0o755)
    workspace.env["PATH"] = str(programs)

    assert "which installs docker-registry" in workspace.run("doctor", "--fix", "--dry", status=5).stdout
    assert not (tmp_path / "asked").exists()
    assert results(workspace.run("doctor", "--fix", "--json"))["registry"] == "ok"
    assert (
        (tmp_path / "asked").read_text().splitlines()[-1].endswith("--no-install-recommends docker-registry")
    )
