"""Build on one machine, verify on a second, promote on a third. They share nothing but git and registries."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from imagegate.engine.hosts import private
from tests.support import cosign, images
from tests.support.releases import commit, inside
from tests.support.tools import program
from tests.support.workspace import Workspace

POLICY = """\
    registry: {home}
    channels:
      dev: {{requires: [files]}}
      stable: {{requires: all, after: dev, registry: "{far}", keys: {{answer: [lab], "*": [builder]}}}}
    """


def machine(folder, docker_config, docker_host):
    env = {
        "IMAGEGATE_HOME": str(folder / "state"),
        "IMAGEGATE_CACHE": str(folder / "cache"),
        "IMAGEGATE_KEY": str(folder / "private.key"),
        "DOCKER_CONFIG": str(docker_config),
        "DOCKER_HOST": docker_host,
        "GITHUB_ACTOR": folder.name,
    }
    return Workspace(folder / "checkout", env)


@contextmanager
def second_engine(state):
    if os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("only root can start a second engine")
    state.mkdir(parents=True)
    with inside(state, {"IMAGEGATE_HOME": str(state)}):
        address = private.ensure_running()
    try:
        yield address
    finally:
        with inside(state, {"IMAGEGATE_HOME": str(state)}):
            private.stop()
        for folder in (Path(address.removeprefix("unix://")).parent, state / "engine"):
            shutil.rmtree(folder, ignore_errors=True)


def test_three_machines_two_engines_and_two_registries(
    tmp_path, engine, slim_base, registry, secure_registry, docker_config
):
    authority = {"SSL_CERT_FILE": str(secure_registry.certificate)}

    def crane(*arguments):
        return subprocess.check_output([program("crane"), *arguments], env=os.environ | authority, text=True)

    def attestations(key, kind=cosign.EVIDENCE):
        return cosign.verified(f"{far}/mini:stable", builder.root / f"pins/keys/{key}.pub", kind)

    home, far = f"{secure_registry.host}/builds", f"{registry.host}/production"
    secure_registry.trust(docker_config)
    secure_registry.log_in(docker_config)
    builder = machine(tmp_path / "builder", docker_config, engine.host)
    builder.write({**images.mini_files(slim_base), "imagegate.yaml": POLICY.format(home=home, far=far)})
    builder.edit("overlays/fix/overlay.yaml", "edits:", "proved_by: answer\nedits:")
    for name in ("builder", "lab", "laptop"):
        builder.run("keygen", f"--name={name}", f"--out={tmp_path / name}/private.key")
    builder.run("pin")
    revision = commit(builder.root)
    for name in ("lab", "laptop"):
        subprocess.run(["git", "clone", "--quiet", builder.root, tmp_path / name / "checkout"], check=True)

    builder.run("verify", "--stage=files", "--stage=imports")
    pushed = builder.run("push", "--tag=v1", "--json")
    assert "no result for answer" in pushed.stderr
    digest = pushed.json["digest"]

    laptop = machine(tmp_path / "laptop", docker_config, f"unix://{tmp_path}/no-engine")
    laptop.run("promote", "--tag=v1", "--to=dev")
    refusal = laptop.run("promote", "--tag=v1", "--to=stable", "--json", status=4)
    assert refusal.reasons == {("no-evidence", "answer")}

    # The lab has neither the base nor the control that proves the overlay: both images come from the registry.
    with second_engine(tmp_path / "lab" / "state") as address:
        lab = machine(tmp_path / "lab", docker_config, address)
        mended = lab.run(*refusal.json["reasons"][0]["remedy"].split()[1:], "--json")
    assert (mended.stages, mended.json["image"]) == ({"answer": "passed"}, f"{home}/mini@{digest}")

    laptop.run("promote", "--tag=v1", "--to=stable")
    (stable,) = laptop.run("status", "--channel=stable", "--json").json["channels"]
    keys = {ground["stage"]: ground["key"] for ground in stable["release"]["evidence"]}
    assert keys == {"files": "builder", "imports": "builder", "answer": "lab"}
    assert (stable["release"]["by"], stable["release"]["key"]) == ("laptop", "laptop")
    assert not (tmp_path / "laptop" / "state").exists()

    assert {crane("digest", n).strip() for n in (f"{home}/mini:v1", f"{far}/mini:stable")} == {digest}
    crane("validate", f"--remote={far}/mini:stable")
    (answer,) = attestations("lab")
    assert (answer["stage"], answer["result"]) == ("answer", "passed")
    assert answer["base"]["id"] == engine.inspect(slim_base).id
    assert {found["stage"] for found in attestations("builder")} == {"files", "imports"}
    with pytest.raises(PermissionError):
        attestations("laptop")
    (provenance,) = attestations("builder", "slsaprovenance1")
    source = provenance["buildDefinition"]["resolvedDependencies"][-1]
    assert (source["digest"], source["annotations"]) == ({"gitCommit": revision}, {"dirty": False})
    (bill,) = attestations("builder", "cyclonedx")
    assert "overlay:fix" in [component["bom-ref"] for component in bill["components"]]
