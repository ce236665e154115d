"""`push` and `release`, with a real engine."""

import base64
import json
import secrets

import pytest

from imagegate.reference import Reference
from imagegate.registry.client import Client
from tests.support.registries import Answer
from tests.support.releases import InProcess

FILES_ONLY = "base: {base}\nstages: [{{name: files, check: files}}]\n"


@pytest.fixture
def mini(slim):
    return InProcess(slim.root, slim.env)


@pytest.fixture
def remote(mini, proxy, tmp_path):
    """Points `mini` at the registry behind the proxy, and gives a client of its repository."""
    registry = f"{proxy.host}/team-{secrets.token_hex(4)}"
    mini.edit("imagegate.yaml", "channels:", f"registry: {registry}\nchannels:")
    mini.run("keygen", "--name=ci", f"--out={tmp_path}/ci.key")
    mini.env["IMAGEGATE_KEY"] = str(tmp_path / "ci.key")
    return Client(Reference.parse(f"{registry}/mini"))


def test_release_needs_no_set_up_and_the_local_key_opens_only_the_embedded_registry(mini, registry):
    assert {channel["state"] for channel in mini.run("status", "--json").json["channels"]} == {"empty"}
    mini.run("pin")
    first = mini.run("release", "--to=stable", "--json")
    assert first.stages == {"files": "passed", "imports": "passed", "answer": "passed"}
    assert list(first.json["channels"]) == ["dev", "stable"]
    channels = mini.run("status", "--json").json["channels"]
    assert {(c["state"], c["digest"], c["release"]["key"]) for c in channels} == {
        ("released", first.json["digest"], "local")
    }
    assert not list(mini.root.rglob("*.key"))

    mini.edit(
        "imagegate.yaml", "channels:", f"channels:\n  far: {{requires: [files], registry: '{registry.host}'}}"
    )
    assert mini.run("promote", "--tag=stable", "--to=far", "--json", status=4).reasons == {
        ("key-local", "files")
    }


def test_a_release_from_its_first_push_to_its_rollback(mini, remote, proxy, slim_base):
    mini.write({"images/mini/image.yaml": FILES_ONLY.format(base=slim_base) + "overlays: [fix]\n"})
    mini.run("pin")
    first = mini.run("release", "--tag=v1", "--to=stable", "--json").json

    proxy.seen.clear()
    again = mini.run("release", "--tag=v1", "--to=stable", "--json").json
    assert (again["digest"], again["changed"], again["stages"][0]["cached"]) == (first["digest"], False, True)
    assert not [request for request in proxy.seen if request.writes]
    assert len(proxy.seen) <= 25

    mini.edit("overlays/fix/overlay.yaml", "LIMIT = 2", "LIMIT = 3")
    mini.run("pin")
    assert mini.run("push", "--tag=v1", "--json", status=4).reasons == {("tag-taken", None)}
    assert remote.resolve("v1") == first["digest"]
    proxy.seen.clear()
    assert mini.run("release", "--to=stable", "--json").json["digest"] == remote.resolve("stable")
    assert sum(len(request.body) for request in proxy.seen) < 256 << 10

    # Fault 24, as a pipeline meets it: the same command runs again after the rollback.
    mini.run("rollback", "--channel=stable")
    assert mini.run("release", "--to=stable", "--json", status=4).reasons == {("withdrawn", None)}
    assert remote.resolve("stable") == first["digest"]


def test_release_goes_on_with_the_image_of_the_same_inputs_that_has_its_tag(mini):
    mini.run("pin")
    first = mini.run("push", "--tag=v1", "--json").json
    # Labels are no input, and give another image.
    mini.edit("images/mini/image.yaml", "overlays:", "labels: {team: ours}\noverlays:")
    assert mini.run("push", "--tag=v1", "--json", status=4).reasons == {("tag-taken", None)}
    released = mini.run("release", "--tag=v1", "--to=stable", "--json")
    assert (released.json["digest"], set(released.stages.values())) == (first["digest"], {"passed"})
    mini.edit("images/mini/image.yaml", "overlays:", "env: {MODE: other}\noverlays:")
    assert mini.run("release", "--tag=v1", "--json", status=4).reasons == {("tag-taken", None)}


def test_fault_20_a_push_fails_after_its_layers_have_gone(mini, remote, proxy, slim_base):
    mini.write({"images/mini/image.yaml": FILES_ONLY.format(base=slim_base)})
    mini.run("pin")
    denial = b'{"errors": [{"code": "DENIED", "message": "the project is over its quota"}]}'

    def respond(request):
        is_denied = request.method == "PUT" and "/manifests/" in request.path
        return (
            Answer(403, {"Content-Type": "application/json"}, denial) if is_denied else proxy.forward(request)
        )

    proxy.respond = respond
    failure = mini.run("release", "--tag=v1", "--to=dev", status=5)
    assert "over its quota" in failure.stderr
    assert remote.tags() == []

    proxy.respond = proxy.forward
    assert mini.run("release", "--tag=v1", "--to=dev", "--json").json["digest"] == remote.resolve("dev")


def test_a_stage_that_fails_stops_a_release_and_reaches_an_image_that_had_passed(mini, remote, slim_base):
    stages = "[{name: files, check: files}, {name: scan, check: host, command: [test, -e, clean]}]"
    mini.write({"images/mini/image.yaml": f"base: {slim_base}\nstages: {stages}\n"})
    mini.run("pin")
    assert mini.run("release", "--to=dev", "--json", status=4).reasons == {("failed", "scan")}
    assert remote.tags() == []
    mini.write({"clean": ""})
    mini.run("dismiss", "--stage=scan", "--reason=the scanner was not set up")
    mini.run("release", "--tag=v1", "--to=dev")
    (mini.root / "clean").unlink()
    mini.run("release", "--tag=v1", "--force", status=4)
    assert mini.run("promote", "--tag=v1", "--to=stable", "--json", status=4).reasons == {("failed", "scan")}


def test_the_private_key_reaches_neither_a_stages_log_nor_the_registry(
    mini, remote, proxy, slim_base, tmp_path
):
    pem = (tmp_path / "ci.key").read_text()
    stage = """{name: files, check: host, command: [sh, -c, 'echo "key: <$IMAGEGATE_KEY>"']}"""
    mini.write({"images/mini/image.yaml": f"base: {slim_base}\nstages: [{stage}]\n"})
    mini.run("pin")
    outcome = mini.run("release", "--to=dev", env={"IMAGEGATE_KEY": pem})
    bundles = [json.loads(request.body) for request in proxy.seen if b'"dsseEnvelope"' in request.body[:1000]]
    published = b"".join(base64.b64decode(bundle["dsseEnvelope"]["payload"]) for bundle in bundles).decode()
    assert "key: <>" in published
    assert pem.splitlines()[2] not in published + outcome.text


def test_a_stage_that_cannot_run_blocks_only_the_channels_that_require_it(mini, remote, slim_base, tmp_path):
    away = f"{{name: away, check: files, runs_on: 'unix://{tmp_path}/no-engine'}}"
    mini.write(
        {"images/mini/image.yaml": f"base: {slim_base}\nstages: [{{name: files, check: files}}, {away}]\n"}
    )
    mini.run("pin")
    assert mini.run("release", "--to=dev", "--json").stages == {"files": "passed", "away": "not-run"}
    refusal = mini.run("release", "--to=stable", "--json", status=4)
    assert refusal.reasons == {("not-run", "away")}
    assert (remote.resolve("dev"), remote.resolve("stable")) == (refusal.json["digest"], None)


def test_variants_are_released_side_by_side_and_one_failure_leaves_the_others(mini, remote, slim_base):
    failing = f"base: {slim_base}\nstages: [{{name: files, check: host, command: ['false']}}]\n"
    good = FILES_ONLY.format(base=slim_base)
    mini.write(
        {"images/mini/image.yaml": good, "images/bad/image.yaml": failing, "images/new/image.yaml": good}
    )
    for name in ("mini", "bad"):
        mini.run("pin", f"--variant={name}")
    outcome = mini.run("release", "--all", "--to=dev", "--json", status=4)
    assert outcome.reasons == {("failed", "files")}
    assert outcome.json["skipped"] == ["new"]
    assert "skipping new, which is not pinned" in outcome.stderr
    reports = {report["variant"]: report for report in outcome.json["variants"]}
    assert (reports["bad"]["ok"], reports["mini"]["digest"]) == (False, remote.resolve("dev"))

    named = mini.run("release", "--variant=mini,new", "--dry", "--json", status=3).json
    assert [report["ok"] for report in named["variants"]] == [True, False]
