"""`report` and `diff` on what can happen to a release after its push. A real registry, and no engine."""

from pathlib import Path

import msgspec
import pytest

from imagegate.attest import reading
from imagegate.attest.records import Build, now
from imagegate.attest.store import UnsignedRecord
from imagegate.config.kernel_pins import KernelPin, ModulePin
from tests.support.registries import serve_registry
from tests.support.releases import InProcess, Team, put_image


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with serve_registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry.host


@pytest.fixture
def team(tmp_path, host):
    return Team(tmp_path, host)


def report(team, *flags):
    return team.run("report", "--json", *flags)


def headline(team, tag):
    return report(team, f"--tag={tag}").json["verdict"]["headline"]


def page(outcome):
    return Path(outcome.json["files"]["html"]).read_text()


def push_with_kernel(team, tag, md5, key="ci"):
    module = ModulePin(name="topk", arch="sm_90", md5=md5, sha256="f" * 64)
    kernel = KernelPin(
        name="moe", library="moe.so", toolchain="nvcc", compiler="c", flags="f", sources={}, modules=(module,)
    )
    pins = msgspec.to_builtins(msgspec.structs.replace(team.target().pins, kernels=(kernel,)))
    image = put_image(team.client(), team.labels())
    build = Build(
        variant="mini", digest=image.digest, at=now(), by="ci", tag=tag, image=image.digest, pins=pins
    )
    team.store().write(
        image, [UnsignedRecord("build", build, reading.build_note(tag, image.digest))], team.keys[key]
    )
    team.client().put_manifest(image, tag)


def test_the_verdict_follows_a_release_through_its_life(team):
    team.release("v1")
    team.push("v2")
    assert headline(team, "v2") == "Ready for dev"
    team.promote("v2", "dev")
    team.promote("v2", "stable")
    assert headline(team, "v2") == "Released to dev and stable"
    assert headline(team, "v1") == "Superseded in dev and stable"
    team.run("rollback", "--channel=stable")
    assert headline(team, "v2") == "Rolled back from stable, and still in dev"
    assert headline(team, "v1") == "Released to stable"
    team.run("reject", "--tag=v2", "--reason=it is slow")
    verdict = report(team).json["verdict"]
    assert verdict["headline"] == "Rejected, and still in dev"
    assert verdict["detail"].endswith("it is slow")


def test_a_channel_that_was_moved_by_hand_is_no_release(team):
    team.client().put_manifest(team.push("v1"), "stable")
    assert headline(team, "stable") == "In stable with no trusted promotion"


def test_a_held_image_shows_the_reasons_of_the_gate_and_a_waiver_is_no_pass(team):
    image = team.push("v1", verified=False)
    team.add_key("stranger", known=False)
    team.attest(image, "files", key="stranger")
    held = report(team)
    assert held.json["verdict"]["headline"] == "Held back from dev"
    assert held.stages == {"files": "untrusted", "answer": "not-run"}
    assert "answer: there is no evidence for this digest" in page(held)

    team.attest(image, "files")
    team.attest(image, "answer", result="failed")
    assert headline(team, "v1") == "Failed answer"
    team.run("waive", "--tag=v1", "--stage=answer", "--reason=no card", "--expires=1d")
    assert report(team).stages == {"files": "passed", "answer": "waived"}


def test_a_changed_check_makes_its_pass_stale_and_stale_pins_still_give_a_report(team):
    team.release("v1", to=["dev"])
    team.write({"scripts/answer.py": "print(3)\n"})
    assert report(team).stages == {"files": "passed", "answer": "stale"}

    team.edit("images/mini/image.yaml", "localhost/base:1", "localhost/base:2")
    found = report(team).json
    assert found["verdict"]["code"] == "released"
    assert any("pins/mini.yaml is stale" in caution for caution in found["cautions"])


def test_a_stand_in_says_so_beside_the_verdict(team):
    team.pin(stand_in=True)
    team.push("v1")
    assert "built on a stand-in base" in page(report(team)).partition("</header>")[0]


def test_kernel_modules_are_reported_and_compared(team):
    push_with_kernel(team, "v1", "1" * 32)
    push_with_kernel(team, "v2", "2" * 32)
    assert "2" * 32 in page(report(team))
    assert team.run("diff", "--from=v1", "--json").json["kernels"] == [
        {"name": "moe: topk (sm_90)", "before": "1" * 32, "after": "2" * 32}
    ]


def test_what_a_stranger_signed_is_not_compared_and_is_not_the_newest_push(team):
    push_with_kernel(team, "v1", "1" * 32)
    team.add_key("stranger", known=False)
    push_with_kernel(team, "v2", "2" * 32, key="stranger")

    compared = team.run("diff", "--from=v1", "--to=v2", "--json")
    assert [compared.json[part] for part in ("base", "packages", "files", "kernels")] == [None] * 4
    assert "Not compared" in compared.stderr
    assert report(team).json["tags"] == ["v1"]
    assert "2" * 32 not in page(report(team, "--tag=v2"))


def test_dry_writes_nothing(team):
    team.push("v1")
    assert report(team, "--dry").json["verdict"]["code"] == "ready"
    assert not (team.root / "build").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["report", "--tag=v9"], "its tags: v1"),
        (["report", "--digest=abc"], "abc"),
        (["report", "--tag=v1", "--local"], "Give one of them"),
        (["report", "--enable=trace"], "--local"),
        (["report", "--out=imagegate.yaml"], "imagegate.yaml is a file"),
        (["report", "--variant=mnii"], "Did you mean 'mini'?"),
        (["diff"], "no channel of mini holds an image"),
        (["diff", "--from=v1", "--to=v9"], "has no v9"),
    ],
)
def test_bad_input_is_named(team, arguments, words):
    team.push("v1")
    assert words in team.run(*arguments, status=2).stderr


def test_before_any_push_the_remedy_is_given_and_no_registry_is_started(team):
    assert "--local" in team.run("report", status=2).stderr
    embedded = InProcess(team.root, {"IMAGEGATE_HOME": team.env["IMAGEGATE_HOME"]})
    embedded.write({"imagegate.yaml": "channels: {dev: {requires: all}}"})
    for command in ("report", "diff"):
        assert "invoke release --variant=mini" in embedded.run(command, status=2).stderr
    assert not (team.folder / "home" / "registry" / "port").exists()
