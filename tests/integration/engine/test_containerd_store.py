"""Docker 28 with the containerd image store, which names, sizes and exports images in ways of its own."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from imagegate.engine.store import content, transfer
from imagegate.engine.store.export import exported_layers
from imagegate.engine.store.layers import LayerSizes
from imagegate.errors import Unavailable
from imagegate.hashing import sha256
from imagegate.reference import Reference
from imagegate.registry.client import Client
from tests.support import images, tutorial
from tests.support.images import SITE

IMAGE, TEMPLATE = "images/mini/image.yaml", "images/mini/Dockerfile.j2"
ALL_PASS = {"files": "passed", "imports": "passed", "answer": "passed"}


def send(name, source, destination):
    """The image as `destination` itself describes it, under the same name."""
    there = transfer.ensure_present(source.inspect(name), source, destination)
    destination.tag(there, Reference.parse(name))
    return destination.inspect(name)


def template(*steps):
    return {TEMPLATE: "\n".join(["FROM {{ base }}", *steps, "{{ additions }}", ""])}


def python_step(code):
    return f'RUN ["python3", "-B", "-c", "{code}"]'


def pinned_base(workspace):
    pin = yaml.safe_load((workspace.root / "pins/mini.yaml").read_text())["base"]
    return {key: value for key, value in pin.items() if key != "instead_of"}


@pytest.fixture(scope="module")
def base(docker28, engine, slim_base):
    return send(slim_base, engine, docker28.engine)


@pytest.fixture
def modern(slim, docker28, base):
    """The repository `slim`, on that engine."""
    slim.env.update(docker28.env)
    return slim


def test_the_tutorial_runs(workspace, docker28, engine, debian_base):
    send(debian_base, engine, docker28.engine)
    path = os.pathsep.join([str(Path(sys.executable).parent), docker28.env["PATH"]])
    env = {**os.environ, **workspace.env, **docker28.env, "PATH": path, "PYTHONDONTWRITEBYTECODE": ""}

    def bash(script):
        argv = ["bash", "-e", "-o", "pipefail", "-c", f"exec 2>&1 </dev/null\n{script}"]
        done = subprocess.run(argv, cwd=workspace.root, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout[-6000:]
        return done.stdout

    tutorial.follow(bash, "## Make a release repository")
    assert docker28.cli("images", "--quiet", "localhost/imagegate/app")


def test_a_local_base_is_pinned_by_its_id_until_its_registry_serves_it(modern, docker28, base, registry):
    for name in ("team/llm:dev", f"{registry.repository}:dev"):
        docker28.cli("tag", base.id, name)
        assert "pinned as a local image" in modern.run("pin", f"--base={name}").stderr
        assert pinned_base(modern) == {"reference": name, "id": base.id}
    modern.write(template(python_step("open('/made', 'w')")))
    assert modern.run("verify", "--json").stages == ALL_PASS

    docker28.cli("push", name)
    modern.run("pin", f"--base={name}", "--update-base")
    assert pinned_base(modern) == {"reference": name, "digest": base.id}
    assert modern.run("verify", "--json").stages == ALL_PASS


def test_a_build_is_reproducible_once_its_template_asks_for_fixed_times(modern):
    compiles = python_step(f"import compileall; compileall.compile_dir('{SITE}/demo')")
    modern.write(template(compiles)).run("pin")
    refused = modern.run("build-image", "--check-reproducible", "--json", status=4)
    assert refused.reasons == {("not-reproducible", None)}
    assert "ARG SOURCE_DATE_EPOCH" in refused.stderr

    modern.write(template("ARG SOURCE_DATE_EPOCH", compiles))
    assert modern.run("build-image", "--check-reproducible", "--json").json["reproducible"] is True

    modern.write(
        template("ARG SOURCE_DATE_EPOCH", python_step("import os; open('/stamp', 'wb').write(os.urandom(8))"))
    )
    assert "/stamp" in modern.run("build-image", "--check-reproducible", "--json", status=4).json["error"]


def test_a_builder_with_an_empty_cache_takes_its_steps_from_the_registry(modern, docker28, registry):
    modern.edit(IMAGE, "overlays:", f"builder: {{name: default, cache: '{registry.repository}'}}\noverlays:")
    modern.write(template(python_step("import os; open('/stamp', 'w').write(os.urandom(8).hex())")))
    modern.run("pin")

    def stamp():
        image = modern.run("build-image", "--json").json["image"]
        return images.run_python(docker28.engine, image, "print(open('/stamp').read())")

    first = stamp()
    assert Client(registry).resolve("latest")
    # All that this machine knows of the step goes.
    modern.env["IMAGEGATE_CACHE"] = str(modern.root.with_name("empty-cache"))
    docker28.cli("builder", "prune", "--all", "--force")
    assert stamp() == first


def test_a_secret_that_a_later_step_deletes_is_found(modern):
    modern.env["TOKEN"] = token = secrets.token_hex(16)
    modern.edit(IMAGE, "overlays:", "secrets: {token: TOKEN}\noverlays:")
    copy = python_step("import shutil; shutil.copy('/run/secrets/token', '/kept')")
    steps = [
        copy.replace("RUN", "RUN --mount=type=secret,id=token"),
        python_step("import os; os.remove('/kept')"),
    ]
    modern.write(template(*steps)).run("pin")
    refused = modern.run("push", "--tag=1", "--json", status=4)
    assert refused.reasons == {("secret", None)}
    assert "/kept" in refused.text
    assert token not in refused.text


def test_a_script_edits_the_base(modern):
    script = f"""\
        import os, pathlib
        core = pathlib.Path("{SITE}/demo/core.py")
        core.write_text(core.read_text().replace("1", "2"))
        os.remove("/etc/debian_version")
        """
    edits = "edits: [{id: site, run: [python3, -B, patch.py]}]"
    modern.write({"overlays/fix/overlay.yaml": edits, "overlays/fix/patch.py": script})
    check = (
        "import os, demo.core\nassert demo.core.answer() == 2 and not os.path.exists('/etc/debian_version')"
    )
    modern.write({"scripts/answer.py": check}).run("pin")
    assert modern.run("verify", "--json").stages == ALL_PASS


@pytest.mark.parametrize("home", ["classic", "containerd"])
def test_a_stage_runs_on_an_engine_of_the_other_store(slim, engine, docker28, base, home):
    far = docker28.engine if home == "classic" else engine
    slim.env.update({} if home == "classic" else docker28.env)
    run = "[docker, run, --rm, --network=none, '{image}', python3, -c, 'import demo.core as c; 1 / (c.answer() - 1)']"
    slim.edit(IMAGE, "answer.py", f"answer.py, runs_on: '{far.host}'")
    slim.edit(
        IMAGE,
        "stages:",
        f"stages:\n  - {{name: outside, check: host, command: {run}, runs_on: '{far.host}'}}",
    )
    slim.edit(IMAGE, "overlays:", f"env: {{NEW: '{secrets.token_hex(4)}'}}\noverlays:")
    slim.edit("overlays/fix/overlay.yaml", "edits:", "proved_by: answer\nedits:")
    slim.run("pin")

    released = slim.run("release", "--tag=1", "--to=stable", "--json")
    assert released.stages == {**ALL_PASS, "outside": "passed"}
    assert "fails without fix" in released.text
    assert "Sending" in released.stderr
    assert "Sending" not in slim.run("verify", "--stage=answer", "--force").stderr


def test_single_layers_are_read_and_measured(docker28, base, slim_base):
    engine, data = docker28.engine, secrets.token_bytes(100)
    image = engine.inspect(images.build(engine, f"FROM {slim_base}\nCOPY small /\n", {"small": data}))
    manifest, config = content.manifest_and_config(engine, image)
    assert f"sha256:{sha256(manifest)}" == image.id
    assert sha256(config).encode() in manifest

    sizes = LayerSizes.of(engine, image)
    assert (sizes.holding(100), sizes.holding(5_000_000)) == (image.layers, base.layers)
    for layer, path in exported_layers(engine, image, image.layers[-1:], 0):
        assert subprocess.check_output(["tar", "-xOf", path, "small"]) == data
        assert layer == image.layers[-1]

    with pytest.raises(Unavailable, match="lacks parts"):
        list(content.blobs(engine, [content.Descriptor("", f"sha256:{'0' * 64}", 1)]))
    assert not docker28.cli("images", "--quiet", content.UNFINISHED)


def test_clean_counts_an_images_own_layers_and_not_its_base(workspace, docker28, base, slim_base, tmp_path):
    engine, size = docker28.engine, 3_000_000
    workspace.env.update(docker28.env, IMAGEGATE_CACHE=str(tmp_path / "cache"))
    ours = docker28.cli("images", "--format={{.Repository}}:{{.Tag}}").split()
    for name in (name for name in ours if name.startswith("localhost/imagegate/")):
        engine.remove(name)
    name = "localhost/imagegate/app:old"
    images.build(engine, f"FROM {slim_base}\nCOPY data /\n", {"data": secrets.token_bytes(size)}, name)
    docker28.cli("builder", "prune", "--all", "--force")

    # The store keeps a layer both packed and unpacked.
    for flags in (["--dry"], []):
        cleaned = workspace.run("clean", "--all", "--json", *flags).json
        assert (cleaned["images"], cleaned["bytes"]) == ([name], pytest.approx(2 * size, rel=0.02))
