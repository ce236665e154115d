"""Entry into a channel, judged by the release that it holds: `no_worse`, and stages that compare."""

import os

import pytest

from imagegate.verify.evidence import Against, Measurement
from tests.support.releases import put_image


def measured(team, tag, value, name="accuracy", **more):
    image = team.push(tag, verified=False)
    team.attest(image, "files")
    measurements = () if value is None else (Measurement(name=name, value=value, **(more or {"min": 0.5})),)
    team.attest(image, "answer", measurements=measurements)
    return image


@pytest.fixture
def guarded(team):
    team.configure({"dev": {"no_worse": {"answer.accuracy": "2%"}}})
    measured(team, "v1", 0.945)
    team.promote("v1", "dev")
    return team


@pytest.mark.parametrize("value", [0.99, 0.945, 0.9261])
def test_a_rise_or_a_fall_within_the_tolerance_passes(guarded, value):
    measured(guarded, "v2", value)
    guarded.promote("v2", "dev")


@pytest.mark.parametrize(
    ("value", "words"),
    [(0.895, "went from 0.945 to 0.895"), (None, "is not measured"), ("nan", "cannot be compared")],
)
def test_a_fall_or_a_lost_measurement_is_refused(guarded, value, words):
    measured(guarded, "v2", value)
    refusal = guarded.refusal("v2", "dev")
    assert refusal.reasons == {("worse", "answer")}
    assert words in refusal.stderr


def test_a_fall_is_not_hidden_by_turning_the_limit_or_by_a_second_value_of_its_name(guarded):
    measured(guarded, "v2", 0.895, max=1)
    assert "lower is now said to be better" in guarded.refusal("v2", "dev").stderr
    image = guarded.push("v3", verified=False)
    guarded.attest(image, "files")
    values = tuple(Measurement(name="accuracy", value=value, min=0.5) for value in (0.895, 0.95))
    guarded.attest(image, "answer", measurements=values)
    assert guarded.refusal("v3", "dev").reasons == {("worse", "answer")}


def test_a_measurement_that_no_release_has_is_named(team):
    team.configure({"dev": {"no_worse": {"answer.acuracy": "2%"}}})
    measured(team, "v1", 0.945)
    assert "Did you mean 'answer.accuracy'?" in team.promote("v1", "dev").stderr


def test_a_fall_that_is_meant_is_accepted_by_name_and_shown(guarded):
    measured(guarded, "v2", 0.895)
    assert "worse" in guarded.run("diff", "--from=dev", "--to=v2").stdout
    assert "--reason" in guarded.promote("v2", "dev", "--accept-change=answer.accuracy", status=2).stderr
    guarded.refusal("v2", "dev", "--accept-change=files", "--reason=smaller")
    guarded.promote("v2", "dev", "--accept-change=answer.accuracy", "--reason=smaller")
    assert "0.895" in guarded.run("history").stdout
    guarded.run("report", "--tag=dev")
    assert "0.945" in (guarded.root / "build/report/mini/report.html").read_text()
    # A rollback is for emergencies, and asks for no comparison.
    guarded.run("rollback", "--channel=dev")


def test_a_lower_result_after_the_promotion_does_not_lower_the_bar(guarded):
    held = guarded.client().manifest("dev")
    guarded.attest(held, "answer", measurements=(Measurement(name="accuracy", value=0.6, min=0.5),))
    measured(guarded, "v2", 0.895)
    guarded.refusal("v2", "dev")


def test_an_image_that_grew(team):
    team.configure({"dev": {"no_worse": {"size": 5000}}})
    team.release("v1", ["dev"])
    for tag, size in (("v2", 9000), ("v3", 1000)):
        team.push(tag, put_image(team.client(), team.labels(), payload=os.urandom(size)))
    assert team.refusal("v2", "dev").reasons == {("worse", None)}
    team.promote("v3", "dev")


def test_a_misspelt_stage_guards_nothing_and_is_an_error(team):
    team.configure({"dev": {"no_worse": {"anwser.accuracy": "2%"}}})
    team.push("v1")
    assert "Did you mean 'answer'?" in team.promote("v1", "dev", status=2).stderr


def compared(team, tag, held, differs=False, image=None):
    image = image or team.push(tag, verified=False)
    against = Against(channel="stable", digest=held and held.digest, differs=differs)
    team.attest(image, "files")
    team.attest(image, "answer", against=against, result="failed" if differs else "passed")
    team.promote(tag, "dev")
    return image


def test_a_comparison_is_stale_once_the_channel_holds_another_release(team):
    first = compared(team, "v1", None)
    team.promote("v1", "stable")
    second, third = compared(team, "v2", first), compared(team, "v3", first)
    team.promote("v2", "stable")
    assert team.promote("v2", "stable").json["changed"] is False
    assert team.refusal("v3", "stable").reasons == {("stale", "answer")}
    compared(team, "v3", second, image=third)
    team.promote("v3", "stable")
    team.run("rollback", "--channel=stable")


def test_a_difference_bars_only_the_compared_channel_until_it_is_accepted(team):
    first = team.release("v1")
    compared(team, "v2", first, differs=True)
    refusal = team.refusal("v2", "stable")
    assert refusal.reasons == {("failed", "answer")}
    assert "--accept-change=answer" in refusal.stderr
    team.promote("v2", "stable", "--accept-change=answer", "--reason=the old answers were wrong")
    assert "the old answers were wrong" in team.run("history").stdout
    assert team.status("stable")["failed"] == []


def test_no_other_failure_can_be_accepted_as_a_change(team):
    team.release("v1")
    team.attest(team.release("v2", ["dev"]), "answer", result="failed")
    refusal = team.refusal("v2", "stable", "--accept-change=answer", "--reason=please")
    assert refusal.reasons == {("failed", "answer")}
