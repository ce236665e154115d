"""`diff` and `report` on images that were really built, verified and pushed."""

from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

from imagegate.reference import Reference
from imagegate.registry.client import Client
from tests.support import images
from tests.support.registries import Proxy, serve_registry
from tests.support.releases import InProcess
from tests.support.workspace import Workspace

VARIANT = """\
    base: {base}
    overlays: [fix]
    env: {{MODE: {mode}}}
    stages:
      - {{name: files, check: files}}
      - {{name: answer, script: scripts/answer.py}}
    """
ANSWER = """\
    import json, os
    import demo.core

    answer = demo.core.answer()
    for line in range(50):
        print(f"step {line} <b>")
    measurements = [
        {"name": "error", "value": answer * 1e-5, "max": 3.5e-5},
        {"name": "rate", "value": 100 + answer, "min": 50, "unit": "tokens/s"},
    ]
    with open(os.environ["IMAGEGATE_RESULTS"], "w") as file:
        json.dump({"measurements": measurements}, file)
    """


@dataclass
class Story:
    """v1 is in stable, and v2, on a newer base and with another patch, is in dev."""

    builder: Workspace
    # The same repository on a machine with no engine and no results of its own.
    reader: InProcess
    proxy: Proxy
    client: Client


@pytest.fixture(scope="module")
def story(engine, slim_base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("story")
    root, env = folder / "repository", {"IMAGEGATE_HOME": str(folder / "home"), "IMAGEGATE_KEY": ""}
    builder = Workspace(root, {**env, **engine.cli_env})
    elsewhere = {"IMAGEGATE_HOME": str(folder / "elsewhere"), "DOCKER_HOST": f"unix://{folder}/no-engine"}
    old = slim_base
    package = {"extra-7.dist-info/METADATA": "Name: extra\nVersion: 7\n"}
    new = images.build(
        engine, f"FROM {old}\nCOPY extra-7.dist-info {images.SITE}/extra-7.dist-info\n", package
    )
    with serve_registry(folder / "registry") as registry, Proxy(registry) as proxy:
        builder.write(images.mini_files(old))
        builder.edit("imagegate.yaml", "channels:", f"registry: {proxy.host}/team\nchannels:")
        builder.write(
            {"images/mini/image.yaml": VARIANT.format(base=old, mode="slow"), "scripts/answer.py": ANSWER}
        )
        InProcess(root, env).run("keygen", "--name=ci", f"--out={folder}/ci.key")
        builder.env["IMAGEGATE_KEY"] = str(folder / "ci.key")
        builder.run("pin")
        builder.run("release", "--tag=v1", "--to=stable")

        builder.write({"images/mini/image.yaml": VARIANT.format(base=new, mode="fast")})
        builder.edit("overlays/fix/overlay.yaml", "LIMIT = 2", "LIMIT = 3")
        builder.run("pin")
        builder.run("release", "--tag=v2", "--to=dev")
        client = Client(Reference(registry.host, "team/mini"))
        yield Story(builder, InProcess(root, {**env, **elsewhere}), proxy, client)
    engine.remove(new)


def test_diff_says_what_would_change_and_pulls_no_layer(story):
    old, new = story.client.manifest("v1"), story.client.manifest("v2")
    story.proxy.seen.clear()

    found = story.reader.run("diff", "--variant=mini", "--from=stable", "--to=v2", "--json").json

    sides = found["from"], found["to"]
    assert [(side["digest"], side["tag"]) for side in sides] == [(old.digest, "v1"), (new.digest, "v2")]
    assert all("outside git" in side["caution"] for side in sides)
    assert [change["name"] for change in found["base"]] == ["pin"]
    assert found["packages"] == [{"name": "pypi/extra", "before": None, "after": "7"}]
    [file] = found["files"]
    assert (file["path"], file["change"], file["overlays"]) == ("demo/core.py", "edited", ["fix"])
    assert "\n-LIMIT = 2\n+LIMIT = 3\n" in file["diff"]
    assert found["environment"] == [{"name": "MODE", "before": "slow", "after": "fast"}]
    assert (found["kernels"], found["settings"], found["stages"]) == ([], [], [])
    [moved] = found["measurements"]
    assert (moved["name"], moved["before"]["value"], moved["after"]["value"]) == ("error", 2e-5, 3 * 1e-5)
    assert found["size"]["after"] == sum(layer.size for layer in new.layers)
    assert found["size"]["download"] == sum(layer.size for layer in new.layers if layer not in old.layers) > 0

    fetched = {request.path.rpartition("/")[2] for request in story.proxy.seen}
    assert new.content.config.digest in fetched
    assert not fetched & {layer.digest for layer in (*old.layers, *new.layers)}
    assert not any(request.writes for request in story.proxy.seen)


def test_diff_with_no_flags_holds_the_newest_push_against_the_furthest_channel(story):
    shown = story.reader.run("diff").stdout
    for words in (
        "mini: from stable = v1 (",
        ") to v2 (",
        "+ pypi/extra  7",
        "~ demo/core.py: patched differently by fix",
        "+LIMIT = 3",
        "~ MODE  slow -> fast",
        "answer: error  2e-5 (≤ 3.5e-5) -> 3e-5 (≤ 3.5e-5)",
        "The same: kernels, settings, stages.",
    ):
        assert words in shown
    same = story.reader.run("diff", "--from=dev", "--json")
    assert same.json["changed"] is False
    assert "the same image" in same.stderr


def test_report_with_no_flags_is_of_the_newest_push(story):
    found = story.reader.run("report", "--json").json

    folder = story.reader.root / "build/report/mini"
    assert (found["digest"], found["tags"]) == (story.client.resolve("v2"), ["v2"])
    assert found["verdict"] == {
        "code": "released",
        "headline": "Released to dev",
        "detail": "All 2 stages passed. It is ready for stable.",
    }
    assert sorted(found["files"].values()) == sorted(map(str, folder.iterdir()))
    page = (folder / "report.html").read_text()
    for words in (
        "+ LIMIT = <mark>3</mark>",
        "step 49 &lt;b&gt;",
        "103 tokens/s",
        "<b>v1</b> promoted to <b>stable",
    ):
        assert words in page
    assert f"invoke promote --variant=mini --digest={found['digest']} --to=stable" in page
    assert [case.get("name") for case in ElementTree.parse(folder / "junit.xml").iter("testcase")] == [
        "files",
        "answer",
    ]
    assert "| demo/core.py | edited | fix |" in (folder / "report.md").read_text()


def test_an_earlier_release_keeps_its_own_patch_and_its_passes(story, tmp_path):
    found = story.reader.run("report", "--tag=stable", f"--out={tmp_path}", "--json")
    assert found.json["verdict"]["headline"] == "Released to stable"
    assert found.stages == {"files": "passed", "answer": "passed"}
    assert "+ LIMIT = <mark>2</mark>" in (tmp_path / "report.html").read_text()


def test_a_failed_stage_shows_the_end_of_its_log_and_its_command_and_gets_a_local_report(story, workspace):
    workspace.copy_from(story.builder.root, ["imagegate.yaml", "images", "overlays", "pins", "scripts"])
    workspace.edit("scripts/answer.py", "3.5e-5", "1e-5")

    failed = workspace.run("verify", "--stage=answer", status=4, env={"GITHUB_ACTIONS": "true"}).stderr

    log = failed.partition("::group::The end of the log of answer:\n")[2].partition("::endgroup::")[0]
    assert log.endswith("  | step 49 <b>\n")
    assert "step 0 " not in log
    assert "invoke verify --variant=mini --stage=answer" in failed
    assert "\x1b" not in failed

    found = workspace.run("report", "--local", "--json")
    assert (found.json["verdict"]["code"], found.json["digest"]) == ("failed", None)
    assert found.stages == {"files": "not-run", "answer": "failed"}
    failure = ElementTree.parse(found.json["files"]["junit"]).find(".//testcase[@name='answer']/failure")
    assert "error = 3e-05 (at most 1e-05)" in failure.get("message")
