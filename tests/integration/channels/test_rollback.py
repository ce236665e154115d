"""`rollback`, `reject` and `waive`, and what `status` and `history` show of them."""

from datetime import timedelta

import pytest

from imagegate.attest.records import now, short
from imagegate.channels import promotion
from tests.support.releases import put_image


def roll_back(team, *flags, status=0, env=None):
    return team.run("rollback", "--channel=dev", "--json", *flags, status=status, env=env)


def releases(team, count):
    """Each of other inputs than the one before."""
    return [team.change(number) or team.release(f"v{number + 1}", ["dev"]).digest for number in range(count)]


def test_rolling_back_works_whatever_the_pins_and_policy_have_become(team):
    first, second, third = releases(team, 3)
    team.configure({"dev": {"requires": ["a-new-stage"], "max_age": "0s"}})
    (team.root / "pins" / "mini.yaml").write_text("<<<<<<< a merge went wrong\n")
    assert roll_back(team, "--reason=latency doubled").json["digest"] == team.holds("dev") == second
    assert roll_back(team, f"--digest={first}").json["digest"] == team.holds("dev") == first
    assert roll_back(team, f"--digest={second}", status=4).reasons == {("no-earlier-release", None)}
    assert [(event["action"], event["tag"], event["withdrawn"]) for event in team.history()] == [
        ("rollback", "v1", [second]),
        ("rollback", "v2", [third]),
        ("promotion", "v3", []),
        ("promotion", "v2", []),
        ("promotion", "v1", []),
    ]
    assert f"withdrew {short(third)}; latency doubled" in team.run("history").stdout


@pytest.mark.parametrize("rolled_back", [True, False], ids=["fault", "twin"])
def test_fault_24_a_release_that_was_rolled_back_comes_back_with_the_next_promotion(team, rolled_back):
    good, bad = releases(team, 2)
    if rolled_back:
        roll_back(team, "--reason=wrong answers")
        for channel in ("dev", "stable"):
            refusal = team.refusal("v2", channel)
            assert refusal.reasons == {("withdrawn", None)}
            assert "tester rolled it back from dev" in refusal.stderr
            assert "wrong answers" in refusal.stderr
        assert team.holds("dev") == good
        team.promote("v2", "dev", "--reinstate")
        assert team.history()[0]["overrides"] == ["--reinstate"]
    assert team.promote("v2", "dev").json["digest"] == team.promote("v2", "stable").json["digest"] == bad


def test_a_rejected_image_enters_no_channel_and_no_rollback_returns_to_it(team):
    first, second, third = releases(team, 3)
    for _ in range(2):
        assert team.run("reject", "--tag=v2", "--reason=leaks memory", "--json").json["channels"] == []
    assert [event["action"] for event in team.history()].count("rejection") == 1
    team.change(1)
    assert team.refusal("v2", "stable").reasons == {("rejected", None)}
    refusal = roll_back(team, status=4)
    assert refusal.reasons == {("rejected", None)}
    assert f"--digest={first}" in refusal.stderr
    assert set(roll_back(team, f"--digest={first}").json["withdrawn"]) == {second, third}

    assert "dev still holds it" in team.run("reject", "--tag=dev", "--reason=it too").stderr
    assert team.status("dev")["rejections"][0]["reason"] == "it too"


def test_a_revoked_key_blocks_a_rollback_to_what_rests_on_it(team):
    team.add_key("lab")
    successor = team.add_key("next")
    image = team.push("v1", verified=False)
    team.attest(image, "files", key="lab")
    team.promote("v1", "dev")
    team.release("v2", ["dev"])
    team.configure(keys={"lab": {"revoked": True}})
    assert roll_back(team, status=4).reasons == {("key-revoked", "files")}
    team.configure(keys={"ci": {"revoked": True}})
    assert roll_back(team, status=4, env=successor).reasons == {("key-revoked", None)}
    assert team.status("dev")["state"] == "untrusted"
    team.configure()
    (team.root / "pins" / "keys" / "lab.pub").unlink()
    assert roll_back(team, status=4).reasons == {("key-unknown", "files")}


def test_a_release_that_rests_on_a_revoked_key_is_put_right_by_new_evidence(team):
    team.add_key("lab")
    image = team.push("v1", verified=False)
    team.attest(image, "files", key="lab")
    team.promote("v1", "dev")
    team.configure(keys={"lab": {"revoked": True}})
    assert team.status("dev")["warnings"] == ["files rests on the revoked key 'lab'"]
    team.attest(image, "files")
    assert team.promote("v1", "dev").json["changed"]
    assert team.status("dev")["warnings"] == []


def test_a_rejection_that_cannot_be_read_still_blocks_a_rollback(team, registry):
    releases(team, 2)
    team.run("reject", "--tag=v1", "--reason=leaks memory")
    record = team.client().manifest(team.store().tagged(["rejection"])[0].name)
    registry.blob_file(record.layers[0].digest).unlink()
    assert roll_back(team, status=4).reasons == {("record-damaged", None)}


def test_a_waiver_excuses_one_stage_of_one_digest_until_it_expires_and_is_shown(team, monkeypatch):
    team.push("v1", verified=False)
    team.push("v2", verified=False)
    team.run("waive", "--tag=v1", "--stage=files", "--reason=the lab is down", "--expires=2h")
    assert team.refusal("v2", "dev").reasons == {("no-evidence", "files")}
    with monkeypatch.context() as later:
        later.setattr(promotion, "now", lambda: now() + timedelta(hours=3))
        refusal = team.refusal("v1", "dev")
    assert refusal.reasons == {("no-evidence", "files")}
    assert "its waiver expired" in refusal.stderr
    shown = [team.promote("v1", "dev").stderr, team.run("status").stdout, team.run("history").stdout]
    assert team.refusal("v1", "stable").reasons == {("no-evidence", "answer")}
    team.release("v3", ["dev"])
    assert all("the lab is down" in text for text in [*shown, roll_back(team).stderr])


def test_status_says_what_is_where_who_put_it_there_and_on_what_evidence(team):
    assert team.status("dev")["state"] == "empty"
    image = team.release("v1")
    stable = team.status("stable")
    assert (stable["state"], stable["digest"], stable["tag"]) == ("released", image.digest, "v1")
    assert (stable["release"]["by"], stable["release"]["key"], stable["warnings"]) == ("tester", "ci", [])
    assert "passed files, answer (key ci)" in team.run("status").stdout
    team.attest(image, "answer", result="failed")
    assert team.status("stable")["warnings"][0].startswith("answer failed on")


def test_status_shows_a_tag_that_was_moved_by_hand_and_a_rollback_undoes_it(team):
    stranger = put_image(team.client())
    team.client().put_manifest(stranger, "dev")
    assert team.status("dev")["state"] == "moved-by-hand"
    (released,) = releases(team, 1)
    team.client().put_manifest(put_image(team.client()), "dev")
    found = team.status("dev")
    assert (found["state"], found["recorded"], found["release"]) == ("moved-by-hand", released, None)
    assert "moved by hand" in team.run("status").stdout
    assert roll_back(team).json["digest"] == released
    assert team.status("dev")["state"] == "released"


def test_an_old_promotion_that_is_tagged_again_does_not_become_the_newest(team):
    first, second = releases(team, 2)
    old = next(entry for entry in team.store().tagged(["promotion"]) if entry.key == short(first))
    team.client().put_manifest(team.client().manifest(old.name), old.name.replace(".1.dev", ".9.dev"))
    assert team.status("dev")["recorded"] == second
    team.change(0)
    assert team.refusal("v1", "dev").reasons == {("older", None)}


def test_a_long_history_costs_promotion_and_status_nothing_and_history_its_share(watched, proxy):
    def requests(*arguments):
        proxy.seen.clear()
        watched.run(*arguments)
        return len(proxy.seen)

    costs = {}
    for number in range(1, 21):
        watched.push(f"v{number}")
        promoting = requests("promote", f"--tag=v{number}", "--to=dev")
        if number in (2, 20):
            costs[number] = (promoting, requests("status"), requests("history"))
    assert costs[20][:2] == costs[2][:2]
    assert costs[20][2] <= 10 * costs[2][2]
