"""Signals, a full disk and two commands at once: nothing is lost, nothing passes, and a rerun finishes."""

import resource
import signal
import subprocess
import sys

import pytest

from imagegate.engine.containers import OWNER_LABEL
from tests.support.waiting import WAITS_FOR_GO, running_stage, until


def containers_of(engine, child):
    listed = engine.api.containers(all=True, filters={"label": OWNER_LABEL})
    return [found for found in listed if f"|{child.pid} " in found["Labels"][OWNER_LABEL]]


@pytest.fixture
def waiting(mini, tmp_path):
    """`mini`, whose stage `answer` goes on until the file `go` appears in `tmp_path/gate`."""
    (tmp_path / "gate").mkdir()
    mount = f"mounts: [{{source: {tmp_path}/gate, target: /gate}}]"
    mini.edit("images/mini/image.yaml", "scripts/answer.py", f"scripts/answer.py, {mount}")
    mini.write({"scripts/answer.py": WAITS_FOR_GO}).run("pin")
    return mini


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_during_a_stage(waiting, engine, tmp_path, number):
    with waiting.start("release", "--to=stable", "--json") as child:
        running_stage(engine, child)
        child.send_signal(number)
        _, stderr = child.communicate()
    assert "Traceback" not in stderr
    if number != signal.SIGKILL:
        assert (child.returncode, containers_of(engine, child)) == (128 + number, [])
    assert not list(tmp_path.glob("home/results/*/mini/answer.json"))

    (tmp_path / "gate/go").touch()
    assert "answer" in waiting.run("verify", "--json").ran
    assert containers_of(engine, child) == []


def test_a_container_killed_from_outside_gives_no_verdict(waiting, engine, tmp_path):
    with waiting.start("verify") as child:
        engine.api.kill(running_stage(engine, child))
        _, stderr = child.communicate()
    assert child.returncode == 5
    assert "killed from outside" in stderr
    assert not list(tmp_path.glob("home/results/*/mini/answer.json"))


def test_another_command_leaves_a_running_stage_alone(waiting, engine, tmp_path):
    with waiting.start("verify", "--stage=answer") as child:
        running_stage(engine, child)
        waiting.run("verify", "--stage=files")
        (tmp_path / "gate/go").touch()
        child.communicate()
    assert child.returncode == 0


@pytest.mark.parametrize(
    ("command", "number"),
    [("pin", signal.SIGINT), ("render", signal.SIGKILL), ("build-image", signal.SIGTERM)],
    ids=str,
)
def test_a_signal_during_a_build(mini, novel, command, number):
    mini.run("pin")
    mini.run("render")
    mini.write({"images/mini/Dockerfile.j2": f"FROM {{{{ base }}}}\nRUN sleep 3 && echo {novel}\n"})
    before = mini.contents()
    with mini.start(command) as child:
        until(lambda: "Building mini" in child.stderr.readline(), child)
        child.send_signal(number)
        _, stderr = child.communicate()
    assert child.returncode in (128 + number, -signal.SIGKILL)
    assert "Traceback" not in stderr
    assert mini.contents() == before
    mini.run(command)


def test_a_disk_that_takes_no_more_leaves_the_pins_whole(mini, monkeypatch):
    mini.run("pin")
    mini.edit("images/mini/image.yaml", "name: answer", "name: renamed")
    before = mini.contents()
    for name, value in mini.env.items():
        monkeypatch.setenv(name, value)
    done = subprocess.run(
        [sys.executable, "-B", "-m", "imagegate", "pin"],
        cwd=mini.root,
        capture_output=True,
        text=True,
        check=False,
        # A write then stops part of the way, as on a full disk, and it takes no root to arrange.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
    )
    assert done.returncode == 5, done.stderr
    assert "Traceback" not in done.stderr
    assert mini.contents() == before
    mini.run("pin")
    assert "renamed" in (mini.root / "pins/mini.yaml").read_text()


def test_two_releases_at_once_agree(slim, novel):
    slim.edit("overlays/fix/overlay.yaml", "LIMIT = 2", f"LIMIT = 2  # {novel}")
    slim.run("pin")
    children = [slim.start("release", "--to=stable", "--json") for _ in range(2)]
    outputs = [child.communicate() for child in children]
    assert [child.returncode for child in children] == [0, 0], outputs
    digest = slim.run("release", "--to=stable", "--json").json["digest"]
    assert all(digest in stdout for stdout, _ in outputs)
