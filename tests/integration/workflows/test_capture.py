import os
import pty
import secrets
import select
import subprocess
import sys

import pytest

from imagegate.config.repository import Repository
from imagegate.engine import changes, interactive
from imagegate.overlay.source import read_overlay
from imagegate.workflows.capture.edits import SHELL_LABEL, shell_mark
from tests.support.images import CORE, SITE, mini_files, run_python

DEMO = f"{SITE}/demo"
LONG = "".join(f"VALUE_{number} = {number}\n" for number in range(20))


@pytest.fixture
def pinned(workspace, engine, derive):
    """`mini` under a name of its own, since `capture` looks at all containers of a variant."""
    files = {
        "long.py": LONG,
        "old.py": "",
        "crlf.txt": b"a\r\nb\r\n",
        "plugins/one.py": "",
        "plugins/two.py": "",
    }
    base = derive(f"COPY . {DEMO}/\nRUN rm {DEMO}/Dockerfile\nUSER 1000", files)
    workspace.write(mini_files(base))
    workspace.variant = f"mini-{secrets.token_hex(4)}"
    (workspace.root / "images/mini").rename(workspace.root / "images" / workspace.variant)
    workspace.run("pin")
    yield workspace
    for container in changes.labelled(engine, f"dev.imagegate.variant={workspace.variant}"):
        interactive.remove(engine, container.id)
    for image in engine.api.images(f"localhost/imagegate/{workspace.variant}"):
        engine.remove(image["Id"])


def shells(engine, workspace):
    return changes.labelled(engine, f"{SHELL_LABEL}={shell_mark(Repository(workspace.root))}")


def rebuilt(workspace):
    workspace.run("pin")
    return workspace.run("build-image", "--json").json["image"]


def test_an_edit_in_a_running_container_becomes_an_overlay_and_then_an_image(pinned, engine):
    assert "no container" in pinned.run("capture", "--name=edits", status=2).stderr
    image = pinned.run("build-image", "--json").json["image"]
    edits = f"""
        cd {DEMO}
        sed -i 's/LIMIT = 2/LIMIT = 3/' core.py
        printf 'c\\r\\n' >> crlf.txt
        printf '#!/bin/sh\\necho hi\\n' > /usr/local/bin/hi && chmod +x /usr/local/bin/hi
        mkdir extra && echo 'X = 7' > extra/__init__.py
        rm -r old.py plugins
        ln -s core.py link.py; touch /usr/lib/libdriver.so.1
        echo token > /root/.netrc; touch long.py core.py~ /tmp/scratch; python3 -c 'import demo.long'
    """
    config = engine.api.create_host_config(network_mode="none")
    container = engine.api.create_container(image, ["sleep", "600"], user="0", host_config=config)["Id"]
    engine.api.start(container)
    assert engine.api.exec_start(engine.api.exec_create(container, ["sh", "-ec", edits])) == b""

    before = pinned.contents()
    looked = pinned.run("capture", "--name=edits", "--only=demo/core.py", "--dry", "--json").json
    assert (looked["files"], pinned.contents()) == (["demo/core.py"], before)
    assert "+LIMIT = 3" in looked["diff"]

    captured = pinned.run("capture", f"--variant={pinned.variant}", "--name=edits", "--json").json
    steps = read_overlay(pinned.root / "overlays/edits").steps
    assert {step.path: step.edit.__struct_config__.tag for step in steps} == {
        "demo/core.py": "diff",
        "demo/link.py": "diff",
        "demo/crlf.txt": "copy",
        "demo/extra/__init__.py": "copy",
        "/usr/local/bin/hi": "copy",
        **dict.fromkeys(["demo/old.py", "demo/plugins/one.py", "demo/plugins/two.py"], "delete"),
    }
    assert set(captured["left_out"]) == {"/root/.netrc", "/usr/lib/libdriver.so.1"}
    assert changes.find(engine, container).running

    code = (
        "import demo.core, demo.extra, os;"
        f"print(demo.core.answer(), demo.extra.X, open('{DEMO}/crlf.txt', 'rb').read(), end=' ');"
        f"print(os.path.exists('{DEMO}/old.py'), os.popen('hi').read())"
    )
    assert run_python(engine, rebuilt(pinned), code) == r"3 7 b'a\r\nb\r\nc\r\n' False hi"
    assert "exists" in pinned.run("capture", "--name=edits", status=2).stderr


def test_a_shell_is_kept_only_for_its_edits_and_a_broken_edit_is_not_captured(pinned, engine):
    pinned.edit(f"images/{pinned.variant}/image.yaml", "name: answer,", "name: answer, env: {WHO: stage},")
    command = "--run=echo $WHO $(id -u); touch /tmp/x; exit 9"
    failed = pinned.run("shell", "--stage=answer", command, "--json", status=4)
    assert (failed.json["exit"], failed.reasons) == (9, {("command-failed", None)})
    assert "stage 1000\n" in failed.stderr
    assert shells(engine, pinned) == []

    pinned.run("shell", "--user=0", f"--run=echo 'def broken(:' >> {DEMO}/core.py")
    before = pinned.contents()
    assert "core.py" in pinned.run("capture", "--name=edit", status=2).stderr
    assert (pinned.contents(), len(shells(engine, pinned))) == (before, 1)

    pinned.run("shell", "--user=0", f"--run=sed -i 's/LIMIT = 2/LIMIT = 1/' {DEMO}/core.py")
    captured = pinned.run("capture", "--name=edit", "--json").json
    assert (captured["files"], captured["overrides"]) == (["demo/core.py"], ["fix"])
    assert len(shells(engine, pinned)) == 1


def test_a_shell_on_a_terminal_gets_the_devices_that_the_stages_get(pinned, engine):
    # Any device file shows the way that a GPU's takes; this one is not in a container by default.
    device = next(path for path in ("/dev/fuse", "/dev/kmsg", "/dev/net/tun") if os.path.exists(path))
    definition = pinned.root / "images" / pinned.variant / "image.yaml"
    definition.write_text(
        definition.read_text() + f"device: {{files: [{device}], count_with: 'os:getpid'}}\n"
    )
    ours, theirs = pty.openpty()
    argv, env = [sys.executable, "-m", "imagegate", "shell"], {**os.environ, **pinned.env}
    with subprocess.Popen(
        argv, cwd=pinned.root, env=env, stdin=theirs, stdout=theirs, stderr=theirs
    ) as child:
        os.close(theirs)
        seen = b""
        try:
            for awaited, typed in (
                (b"$ ", f"test -t 0 -a -c {device} && echo $((6 * 7))nd\n"),
                (b"42nd", "exit\n"),
            ):
                while awaited not in seen:
                    assert select.select([ours], [], [], 120)[0], seen
                    seen += os.read(ours, 4096)
                os.write(ours, typed.encode())
            assert child.wait(120) == 0
        finally:
            child.terminate()
    os.close(ours)
    assert shells(engine, pinned) == []
    definition.write_text(definition.read_text().replace("os:getpid", "builtins:int"))
    assert "offers none" in pinned.run("shell", "--gpus=1", status=5).stderr


def test_a_copy_of_the_bases_package_is_captured_without_undoing_other_overlays(pinned, engine):
    copy = {"__init__.py": "", "core.py": CORE, "long.py": LONG, "__pycache__/core.pyc": "", ".git/HEAD": ""}
    pinned.write({f"work/demo/{name}": text for name, text in copy.items()})
    assert "no change" in pinned.run("capture", "--name=edit", "--package=work/demo", status=2).stderr

    pinned.write(
        {"work/demo/long.py": LONG.replace("= 19", "= -1"), "work/demo/core.py": CORE + "\n\nMORE = 5\n"}
    )
    captured = pinned.run("capture", "--name=edit", "--package=work/demo", "--json").json
    assert (captured["files"], captured["overrides"]) == (["demo/core.py", "demo/long.py"], [])
    # As a capture leaves it that is killed between its two writes.
    whole = pinned.contents()
    pinned.edit(f"images/{pinned.variant}/image.yaml", "[fix, edit]", "[fix]")
    assert (
        "exists"
        in pinned.run("capture", "--name=edit", "--package=work/demo", "--only=long.py", status=2).stderr
    )
    pinned.run("capture", "--name=edit", "--package=work/demo")
    assert pinned.contents() == whole
    code = "import demo.core as c, demo.long, demo.old; print(c.answer(), c.MORE, demo.long.VALUE_19)"
    assert run_python(engine, rebuilt(pinned), code) == "2 5 -1"


def test_hundreds_of_files_with_links_and_modes_are_captured_through_a_link(pinned, engine):
    pinned.write({"kit/seed.py": "N = 1\n"})
    edits = f"""
        ln -s {DEMO} /opt/demo; echo no > /opt/other; cd /opt/demo
        for n in $(seq 250); do cat /kit/seed.py > made_$n.py; done
        ln -sf core.py long.py; ln -s plugins more; chmod +x core.py; chmod 640 crlf.txt; ! touch /kit/x
    """
    assert "neither a path nor a volume" in pinned.run("shell", "--mount=kitt:/kit", status=2).stderr
    pinned.run("shell", "--user=0", "--mount=kit:/kit", f"--run={edits}")

    captured = pinned.run("capture", "--name=many", "--only=/opt/demo/", "--json").json

    assert (len(captured["files"]), list(captured["left_out"])) == (255, ["/opt/other"])
    code = (
        f"import os, demo.made_250; os.chdir('{DEMO}');"
        "print(*map(os.readlink, ['long.py', 'more']), *(oct(os.stat(f).st_mode) for f in ['core.py', 'crlf.txt']))"
    )
    assert run_python(engine, rebuilt(pinned), code) == "core.py plugins 0o100755 0o100640"
