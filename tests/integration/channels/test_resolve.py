"""`resolve` and `identify`, on a machine that has no engine and no private key."""

import pytest

from imagegate.image.inputs import inputs_of
from tests.support.releases import commit, put_image

DEPLOYER = {"IMAGEGATE_KEY": "", "DOCKER_HOST": "unix:///nowhere"}
NAMES = ["--channel=stable", "--tag=v1"]


def resolved(team, *flags):
    return team.run("resolve", *flags, env=DEPLOYER).stdout


def refusal(team, name):
    return team.run("resolve", name, "--json", status=4, env=DEPLOYER).reasons


def test_the_reference_stands_alone_whatever_todays_pins_and_policy_are(team):
    assert refusal(team, "--channel=stable") == {("no-release", None)}
    reference = f"{team.registry}/mini@{team.release('v1').digest}"
    team.pin(base="b")
    team.configure({"stable": {"requires": ["absent"], "max_age": "1s"}})
    assert [resolved(team, name) for name in (*NAMES, "--tag=stable")] == [f"{reference}\n"] * 3
    team.write({"pins/mini.yaml": "["})
    found = team.run("resolve", "--channel=dev", "--json", env=DEPLOYER).json
    assert (found["reference"], found["digest"], found["tag"]) == (reference, reference[-71:], "v1")


def test_a_tag_that_was_moved_by_hand_is_refused_and_nothing_is_written(team):
    first, second = team.release("v1"), team.release("v2")
    team.write({"compose.yaml": f"services:\n  llm:\n    image: {team.registry}/mini:stable\n"})
    assert resolved(team, "--channel=stable", "--write=compose.yaml", "--dry").endswith(f"{second.digest}\n")
    assert "@" not in (team.root / "compose.yaml").read_text()
    assert (
        resolved(team, "--channel=stable", "--write=compose.yaml")
        == f"{team.registry}/mini@{second.digest}\n"
    )
    for image, tag in [(first, "stable"), (second, "v1"), (put_image(team.client()), "v3")]:
        team.client().put_manifest(image, tag)
        assert refusal(team, f"--tag={tag}") == {("tag-moved", None)}
    assert team.run("resolve", "--channel=stable", "--write=compose.yaml", status=4).stdout == ""
    assert (team.root / "compose.yaml").read_text().endswith(f"/mini@{second.digest}\n")


def test_a_rejection_refuses_the_image_and_a_new_build_of_its_inputs(team):
    team.release("v1")
    team.run("reject", "--tag=v1", "--reason=leaks memory")
    team.push("v1-again")
    for name in (*NAMES, "--tag=v1-again"):
        assert refusal(team, name) == {("rejected", None)}


def test_a_release_that_was_rolled_back_is_refused_until_it_is_reinstated(team):
    first = team.release("v1")
    team.change(2)
    second = team.release("v2")
    team.run("rollback", "--channel=stable")
    assert first.digest in resolved(team, "--channel=stable")
    assert refusal(team, "--tag=v2") == {("withdrawn", None)}
    team.client().put_manifest(second, "stable")
    assert refusal(team, "--channel=stable") == {("withdrawn", None), ("tag-moved", None)}
    team.promote("v2", "stable", "--reinstate")
    assert second.digest in resolved(team, "--tag=v2")


@pytest.mark.parametrize("revoked", ["ci", "gpu"])
def test_a_release_that_rests_on_a_revoked_key_is_refused(team, revoked):
    team.add_key("gpu")
    image = team.push("v1", verified=False)
    team.attest(image, *team.stages, key="gpu")
    for channel in ("dev", "stable"):
        team.promote("v1", channel)
    team.configure(keys={revoked: {"revoked": True}})
    for name in NAMES:
        assert refusal(team, name) == {
            ("key-revoked", s) for s in (team.stages if revoked == "gpu" else [None])
        }


def test_a_failure_after_the_promotion_stands_until_it_is_dismissed_even_if_the_check_has_changed(team):
    image = team.release("v1")
    team.attest(image, "answer", result="failed", conclusive=False)
    assert image.digest in resolved(team, "--channel=stable")
    team.attest(image, "answer", result="failed")
    team.write({"scripts/answer.py": "print(3)\n"})
    for name in NAMES:
        assert refusal(team, name) == {("failed", "answer")}
    team.decide("dismiss", "v1", "answer")
    assert all(image.digest in resolved(team, name) for name in NAMES)


def test_a_failure_of_a_tag_that_no_gate_has_seen_stands_until_the_mended_check_passes(team):
    image = team.push("v1")
    team.attest(image, "answer", result="failed")
    team.write({"scripts/answer.py": "print(3)\n"})
    assert refusal(team, "--tag=v1") == {("failed", "answer")}
    team.attest(image, "answer")
    assert image.digest in resolved(team, "--tag=v1")


def test_identify_finds_the_release_by_what_a_container_knows(team):
    source, inputs = commit(team.root), inputs_of(team.target()).hash
    image = team.release("v1")
    team.change(2)
    team.push("v2")
    for name in (inputs, inputs[:12], image.content.config.digest, f"docker-pullable://a/b@{image.digest}"):
        (found,) = team.run("identify", name, "--json", env=DEPLOYER).json["releases"]
        assert (found["tag"], found["digest"], found["commit"]["id"]) == ("v1", image.digest, source)
        assert {(e["stage"], e["result"]) for e in found["evidence"]} == {(s, "passed") for s in team.stages}
        assert found["channels"] == ["dev", "stable"]
    team.run("reject", "--tag=v1", "--reason=leaks memory")
    assert "leaks memory" in team.run("identify", inputs).stdout
    assert "no signed push" in team.run("identify", inputs[:12] + "0" * 52, status=2).stderr
