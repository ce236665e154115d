"""From a real build to a running container, and to a site that has only the archive."""

import json
import shutil

from imagegate.attest.keys import Signer
from imagegate.reference import Reference
from imagegate.registry.client import Client
from tests.support.images import run_python
from tests.support.releases import InProcess, commit


def test_a_container_says_what_it_is_and_its_release_travels_with_its_control(
    slim, engine, registry, tmp_path
):
    key, home = (
        Signer.generate(),
        InProcess(slim.root, {**slim.env, "IMAGEGATE_KEY": str(tmp_path / "ci.key")}),
    )
    key.save_private(tmp_path / "ci.key")
    key.save_public(home.root / "pins/keys/ci.pub")
    home.edit("overlays/fix/overlay.yaml", "edits:", "proved_by: answer\nedits:")
    home.run("pin")
    source = commit(home.root)
    released = home.run("release", "--tag=v1", "--to=stable", "--json").json
    reference = home.run("resolve", "--channel=stable").stdout.strip()
    assert reference in home.run("promote", "--tag=v1", "--to=stable").stdout

    commit(home.root, day=2)
    name = home.run("build-image", "--json").json["image"]
    said = json.loads(run_python(engine, name, "print(open('/etc/imagegate.json').read())"))
    labels = [engine.inspect(name).labels[f"dev.imagegate.{each}"] for each in said]
    assert (labels, said["patches"]) == (["mini", said["inputs"], "fix"], ["fix"])
    assert home.run("push", "--tag=v1", "--json").json["digest"] == released["digest"]
    (found,) = home.run("identify", said["inputs"], "--json").json["releases"]
    assert (found["reference"], found["commit"]["id"], found["patches"]) == (reference, source, ["fix"])

    home.run("export", "--tag=stable", f"--out={tmp_path / 'v1.tar'}")
    elsewhere = {"IMAGEGATE_HOME": str(tmp_path / "site-home"), "DOCKER_HOST": "unix:///nowhere"}
    site = InProcess(shutil.copytree(home.root, tmp_path / "site"), {**home.env, **elsewhere})
    site.edit("imagegate.yaml", "channels:", f"registry: {registry.repository}\nchannels:")
    commit(site.root, day=3)
    site.run("import", tmp_path / "v1.tar")
    for channel in ("dev", "stable"):
        assert (
            site.run("promote", "--tag=v1", f"--to={channel}", "--json").json["digest"] == released["digest"]
        )
    there = Client(Reference.parse(f"{registry.repository}/mini"))
    (control,) = [there.manifest(tag) for tag in there.tags() if tag.startswith("_gate.upload.")]
    settings = json.loads(there.document(control.content.config))["config"]["Labels"]
    assert (settings["dev.imagegate.without"], "dev.imagegate.patches" in settings) == ("fix", False)
