from dataclasses import replace
from datetime import timedelta

import pytest

from imagegate.attest.records import Ban, DamagedRecord, record_id
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.stage_status import CLOCK_SKEW
from imagegate.image.labels import BuildLabels
from imagegate.verify.evidence import Measurement
from tests.support.gate_cases import (
    HOUR,
    LABELS,
    NOW,
    A,
    B,
    dismissal,
    evidence,
    judge,
    log,
    move,
    reasons,
    rejection,
    terms,
    version,
    waiver,
)

SECOND = timedelta(seconds=1)
PASS = evidence()
FAILURE = evidence(result="failed")
TIMEOUT = evidence(result="failed", conclusive=False)
TWO_STAGES = {"answer": "answer", "files": "files"}
DAMAGED = DamagedRecord("evidence", "registry/mini:record", "it is empty")


def test_a_pass_of_every_stage_lets_an_image_in_and_is_named_as_its_ground():
    files = evidence("files", key="lab")
    verdict = judge(PASS, files, on=terms(TWO_STAGES))
    assert verdict.reasons == ()
    assert [(g.stage, g.record, g.key, g.waiver) for g in verdict.accepted] == [
        ("answer", PASS.record, "ci", None),
        ("files", files.record, "lab", None),
    ]


def test_a_pass_speaks_for_its_own_stage_alone():
    twins = terms({"answer": "same", "files": "same"})
    assert reasons(evidence(definition="same"), on=twins) == {("no-evidence", "files")}


def test_only_a_standing_failure_bars_a_channel_that_does_not_require_the_stage():
    lenient, files = terms(TWO_STAGES, requires=("files",)), evidence("files")
    assert reasons(files, FAILURE, on=lenient) == {("failed", "answer")}
    assert (
        reasons(files, TIMEOUT, on=lenient)
        == reasons(files, FAILURE, dismissal(FAILURE), on=lenient)
        == set()
    )
    assert [g.stage for g in judge(files, FAILURE, waiver(), on=lenient).accepted] == ["files", "answer"]
    assert reasons(on=terms(requires=())) == set()


def test_all_means_at_least_one_stage():
    assert reasons(on=terms({})) == {("no-stages", None)}


def test_a_required_stage_that_the_variant_lacks_refuses_whatever_is_signed():
    assert reasons(evidence("gpu"), waiver("gpu"), on=terms(requires=("gpu",))) == {("stage-absent", "gpu")}


@pytest.mark.parametrize(
    ("spoiled", "code"),
    [
        (TIMEOUT, "failed"),
        (evidence(result="not-run"), "not-run"),
        (evidence(definition="an older script"), "stale"),
        (evidence(pins="older pins"), "stale"),
        (evidence(standing="unknown"), "key-unknown"),
        (evidence(standing="revoked"), "key-revoked"),
        (evidence(standing="retired"), "key-retired"),
        (evidence(standing="local"), "key-local"),
        (evidence(standing="altered"), "record-altered"),
        (evidence(standing="misplaced"), "other-digest"),
        (evidence(ago=-CLOCK_SKEW - SECOND), "postdated"),
    ],
)
def test_evidence_that_is_no_current_trusted_pass_refuses(spoiled, code):
    verdict = judge(spoiled)
    assert [(reason.code, reason.stage) for reason in verdict.reasons] == [(code, "answer")]
    assert "invoke verify --variant=mini" in verdict.reasons[0].remedy
    assert verdict.accepted == ()


def test_clocks_may_differ_a_little():
    assert reasons(evidence(ago=-timedelta(minutes=5))) == set()
    assert reasons(evidence(ago=-timedelta(minutes=5, seconds=1))) == {("postdated", "answer")}


def test_a_refusal_quotes_the_measurement_that_was_beyond_its_limit():
    measured = (Measurement(name="error", value=0.3, max=1e-4), Measurement(name="fine", value=0, max=1))
    message = judge(evidence(result="failed", measurements=measured)).reasons[0].message
    assert "error = 0.3 (at most 0.0001)" in message
    assert "fine" not in message


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (evidence(result="failed", ago=HOUR - SECOND), {"failed"}),
        (evidence(result="failed", ago=HOUR), {"failed"}),
        (evidence(result="failed", ago=100 * HOUR), {"failed"}),
        (evidence(result="failed", ago=HOUR + SECOND, conclusive=False), set()),
        (evidence(result="failed", ago=HOUR, conclusive=False), {"failed"}),
        (evidence(result="failed", ago=HOUR + SECOND, conclusive=None), set()),
        (evidence(result="failed", ago=HOUR - SECOND, conclusive=None), {"failed"}),
        (evidence(result="failed", pins="another tree's"), set()),
        (evidence(result="failed", inputs="another tree's"), set()),
        (evidence(result="failed", ago=-HOUR), {"failed"}),
        (evidence(result="failed", ago=SECOND, standing="revoked"), {"failed"}),
        (evidence(result="failed", ago=SECOND, standing="retired"), {"failed"}),
        (evidence(result="failed", ago=SECOND, standing="unknown"), set()),
        (evidence(result="failed", ago=SECOND, standing="misplaced"), set()),
        (evidence(result="failed", ago=SECOND, definition="an older script"), set()),
        (evidence(result="not-run", ago=SECOND), set()),
        (evidence(ago=SECOND, standing="altered"), {"record-altered"}),
    ],
)
def test_a_conclusive_failure_stands_and_any_other_yields_to_a_later_pass(other, expected, order):
    assert reasons(*[PASS, other][::order]) == {(code, "answer") for code in expected}


@pytest.mark.parametrize(
    "later",
    [
        evidence(result="not-run", ago=SECOND),
        evidence(ago=SECOND, standing="unknown"),
        evidence(ago=SECOND, standing="revoked"),
        evidence(ago=SECOND, definition="another script"),
        evidence(ago=-HOUR),
    ],
)
def test_only_a_pass_that_counts_undoes_a_timeout(later):
    assert reasons(TIMEOUT, later) == {("failed", "answer")}


def test_what_a_result_knew_orders_it_before_any_clock_does():
    assert reasons(TIMEOUT, evidence(ago=9 * HOUR, follows=(record_id(TIMEOUT.value),))) == set()
    slow_clock = evidence(result="failed", conclusive=False, ago=9 * HOUR, follows=(record_id(PASS.value),))
    assert reasons(PASS, slow_clock) == {("failed", "answer")}


def test_a_dismissal_sets_aside_the_failures_that_it_names_and_a_pass_is_still_needed():
    dismissed = dismissal(FAILURE)
    assert reasons(FAILURE, dismissed) == {("no-evidence", "answer")}
    assert reasons(FAILURE, dismissed, PASS) == set()
    assert [g.dismissal for g in judge(FAILURE, dismissed, PASS).dismissals] == [dismissed.value]
    unknown_then = evidence(result="failed", ago=9 * HOUR)
    assert reasons(FAILURE, dismissed, PASS, unknown_then) == {("failed", "answer")}


def test_a_dismissal_needs_a_key_that_the_channel_accepts_for_the_stage():
    lab = evidence(key="lab")
    assert reasons(FAILURE, lab, dismissal(FAILURE), on=terms(keys=("lab",))) == {("failed", "answer")}
    assert reasons(FAILURE, lab, dismissal(FAILURE, key="lab"), on=terms(keys=("lab",))) == set()
    for standing in ("unknown", "revoked", "retired", "altered"):
        assert reasons(FAILURE, PASS, dismissal(FAILURE, standing=standing)) == {("failed", "answer")}


def test_without_waivers_the_pass_must_come_after_the_dismissal():
    strict, fast_clock = terms(waivers=False), evidence(ago=SECOND)
    dismissed = dismissal(FAILURE, fast_clock)
    assert reasons(FAILURE, fast_clock, dismissed, on=strict) == {("no-evidence", "answer")}
    assert reasons(FAILURE, evidence(ago=2 * HOUR), dismissed, on=strict) == {("no-evidence", "answer")}
    assert reasons(FAILURE, evidence(ago=2 * SECOND), dismissed, on=strict) == set()
    slow_clock = evidence(ago=9 * HOUR, follows=(record_id(dismissed.value),))
    assert reasons(FAILURE, slow_clock, dismissed, on=strict) == set()


def test_a_waiver_covers_repeats_of_a_known_failure_and_no_other():
    assert reasons(FAILURE, evidence(result="failed", ago=SECOND), waiver()) == set()
    assert reasons(TIMEOUT, waiver(covers=())) == set()
    for blind in (waiver(covers=()), waiver(covers=("an older script",)), waiver(covers=None)):
        assert reasons(PASS, FAILURE, blind) == {("failed", "answer")}
    first_release = evidence(result="failed", ago=2 * HOUR, conclusive=None)
    assert reasons(first_release, FAILURE, waiver(covers=None)) == set()


def test_a_failure_of_the_committed_stage_stands_while_its_edit_is_not_committed():
    records = (evidence(result="failed", definition="committed"), PASS)
    assert reasons(*records) == set()
    assert reasons(*records, on=replace(terms(), upheld={"answer": ("committed",)})) == {("failed", "answer")}


def test_each_platform_needs_a_pass_of_its_own():
    both = {"linux/amd64": (A,), "linux/arm64": (B,)}
    assert reasons(PASS, platforms=both) == {("no-evidence", "answer")}
    assert "linux/arm64" in judge(PASS, platforms=both).reasons[0].message
    assert reasons(PASS, evidence(image=B), platforms=both) == set()
    assert reasons(PASS, evidence(image="the index", platform="linux/arm64"), platforms=both) == set()
    assert reasons(PASS, evidence(image="the index"), platforms=both) == {("no-evidence", "answer")}


def test_the_reason_is_that_of_the_record_which_came_nearest():
    stale, not_run = evidence(definition="old", ago=SECOND), evidence(result="not-run", ago=2 * SECOND)
    assert reasons(stale, not_run) == {("not-run", "answer")}
    assert reasons(stale, not_run, evidence(standing="unknown")) == {("key-unknown", "answer")}


@pytest.mark.parametrize("keys", [("lab",), {"answer": ("lab",), "*": ("ci",)}, {"*": ("lab",)}])
def test_a_channel_says_which_keys_count(keys):
    strict = terms(keys=keys)
    assert reasons(evidence(key="lab"), on=strict) == set()
    assert reasons(PASS, on=strict) == {("key-not-accepted", "answer")}
    assert reasons(waiver(), on=strict) == {("no-evidence", "answer")}
    assert reasons(waiver(key="lab"), on=strict) == set()
    assert reasons(evidence(key="lab", ago=2 * HOUR), FAILURE, on=strict) == {("failed", "answer")}


def test_no_keys_is_not_any_key():
    assert reasons(PASS, on=terms(keys=())) == {("key-not-accepted", "answer")}
    assert reasons(PASS, on=terms(keys={"files": ("lab",)})) == set()


def test_a_channel_says_how_old_a_pass_may_be():
    assert reasons(PASS, on=terms(max_age="1h")) == set()
    assert reasons(evidence(ago=HOUR + SECOND), on=terms(max_age="1h")) == {("too-old", "answer")}
    assert reasons(PASS, on=terms(max_age="0s")) == {("too-old", "answer")}


def test_a_waiver_excuses_one_stage_and_shows_in_the_grounds():
    excuse = waiver()
    assert judge(FAILURE, excuse).accepted[0].waiver == excuse.value
    assert reasons(FAILURE, excuse) == set()
    assert reasons(excuse, on=terms(TWO_STAGES)) == {("no-evidence", "files")}
    assert judge(PASS, excuse).accepted[0].waiver is None


@pytest.mark.parametrize(
    "void", [waiver(lasts=timedelta()), *(waiver(standing=s) for s in ("unknown", "revoked", "altered"))]
)
def test_an_expired_or_untrusted_waiver_excuses_nothing(void):
    assert reasons(FAILURE, void) == {("failed", "answer")}


def test_the_newest_waiver_counts_so_that_one_can_be_cut_short():
    assert reasons(waiver(ago=2 * HOUR), waiver(lasts=-SECOND)) == {("no-evidence", "answer")}


def test_a_channel_may_take_no_waivers():
    assert reasons(waiver(), on=terms(waivers=False)) == {("no-evidence", "answer")}


@pytest.mark.parametrize("standing", ["trusted", "revoked", "retired", "local", "altered"])
def test_a_rejection_stands_whatever_became_of_its_key(standing):
    assert reasons(PASS, waiver(), rejection(standing)) == {("rejected", None)}


def test_a_stranger_cannot_reject():
    assert reasons(PASS, rejection("unknown"), rejection("misplaced")) == set()


def test_a_record_that_cannot_be_read_refuses():
    broken = ChannelLog(damaged=(DAMAGED,))
    assert reasons(PASS, DAMAGED) == {("record-damaged", None)}
    assert reasons(PASS, log=broken) == reasons(PASS, earlier_log=broken) == {("record-damaged", None)}


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (replace(LABELS, without=("fix",)), "control"),
        (replace(LABELS, variant="other"), "other-variant"),
        (replace(LABELS, pins="older pins"), "other-pins"),
        (BuildLabels(), "other-pins"),
        (replace(LABELS, inputs="another env"), "other-inputs"),
        (replace(LABELS, stand_in=True), "stand-in"),
        (replace(LABELS, diagnostic=("trace",)), "diagnostic"),
    ],
)
def test_every_platform_of_an_image_must_be_what_the_repository_builds(labels, code):
    assert reasons(PASS, waiver(), labels=(labels,)) == {(code, None)}
    assert reasons(PASS, labels=(LABELS, labels)) == {(code, None)}
    expected = set() if code in ("stand-in", "diagnostic") else {(code, None)}
    assert reasons(PASS, labels=(labels,), on=terms(rehearsal=True)) == expected


def test_an_index_of_no_images_is_refused():
    assert reasons(PASS, labels=()) == {("other-pins", None)}


def test_an_image_of_other_pins_is_refused_once_and_not_for_each_stage():
    assert reasons(evidence(pins="older"), labels=(replace(LABELS, pins="older"),)) == {("other-pins", None)}


@pytest.mark.parametrize(
    ("mark", "code"), [({"stand_in": True}, "stand-in"), ({"diagnostic": ("trace",)}, "diagnostic")]
)
def test_pins_and_evidence_show_a_rehearsal_that_the_labels_hide(mark, code):
    assert reasons(evidence(**mark)) == reasons(PASS, evidence(**mark, standing="revoked")) == {(code, None)}
    other = replace(LABELS, pins="other")
    assert reasons(PASS, on=replace(terms(), **mark), labels=(other,)) == {("other-pins", None)}
    assert (code, None) in reasons(PASS, on=replace(terms(), **mark), labels=(other, LABELS))
    assert reasons(PASS, on=replace(terms(), **mark)) == {(code, None)}
    assert reasons(PASS, evidence(**mark, standing="unknown"), evidence(**mark, pins="other")) == set()


def test_a_tag_must_still_be_where_it_was_pushed():
    assert reasons(PASS, tag="v1", tag_recorded_for=(B,)) == {("tag-moved", None)}
    assert reasons(PASS, tag="v1", tag_recorded_for=(A,)) == reasons(PASS, tag="v1") == set()


def test_a_channel_goes_back_only_when_asked():
    newer = log(move(1, B, version=version("v2")))
    assert reasons(PASS, log=newer) == {("older", None)}
    assert reasons(PASS, log=newer, reinstate=True) == {("older", None)}
    assert reasons(PASS, log=newer, allow_older=True) == set()
    assert reasons(PASS, log=newer, version=version("v3")) == set()
    assert reasons(PASS, log=log(move(1, A, version=version("v2")))) == set()


def test_what_was_rolled_back_returns_only_when_reinstated():
    rolled_back = log(move(1, B), move(2, A, B), move(3, B, A, withdrawn=(A,)))
    assert reasons(PASS, log=rolled_back) == {("withdrawn", None)}
    assert reasons(PASS, log=rolled_back, allow_older=True) == {("withdrawn", None)}
    assert reasons(PASS, log=rolled_back, reinstate=True) == set()
    # That is for the channel which withdrew it to undo.
    assert reasons(PASS, on=terms(after="dev"), earlier_log=rolled_back, reinstate=True) == {
        ("withdrawn", None)
    }


def test_another_build_of_what_was_rolled_back_stays_out():
    rolled_back = log(move(1, A), move(2, B, A, withdrawn=("sha256:first",), withdrawn_sources=("commit",)))
    for where in ({"log": rolled_back}, {"earlier_log": rolled_back, "on": terms(after="dev")}):
        assert reasons(PASS, version=version(source="commit"), **where) == {("withdrawn", None)}
        assert reasons(PASS, version=version(source="mended"), **where) == set()


def test_a_ban_follows_inputs_and_packages_and_spares_what_was_promoted_before_it():
    ban = Ban(inputs="inputs", packages="packages", sequences={"dev": 2})
    same = version(inputs="inputs", packages="packages")
    bans = {
        "withdrawn": {"log": log(move(1, B), move(2, B, withdrawn=("sha256:first",), bans=(ban,)))},
        "rejected": {"related_rejections": (rejection(digest=B, ban=ban),)},
    }
    for code, where in bans.items():
        assert reasons(PASS, version=same, **where) == {(code, None)}
        assert reasons(PASS, version=version(inputs="inputs"), **where) == {(code, None)}
        assert reasons(PASS, version=version(inputs="inputs", packages="newer"), **where) == set()
        assert reasons(PASS, version=version(inputs="mended", packages="packages"), **where) == set()
        assert reasons(PASS, version=same, reinstate=True, **where) == set()
        before, after = (move(number, A, channel="dev").value for number in (2, 3))
        assert reasons(PASS, version=same, promotions=(before,), **where) == set()
        assert reasons(PASS, version=same, promotions=(after,), **where) == {(code, None)}


def test_an_image_must_have_been_in_the_channel_before():
    after_dev = terms(after="dev")
    assert reasons(PASS, on=after_dev, earlier_log=log(move(1, A))) == set()
    for earlier in (ChannelLog(tag=A), log(move(1, B)), log(move(1, A, standing="revoked"))):
        assert reasons(PASS, on=after_dev, earlier_log=earlier) == {("channel-skipped", None)}


def test_an_image_must_have_stood_there_long_enough():
    soaking = terms(after="dev", soak="1h")
    assert reasons(PASS, on=soaking, earlier_log=log(move(1, A, ago=HOUR))) == set()
    assert reasons(PASS, on=soaking, earlier_log=log(move(1, A, ago=HOUR - SECOND))) == {("too-soon", None)}


def test_every_reason_is_given_with_a_command_that_mends_it():
    verdict = judge(
        FAILURE,
        rejection(),
        on=terms(TWO_STAGES, after="dev"),
        labels=(replace(LABELS, stand_in=True),),
        log=log(move(1, B, version=version("v1", NOW + HOUR))),
    )
    assert [(reason.code, reason.stage) for reason in verdict.reasons] == [
        ("rejected", None),
        ("stand-in", None),
        ("failed", "answer"),
        ("no-evidence", "files"),
        ("older", None),
        ("channel-skipped", None),
    ]
    assert all("invoke " in reason.remedy for reason in verdict.reasons)
