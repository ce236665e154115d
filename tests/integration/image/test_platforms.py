"""A release for amd64 and arm64, whose stages for the second run under emulation."""

import secrets
import subprocess

import pytest

from imagegate.reference import Reference
from imagegate.registry.client import Client
from tests.support import arm64, images, tools
from tests.support.images import SITE
from tests.support.registries import serve_registry

BOTH = ["linux/amd64", "linux/arm64"]
SCRIPT = """\
import json, os, platform
import demo.core

assert demo.core.answer() == 2
score = demo.core.SCORES[platform.machine()]
latency = {"name": "latency", "value": 9 if score < 1 else 1, "max": 5, "unit": "s"}
measured = [{"name": "score", "value": score, "min": 0.5}, latency]
json.dump({"measurements": measured}, open(os.environ["IMAGEGATE_RESULTS"], "w"))
"""


@pytest.fixture(scope="module")
def base(engine, slim_base, tmp_path_factory):
    with serve_registry(tmp_path_factory.mktemp("registry")) as served:
        reference = Reference(served.host, "vendor/llm", "1")
        # New each time, since what the cache knows of a base is pinned with no emulator.
        core = f"# arm64 {secrets.token_hex(8)}\n{images.CORE}"
        arm64.push_index(engine, slim_base, reference, {f"{SITE}/demo/core.py": core})
        yield reference


@pytest.fixture
def both(workspace, base):
    workspace.write({**images.mini_files(base), "scripts/answer.py": SCRIPT})
    workspace.edit("images/mini/image.yaml", "overlays:", f"platforms: {BOTH}\noverlays:")
    workspace.edit(
        "images/mini/image.yaml", "  - {name: imports, check: imports, modules: [demo.core]}\n", ""
    )
    workspace.edit("imagegate.yaml", "after: dev", "after: dev, no_worse: {answer.score: 2%}")
    scores = """replace: "LIMIT = 2; SCORES = {'x86_64': 1, 'aarch64': 0.9}\""""
    workspace.edit("overlays/fix/overlay.yaml", 'replace: "LIMIT = 2"', scores)
    return workspace


def results(outcome):
    return {(s["name"], s["platform"], s["emulated"]): s["result"] for s in outcome.json["stages"]}


def test_a_release_needs_a_pass_on_each_platform(both):
    assert "cannot run linux/arm64" in both.run("pin", status=5).stderr
    with arm64.emulator():
        both.run("pin")
        both.run("verify", "--platform=linux/amd64")
        pushed = both.run("push", "--tag=1", "--json").json
    refusal = both.run("promote", "--tag=1", "--to=dev", "--json", status=4)
    assert refusal.reasons == {("no-evidence", "files")}
    assert "linux/arm64" in refusal.json["reasons"][0]["message"]
    unrun = both.run("verify", "--image=1", "--platform=linux/arm64", "--json", status=5)
    assert set(results(unrun).values()) == {"not-run"}

    reference = Reference.parse(pushed["reference"])
    index = Client(reference).manifest("1")
    assert [f"{child.platform.os}/{child.platform.architecture}" for child in index.children] == BOTH
    subprocess.run([tools.program("crane"), "validate", "--insecure", "--remote", str(reference)], check=True)

    with arm64.emulator():
        verified = both.run("verify", "--image=1", "--json")
        assert results(verified) == {
            (name, platform, platform == "linux/arm64"): "passed"
            for name in ("files", "answer")
            for platform in BOTH
        }
        # The limit on speed is missed under emulation alone, where it is neither judged nor recorded.
        measured = [
            [m["name"] for m in s["measurements"]] for s in verified.json["stages"] if s["name"] == "answer"
        ]
        assert measured == [["score", "latency"], ["score"]]
        assert both.run("release", "--tag=1", "--to=stable", "--json").json["digest"] == index.digest
        identified = both.run("identify", index.digest).stdout
        assert all(f"files for {platform} passed" in identified for platform in BOTH)

        both.edit("overlays/fix/overlay.yaml", "0.9", "0.8")
        both.run("pin")
        worse = both.run("release", "--tag=2", "--to=stable", "--json", status=4)
        assert worse.reasons == {("worse", "answer")}
        assert "on linux/arm64" in worse.json["reasons"][0]["message"]

        both.edit("overlays/fix/overlay.yaml", "0.8", "0.1")
        both.run("pin")
        failed = both.run("release", "--tag=3", "--to=dev", "--json", status=4)
        assert failed.reasons == {("failed", "answer")}
        both.run("push", "--tag=3")
    assert both.run("promote", "--tag=3", "--to=dev", "--json", status=4).reasons == {("failed", "answer")}

    old = Client(reference).manifest("3")
    assert both.run("prune", "--keep=0", "--json").json["removed"] == [old.digest]
    assert [Client(reference).resolve(child.digest) for child in old.children] == [None, None]
    for tag in ("stable", "dev"):
        crane = [tools.program("crane"), "validate", "--insecure", "--remote", str(reference.with_tag(tag))]
        subprocess.run(crane, check=True)


def test_a_platform_that_the_base_or_the_pins_lack_is_named(both):
    both.edit("images/mini/image.yaml", "arm64", "riscv64")
    assert "has no image for linux/riscv64" in both.run("pin", status=2).stderr
    both.edit("images/mini/image.yaml", ", 'linux/riscv64'", "")
    both.run("pin")
    both.edit("images/mini/image.yaml", "'linux/amd64'", "linux/amd64, linux/arm64")
    assert "platforms: pinned for one" in both.run("build-image", status=3).stderr
