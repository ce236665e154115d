"""A failure stands until someone answers for it, and every command sees it alike."""

from datetime import timedelta

import pytest

from tests.support.releases import commit

FAILED = {("failed", "answer")}
BOTH = pytest.mark.parametrize("fault", [True, False], ids=["fault", "twin"])


def other_machine(team):
    return {"IMAGEGATE_HOME": str(team.folder / "other-home")}


def expect(team, tag, channel, reasons, *flags, **more):
    """Promotes, and requires exactly these reasons, or that the channel moves if there are none."""
    before = team.holds(channel)
    outcome = team.promote(tag, channel, *flags, status=4 if reasons else 0, **more)
    assert not reasons or outcome.reasons == reasons
    assert team.holds(channel) == (before if reasons else team.holds(tag))
    return outcome


def shown(team, tag="v1"):
    """What `report` says of the stage, and which stages `status` calls failed in dev."""
    stages = team.run("report", f"--tag={tag}", "--dry", "--json").json["stages"]
    return next(s["result"] for s in stages if s["name"] == "answer"), team.status("dev")["failed"]


@BOTH
def test_fault_34_the_failure_stayed_on_one_machine(team, fault):
    image = team.release("v1", ["dev"])
    team.record(image, "answer", result="failed" if fault else "passed")
    team.record(image, "answer")
    assert team.promote("v1", "stable", "--dry", status=None).status == (4 if fault else 0)
    # Only a command that writes makes it travel.
    team.promote("v1", "stable", "--dry", env=other_machine(team))
    expect(team, "v1", "stable", FAILED if fault else None)
    expect(team, "v1", "stable", FAILED if fault else None, env=other_machine(team))


@pytest.mark.parametrize("clock", [timedelta(), timedelta(days=3)], ids=["retry", "slow clock"])
def test_fault_34_no_pass_undoes_a_failure_and_a_dismissal_does(team, clock):
    image = team.release("v1", ["dev"])
    team.attest(image, "answer", result="failed", ago=clock)
    team.attest(image, "answer")
    refusal = expect(team, "v1", "stable", FAILED)
    assert f"invoke dismiss --variant=mini --digest={image.digest} --stage=answer" in refusal.stderr
    for _ in range(2):
        assert team.decide("dismiss", "v1", "answer").json["digest"] == image.digest
    assert [event["action"] for event in team.history()].count("dismissal") == 1
    texts = [expect(team, "v1", "stable", None).text, *(team.run(c).text for c in ("status", "history"))]
    texts.append(team.run("diff", "--from=v1", "--to=v1").text)
    team.run("report", "--tag=v1")
    texts += [path.read_text() for path in (team.root / "build/report/mini").iterdir()]
    assert all("dismissed" in text and "the lab" in text for text in texts)


@BOTH
def test_fault_34_the_channel_does_not_require_the_stage(team, fault):
    team.attest(team.push("v1"), "answer", result="failed", conclusive=fault)
    expect(team, "v1", "dev", FAILED if fault else None)


@BOTH
def test_fault_34_a_waiver_hid_a_failure_that_came_after_it(team, fault):
    image = team.release("v1", ["dev"])
    if not fault:
        team.record(image, "answer", result="failed")
    team.decide("waive", "v1", "answer")
    team.attest(image, "answer", result="failed")
    expect(team, "v1", "stable", FAILED if fault else None, env=other_machine(team))


def test_there_is_nothing_to_dismiss_before_a_failure(team):
    team.push("v1")
    assert "none to dismiss" in team.decide("dismiss", "v1", "answer", status=2).stderr
    assert "Did you mean 'answer'" in team.decide("dismiss", "v1", "answr", status=2).stderr


def test_only_a_committed_change_to_the_stage_supersedes_its_failure_which_still_shows(team):
    first = commit(team.root)
    image = team.release("v1", ["dev"])
    team.attest(image, "answer", result="failed")
    team.write({"scripts/answer.py": "print('mended')\n"})
    team.attest(image, "answer")
    expect(team, "v1", "stable", FAILED, "--allow-dirty")
    commit(team.root)
    expect(team, "v1", "stable", FAILED, f"--policy-commit={first}")
    expect(team, "v1", "stable", None)
    assert shown(team) == ("passed", [])
    team.run("report", "--tag=v1")
    for text in (team.run("status").stdout, (team.root / "build/report/mini/report.md").read_text()):
        assert "the test says failed (the check has changed since)" in text


def test_an_older_commit_hides_no_failure_of_the_stage_as_it_is_today(team):
    lenient = commit(team.root)
    image = team.release("v1", ["dev"])
    team.write({"scripts/answer.py": "print('stricter')\n"})
    commit(team.root)
    team.attest(image, "answer", result="failed")
    expect(team, "v1", "stable", FAILED, f"--policy-commit={lenient}")


def test_fault_55_status_and_report_show_no_pass_where_the_gate_sees_a_failure(team):
    team.add_key("lab")
    image = team.release("v1", ["dev"])
    assert shown(team) == ("passed", [])
    team.record(image, "answer", result="failed", ago=timedelta(days=1))
    team.attest(image, "answer", key="lab")
    assert shown(team) == ("failed", ["answer"])
    # A dismissal that one channel does not accept.
    team.configure({"stable": {"keys": {"answer": ["lab"]}}})
    team.decide("dismiss", "v1", "answer")
    expect(team, "v1", "stable", FAILED)
    assert shown(team) == ("failed", [])
    team.decide("dismiss", "v1", "answer", env={"IMAGEGATE_KEY": str(team.folder / "lab.key")})
    expect(team, "v1", "stable", None)
    assert shown(team) == ("passed", [])


def test_fault_36_a_rollback_is_retried(team):
    first, second, _ = (team.release(f"v{number}", ["dev"]).digest for number in (1, 2, 3))
    outcomes = [team.run("rollback", "--channel=dev", "--json") for _ in range(2)]
    assert [(each.json["digest"], each.json["changed"]) for each in outcomes] == [
        (second, True),
        (second, False),
    ]
    assert f"--digest={first}" in outcomes[1].stderr
    for _ in range(2):
        team.run("rollback", "--channel=dev", f"--digest={first[7:19]}")
    assert team.holds("dev") == first
    assert [event["action"] for event in team.history()].count("rollback") == 2


@pytest.mark.parametrize("decision", ["dismiss", "waive"])
def test_fault_36_a_rollback_lands_on_a_release_that_has_failed_since(team, decision):
    team.configure({"dev": {"waivers": False}})
    old, new = (team.release(tag, ["dev"]) for tag in ("v1", "v2"))
    team.attest(old, "answer", result="failed", ago=timedelta(days=1))
    # Neither a later change of the stage nor a tree that cannot be read gets in the way.
    team.write({"scripts/answer.py": "print(3)\n", "pins/mini.yaml": "<<<<<<< a merge went wrong\n"})
    refusal = team.run("rollback", "--channel=dev", "--json", status=4)
    assert (refusal.reasons, team.holds("dev")) == (FAILED, new.digest)
    assert f"invoke {decision} --variant=mini --digest={old.digest} --stage=answer" in refusal.stderr
    team.decide(decision, old.digest, "answer")
    assert "the lab" in team.run("rollback", "--channel=dev").stdout
    assert team.holds("dev") == old.digest


def test_a_rollback_heeds_no_failure_that_the_promotion_knew_or_of_another_definition(team, monkeypatch):
    old = team.push("v1")
    team.attest(old, "answer", result="failed")
    team.decide("waive", "v1", "answer")
    team.promote("v1", "dev")
    team.release("v2", ["dev"])
    team.attest(old, "files", result="failed", definition="a stricter check that came later")
    monkeypatch.setattr(
        "imagegate.channels.rollback.now", lambda: team.evidence(old, "files")[0].finished + timedelta(days=2)
    )
    assert team.run("rollback", "--channel=dev", "--json").json["digest"] == old.digest
