"""Engines other than the usual one: by context, over ssh, Podman, buildx, and one that dies."""

import getpass
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from imagegate.engine.builder import find_client
from imagegate.engine.connect import find_running
from imagegate.engine.hosts import private
from imagegate.host.daemon import Daemon
from tests.support import images, tools
from tests.support.waiting import WAITS_FOR_GO, running_stage
from tests.support.workspace import Workspace

ALL_PASS = {"files": "passed", "imports": "passed", "answer": "passed"}
NO_ENGINE = {"DOCKER_HOST": "", "DOCKER_CONTEXT": ""}


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def with_path(*folders):
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


def test_a_variant_runs_on_the_context_that_it_names(slim, engine, tmp_path, novel):
    slim.env.update(DOCKER_CONFIG=str(tmp_path / "docker"), DOCKER_HOST=f"unix://{tmp_path}/none")
    create = [find_client().program, "context", "create", "far", f"--docker=host={engine.host}"]
    subprocess.run(create, env={**os.environ, **slim.env}, check=True, capture_output=True)
    slim.edit("images/mini/image.yaml", "overlays:", "runs_on: fra\noverlays:")
    assert "no Docker context 'fra'" in slim.run("pin", status=2).stderr
    slim.edit("images/mini/image.yaml", "runs_on: fra", f"runs_on: far\nenv: {{NEW: {novel}}}")
    slim.run("pin")
    assert slim.run("verify", "--json").stages == ALL_PASS


@pytest.fixture
def ssh_path(engine, tmp_path):
    """A PATH whose `ssh gpu-host` reaches a real sshd, with the shared engine behind it. It opens no port."""
    sshd, folder = tools.program("sshd"), tmp_path / "ssh"
    folder.mkdir()
    subprocess.run(
        [sshd.with_name("ssh-keygen"), "-qN", "", "-t", "ed25519", "-f", folder / "key"], check=True
    )
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/key\nAuthorizedKeysFile {folder}/key.pub\nStrictModes no\n"
        f"SetEnv DOCKER_HOST={engine.host}\nForceCommand {find_client().program} system dial-stdio\n"
    )
    serve = f"exec {sshd} -i -f {folder}/sshd_config"
    if os.geteuid() == 0:
        # As root, sshd wants an account and an empty folder of its own. It alone gets to see them.
        (folder / "passwd").write_text("root:*:0:0::/:/bin/sh\nsshd:*:65534:65534::/:/bin/false\n")
        prepare = (
            f"mount --bind {folder}/passwd /etc/passwd && mount -t tmpfs none /var && mkdir -m 755 /var/empty"
        )
        serve = f"exec unshare --mount sh -c '{prepare} && {serve}'"
    script(folder / "serve", serve)
    (folder / "config").write_text(
        f"User {getpass.getuser()}\nIdentityFile {folder}/key\nBatchMode yes\n"
        f"StrictHostKeyChecking no\nUserKnownHostsFile {folder}/known\n"
        f"ProxyCommand {folder}/serve\n"
    )
    script(folder / "bin/ssh", f'exec {sshd.with_name("ssh")} -F {folder}/config "$@"')
    return with_path(folder / "bin")


def test_a_variant_builds_and_verifies_over_ssh(slim, ssh_path, tmp_path, novel):
    slim.env.update(PATH=ssh_path, DOCKER_HOST=f"unix://{tmp_path}/none")
    slim.edit(
        "images/mini/image.yaml", "overlays:", f"runs_on: ssh://gpu-host\nenv: {{NEW: {novel}}}\noverlays:"
    )
    slim.edit("images/mini/image.yaml", "stages:", "stages:\n  - {name: hangs, script: hangs.py, timeout: 1}")
    slim.write({"hangs.py": "import time; time.sleep(600)"}).run("pin")
    outcome = slim.run("verify", "--json", status=4)
    assert outcome.stages == {**ALL_PASS, "hangs": "failed"}
    assert outcome.summaries["hangs"] == "timed out after 1 s"

    (tmp_path / "ssh/key.pub").unlink()
    assert "Permission denied" in slim.run("verify", status=5).stderr


def test_a_named_buildx_builder_builds(slim, tmp_path, novel):
    plugins = tmp_path / "docker/cli-plugins"
    plugins.mkdir(parents=True)
    slim.env["DOCKER_CONFIG"] = str(plugins.parent)
    (plugins / "docker-buildx").symlink_to(tools.program("docker-buildx"))
    slim.edit(
        "images/mini/image.yaml",
        "overlays:",
        f"builder: {{name: absent}}\nenv: {{NEW: {novel}}}\noverlays:",
    )
    slim.run("pin")
    step = f"""RUN ["python3", "-B", "-c", "print('{novel}')"]"""
    slim.write({"images/mini/Dockerfile.j2": f"FROM {{{{ base }}}}\n{step}\n{{{{ additions }}}}\n"})
    assert "absent" in slim.run("verify", status=5).stderr
    slim.edit("images/mini/image.yaml", "absent", "default")
    assert slim.run("verify", "--json").stages == ALL_PASS


@pytest.fixture(scope="module")
def podman(engine, slim_base):
    """A Podman service with a store of its own that holds the slim base, and the variables that reach it."""
    program, folder = tools.program("podman"), Path(tempfile.mkdtemp(prefix="podman-"))
    (folder / "containers.conf").write_text(
        # Where limits cannot be raised, Podman's own defaults keep every container from starting.
        '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
        f'[engine]\nruntime = "{program.with_name("runc")}"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        f'[network]\nnetwork_config_dir = "{folder}/networks"\n'
    )
    policy = folder / ".config/containers/policy.json"
    policy.parent.mkdir(parents=True)
    policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
    host, path = f"unix://{folder}/podman.sock", with_path(program.parent)
    stores = [f"--root={folder}/data", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp"]
    service = Daemon("Podman service", folder)
    service.start(
        [str(program), *stores, "system", "service", "--time=0", host],
        (folder / "podman.sock").exists,
        {"PATH": path, "HOME": str(folder), "CONTAINERS_CONF": str(folder / "containers.conf")},
    )
    other = find_running(host)
    list(other.api.load_image(engine.api.get_image(slim_base)))
    yield {"DOCKER_HOST": host, "PATH": path}
    other.api.close()
    service.stop()
    subprocess.run(["umount", folder / "data/overlay"], check=False, capture_output=True)
    shutil.rmtree(folder, ignore_errors=True)


def test_podman_builds_reproducibly_verifies_and_releases(slim, podman):
    slim.env.update(podman)
    slim.run("pin")
    assert slim.run("build-image", "--check-reproducible", "--json").json["reproducible"] is True
    released = slim.run("release", "--tag=1", "--to=stable", "--json")
    assert released.stages == ALL_PASS
    slim.run("pin", f"--base={released.json['reference']}")
    assert released.json["digest"] in (slim.root / "pins/mini.yaml").read_text()
    assert "manifest unknown" in slim.run("pin", f"--base={released.json['reference']}0", status=5).stderr

    step = """RUN ["python3", "-B", "-c", "import os; open('/stamp', 'wb').write(os.urandom(8))"]"""
    slim.write({"images/mini/Dockerfile.j2": f"FROM {{{{ base }}}}\n{{{{ additions }}}}\n{step}\n"})
    outcome = slim.run("build-image", "--check-reproducible", "--json", status=4)
    assert outcome.reasons == {("not-reproducible", None)}
    assert "/stamp" in outcome.json["error"]


def test_podman_gives_a_read_only_root_and_a_host_name_and_makes_no_missing_mount(slim, podman, tmp_path):
    script = """\
        import os, socket
        assert os.statvfs("/").f_flag & os.ST_RDONLY and socket.gethostbyname(socket.gethostname())
        open("/tmp/written", "w").close()
        """
    slim.env.update(podman)
    slim.edit("images/mini/image.yaml", "answer.py", "answer.py, read_only: true")
    slim.write({"scripts/answer.py": script}).run("pin")
    slim.run("verify", "--stage=answer")
    slim.edit(
        "images/mini/image.yaml", "read_only: true", f"mounts: [{{source: {tmp_path}/none, target: /w}}]"
    )
    assert f"{tmp_path}/none" in slim.run("verify", "--stage=answer", status=5).stderr
    assert not (tmp_path / "none").exists()


def test_a_stage_runs_on_another_engine(slim, podman, tmp_path):
    mark = "import os; assert os.path.exists('/run/.containerenv'), 'not in Podman'"
    stages = f"stages:\n  - {{name: far, script: far.py, runs_on: '{podman['DOCKER_HOST']}'}}"
    stages += f"\n  - {{name: gone, script: far.py, runs_on: 'unix://{tmp_path}/none'}}"
    slim.edit("images/mini/image.yaml", "stages:", stages)
    slim.write({"far.py": mark}).run("pin")
    assert slim.run("verify", "--json", status=5).stages == {**ALL_PASS, "far": "passed", "gone": "not-run"}


def test_a_private_engine_that_dies_gives_no_verdict_and_comes_back(
    slim, engine, slim_base, tmp_path, monkeypatch
):
    monkeypatch.setenv("IMAGEGATE_HOME", slim.env["IMAGEGATE_HOME"])
    slim.env.update(NO_ENGINE)
    (tmp_path / "gate").mkdir()
    mount = f"mounts: [{{source: {tmp_path}/gate, target: /gate}}]"
    slim.edit("images/mini/image.yaml", "scripts/answer.py", f"scripts/answer.py, {mount}")
    slim.write({"scripts/answer.py": WAITS_FOR_GO})
    try:
        own = find_running(private.ensure_running())
        list(own.api.load_image(engine.api.get_image(slim_base)))
        slim.run("pin")
        with slim.start("verify", "--stage=answer") as child:
            running_stage(own, child)
            assert slim.run("down", "--json").json["stopped"] == ["private engine"]
            _, stderr = child.communicate()
        assert child.returncode == 5, stderr
        assert not list(tmp_path.glob("home/results/*/mini/answer.json"))
        assert engine.inspect(slim_base), "`down` stopped another engine than its own"

        (tmp_path / "gate/go").touch()
        private.ensure_running()
        assert slim.run("verify", "--json").stages == ALL_PASS
        assert own.api.containers(all=True) == []
    finally:
        private.stop()
        shutil.rmtree(tmp_path / "home/engine")


def test_empty_machines_on_any_engine_give_one_digest_that_all_accept(
    slim, engine, slim_base, docker28, podman, registry, tmp_path
):
    base = registry.with_digest(images.push(engine, slim_base, registry.with_tag("1")))
    slim.edit("images/mini/image.yaml", slim_base, str(base))
    slim.run("pin")
    released = []
    for name, env in {"classic": {}, "containerd": docker28.env, "podman": podman}.items():
        own = {"IMAGEGATE_HOME": f"{tmp_path}/{name}/home", "IMAGEGATE_CACHE": f"{tmp_path}/{name}/cache"}
        machine = Workspace(slim.root, {**slim.env, **env, **own})
        try:
            released.append(machine.run("release", "--tag=1", "--to=stable", "--json").json)
            assert machine.run("verify", "--image=1", "--force", "--json").stages == ALL_PASS
            crane = [tools.program("crane"), "validate", "--insecure", "--remote", released[-1]["reference"]]
            subprocess.run(crane, check=True)
        finally:
            machine.run("down")
    assert len({each["digest"] for each in released}) == 1
