"""What a report makes of the records: never better news than the gate would."""

from datetime import timedelta

import pytest

from imagegate.attest.records import Attestation, Attestations, Waiver
from imagegate.channels.events import ChannelStatus
from imagegate.errors import Reason
from imagegate.gate.stage_status import StageRule
from imagegate.report.stage_results import stage_results
from imagegate.report.verdict import ChannelView, channel_view, local_verdict, pushed_verdict
from tests.support.reports import DIGEST, NOW, OTHER, event, evidence, stage

HOUR = timedelta(hours=1)


def signed(result, standing="trusted", age=0, definition="d", record="r"):
    found = evidence("gdn", result, finished=NOW - age * HOUR, definition=definition, conclusive=False)
    return Attestation(found, standing, "ci", "id", record)


def waiver(hours_left, standing="trusted"):
    expires = NOW + hours_left * HOUR
    value = Waiver(
        variant="mini", digest=DIGEST, at=NOW, by="ci", stage="gdn", reason="no card", expires=expires
    )
    return Attestation(value, standing, "ci", "id", "w")


def result_of(*found, waivers=()):
    [result] = stage_results(
        [StageRule(stage="gdn", definitions=["d"])],
        Attestations(found, waivers=waivers),
        (),
        {"promoted"},
        NOW,
    )
    return result


@pytest.mark.parametrize(
    ("found", "state"),
    [
        ([], "not-run"),
        ([signed("failed", age=1), signed("passed")], "passed"),
        ([signed("passed", age=1), signed("failed")], "failed"),
        ([signed("failed"), signed("passed")], "failed"),
        ([signed("passed", age=1), signed("not-run")], "passed"),
        ([signed("passed", "unknown")], "untrusted"),
        ([signed("passed", "revoked")], "untrusted"),
        ([signed("failed", age=1), signed("passed", "unknown")], "failed"),
        ([signed("passed", age=1), signed("failed", "unknown")], "passed"),
        ([signed("passed", age=1), signed("failed", "revoked")], "failed"),
        ([signed("passed", age=1), signed("passed", "altered")], "untrusted"),
        ([signed("passed", definition="old")], "stale"),
        ([signed("passed", definition="old", record="promoted")], "passed"),
        ([signed("failed", definition="old")], "failed"),
        ([signed("failed", age=1), signed("passed", definition="loosened")], "failed"),
    ],
)
def test_the_result_that_counts(found, state):
    assert result_of(*found).state == result_of(*reversed(found)).state == state


def test_nothing_of_untrusted_evidence_is_shown():
    result = result_of(signed("passed", "unknown"))
    assert result.evidence is None
    assert "not in pins/keys/" in result.summary


@pytest.mark.parametrize(
    ("given", "state"), [(waiver(1), "waived"), (waiver(-1), "failed"), (waiver(1, "unknown"), "failed")]
)
def test_only_a_trusted_waiver_that_still_runs_excuses_a_failure(given, state):
    assert result_of(signed("failed"), waivers=(given,)).state == state
    assert result_of(signed("passed"), waivers=(given,)).state == "passed"


@pytest.mark.parametrize(
    ("state", "holds", "history", "reasons", "place"),
    [
        ("released", DIGEST, [], [], "here"),
        ("moved-by-hand", DIGEST, [], [], "ungated"),
        ("untrusted", DIGEST, [], [], "ungated"),
        (
            "released",
            OTHER,
            [event("rollback", OTHER, channel="dev", withdrawn=(DIGEST,))],
            [],
            "rolled-back",
        ),
        ("released", OTHER, [event(digest=OTHER, channel="dev"), event(channel="dev")], [], "superseded"),
        ("released", OTHER, [event(channel="dev", standing="unknown"), event(channel="stable")], [], "ready"),
        ("empty", None, [], [Reason("failed")], "held"),
        ("empty", None, [], None, "unknown"),
    ],
)
def test_where_an_image_stands_with_a_channel(state, holds, history, reasons, place):
    status = ChannelStatus("mini", "dev", state, digest=holds, recorded=holds)
    assert channel_view(status, DIGEST, history, reasons).place == place


@pytest.mark.parametrize(
    ("state", "places", "code", "tone", "headline"),
    [
        ("passed", "here here", "released", "good", "Released to dev and stable"),
        ("passed", "here ready", "released", "good", "Released to dev"),
        ("passed", "here held", "released", "warning", "Released to dev"),
        ("waived", "here here", "released", "warning", "Released to dev and stable"),
        ("failed", "superseded here", "failed", "bad", "Failed gdn, and still in stable"),
        ("passed", "here ungated", "ungated", "bad", "In stable with no trusted promotion"),
        ("passed", "here rolled-back", "rolled-back", "bad", "Rolled back from stable, and still in dev"),
        ("passed", "superseded held", "superseded", "neutral", "Superseded in dev"),
        ("passed", "ready held", "ready", "good", "Ready for dev"),
        ("not-run", "held held", "held", "warning", "Held back from dev"),
        ("passed", "unknown unknown", "pushed", "neutral", "Pushed, and in no channel"),
    ],
)
def test_the_worst_news_is_the_verdict(state, places, code, tone, headline):
    named = zip(("dev", "stable"), places.split(), strict=True)
    channels = [ChannelView(ChannelStatus("mini", name), place) for name, place in named]
    stages = [stage("files"), stage("gdn", state)]
    verdict = pushed_verdict(stages, channels, [])
    assert (verdict.code, verdict.tone, verdict.headline) == (code, tone, headline)
    assert pushed_verdict(stages, channels, [event("rejection", reason="slow")]).code == "rejected"


def test_no_stage_and_a_stage_that_did_not_run_are_no_good_news():
    assert local_verdict([stage("files")]).tone == "good"
    assert local_verdict([]).tone == local_verdict([stage("gpu", "not-run")]).tone == "warning"
