"""The layers and the config that imagegate writes, against what plain `docker build` makes of the same context."""

import json
import os
import random
import secrets
import subprocess

import pytest

from imagegate.engine.builder import find_client
from imagegate.hashing import sha256
from tests.support import distributions
from tests.support.images import SITE, run_python

# Every path with its type, mode, owner and content, but for the standard library and what an engine mounts.
LISTING = """
import hashlib, json, os
found = {}
for parent, folders, files in os.walk("/"):
    folders[:] = [name for name in folders if os.path.join(parent, name) not in ("/proc", "/sys", "/dev", "/usr/lib")]
    for path in [os.path.join(parent, name) for name in folders + files]:
        status = os.lstat(path)
        content = os.readlink(path) if os.path.islink(path) else os.path.isfile(path) and open(path, "rb").read()
        digest = hashlib.md5(repr(content).encode()).hexdigest()
        found[path] = [oct(status.st_mode), status.st_uid, status.st_gid, digest]
print(json.dumps({path: each for path, each in found.items() if path not in ("/etc/hosts", "/etc/resolv.conf")}))
"""
ODD_FOLDERS = """
import compileall, os
for path in ("/home/app/lib/pkg/old", "/home/app/lib/pkg/tree/deep", "/shared", "/media"):
    os.makedirs(path)
for name in ("__init__", "core", "old/__init__", "gone", "tree/deep/leaf"):
    open(f"/home/app/lib/pkg/{name}.py", "w").write("LIMIT = 1\\n")
compileall.compile_dir("/home/app/lib", quiet=2)
os.symlink("home/app/lib", "/linked")
for parent, _, files in os.walk("/home/app"):
    for path in [parent, *(os.path.join(parent, name) for name in files)]:
        os.chown(path, 1000, 2000)
os.chmod("/home/app", 0o700), os.chmod("/home/app/lib/pkg", 0o2775), os.chmod("/shared", 0o1777)
"""
SCRIPT = """
import os, shutil
shutil.rmtree("/home/app/lib/pkg/tree")
os.symlink("core.py", "/home/app/lib/pkg/alias.py")
os.mkdir("/home/app/lib/pkg/private", 0o700)
"""
FINISH = """\
{% extends "imagegate/Dockerfile.j2" %}
{% block finish %}
ENV A="x y" B=${PATH}:/more C='$literal' D=a\\ b
LABEL "with space"="a \\"quoted\\" word" plain=$A
EXPOSE 8000 53/udp
VOLUME ["/data"]
STOPSIGNAL SIGINT
WORKDIR /home/app
HEALTHCHECK --interval=1m30s --retries=4 CMD curl -f localhost:8000 || exit 1
SHELL ["python3", "-c"]
CMD print("$A")
USER 1000:2000
{% endblock %}
"""
SETTINGS = (
    "User",
    "ExposedPorts",
    "Env",
    "Entrypoint",
    "Cmd",
    "Volumes",
    "WorkingDir",
    "Labels",
    "StopSignal",
)


def plain_build(workspace, engine, folder):
    name = f"localhost/imagegate-test/plain:{secrets.token_hex(6)}"
    workspace.run("render", f"--out={folder}")
    argv = [find_client().program, "build", "--quiet", "--network=none", "-t", name, folder]
    subprocess.run(argv, env={**os.environ, **engine.cli_env, "DOCKER_BUILDKIT": "1"}, check=True)
    return name


def described(engine, name):
    config = engine.api.inspect_image(name)["Config"]
    settings = {key: config.get(key) or None for key in (*SETTINGS, "Healthcheck", "Shell")}
    return {**settings, "Env": sorted(settings["Env"])}, json.loads(
        run_python(engine, name, LISTING, user="0:0")
    )


def test_plain_docker_makes_the_same_files_and_settings_with_a_builder_that_we_do_not_need(
    workspace, engine, derive, slim_base, tmp_path
):
    steps = 'COPY odd.py /\nRUN ["python3", "/odd.py"]\nENV PYTHONPATH=/linked\nCMD ["old"]\nUSER 1000'
    base = derive(steps, {"odd.py": ODD_FOLDERS}, base=slim_base)
    wheel = distributions.wheel(distributions.distribution("extra", "1.0"))
    (tmp_path / "extra-1.0-py3-none-any.whl").write_bytes(wheel)
    edits = [
        {"id": "text", "file": "pkg/core.py", "find": "LIMIT = 1", "replace": "LIMIT = 2"},
        {"id": "new", "file": "pkg/a/b/new.py", "copy": "new.py"},
        {"id": "outside", "file": "/shared/tool", "copy": "tool"},
        {"id": "gone", "diff": "gone.diff"},
        {"id": "wheel", "file": "extra/__init__.py", "find": "VERSION", "replace": "RELEASE"},
        {"id": "script", "run": ["python3", "script.py"]},
    ]
    variant = {"base": base, "overlays": ["fix"], "requirements": "extra.txt", "entrypoint": ["python3"]}
    workspace.env["PIP_FIND_LINKS"] = str(tmp_path)
    workspace.write(
        {
            "imagegate.yaml": "",
            "extra.txt": f"extra==1.0 --hash=sha256:{sha256(wheel)}\n",
            "images/app/image.yaml": json.dumps({**variant, "env": {"OWN": "$1"}, "compile_caches": True}),
            "images/app/Dockerfile.j2": FINISH.encode(),
            "overlays/fix/overlay.yaml": json.dumps({"edits": edits}),
            "overlays/fix/new.py": "",
            "overlays/fix/tool": "#!/bin/sh\n",
            "overlays/fix/gone.diff": "--- a/pkg/gone.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-LIMIT = 1\n",
            "overlays/fix/script.py": SCRIPT,
        }
    )
    (workspace.root / "overlays/fix/tool").chmod(0o755)
    workspace.run("pin")
    (tmp_path / "bin").mkdir()
    no_builder = {"PATH": str(tmp_path / "bin")}
    ours = workspace.run("build-image", "--check-reproducible", "--json", env=no_builder).json["image"]
    plain = plain_build(workspace, engine, tmp_path / "context")
    try:
        (settings, files), (expected_settings, expected_files) = (described(engine, n) for n in (ours, plain))
    finally:
        engine.remove(plain)
    assert settings == expected_settings
    assert files == expected_files
    assert files["/home/app"][:3] == ["0o40700", 1000, 2000]
    assert {f"{SITE}/extra/__init__.py", "/home/app/lib/pkg/alias.py", "/compile-caches/triton"} <= {*files}
    assert not [path for path in files if "gone" in path or "/tree" in path or "/core.cpython" in path]


@pytest.mark.parametrize(
    "step",
    [
        """RUN ["python3", "-c", "import demo.core; open('/late', 'w').write(str(demo.core.LIMIT))"]""",
        "ARG WHO=2\nENV LATE=$WHO",
    ],
)
def test_a_finish_step_that_takes_the_builder_comes_after_the_overlays(slim, engine, step):
    template = f'{{% extends "imagegate/Dockerfile.j2" %}}\n{{% block finish %}}\n{step}\n{{% endblock %}}\n'
    slim.write({"images/mini/Dockerfile.j2": template}).run("pin")
    image = slim.run("build-image", "--json").json["image"]
    assert (
        run_python(engine, image, "import os; print(os.environ.get('LATE') or open('/late').read())") == "2"
    )


def test_a_small_edit_leaves_the_large_layers_alone(slim, engine):
    seeded = random.Random(1)
    kit = {f"overlays/kit/demo/part{n}/data.py": f"N = {seeded.random()}\n" * 200 for n in range(140)}
    slim.write({**kit, "overlays/kit/demo/weights.bin": seeded.randbytes(2 << 20)})
    slim.write({"overlays/kit/overlay.yaml": "edits: [{id: kit, file: demo, copy: demo}]"})
    slim.edit("images/mini/image.yaml", "[fix]", "[kit, fix]")

    def layers():
        slim.run("pin")
        return engine.inspect(slim.run("build-image", "--json").json["image"]).layers

    before = layers()
    slim.edit("overlays/fix/overlay.yaml", "LIMIT = 2", "LIMIT = 3")
    after = layers()
    assert len(before) == len(after) == 4
    assert before[:-1] == after[:-1] and before[-1] != after[-1]


def test_a_file_that_a_layer_would_take_for_a_deletion_is_refused(slim):
    slim.write({"overlays/fix/overlay.yaml": "edits: [{id: x, file: demo/.wh.notes, copy: overlay.yaml}]"})
    assert "deletes a file" in slim.run("pin", status=2).stderr
