from datetime import timedelta
from itertools import permutations

import pytest

from imagegate.attest.keys import Key
from imagegate.attest.records import AcceptedRecord, Attestations, DamagedRecord
from imagegate.channels.rollback import objections, plan
from imagegate.gate.channel_log import ChannelLog
from imagegate.gate.reasons import ReasonWriter
from imagegate.gate.versions import why_older
from tests.support.gate_cases import HOUR, NOW, A, B, C, D, log, move, rejection, version

THREE = (move(1, A), move(2, B, A), move(3, C, B))


def returns_to(channel, to=None):
    remaining, withdrawn = plan(channel, to)
    return (remaining[-1].value.digest, set(withdrawn)) if remaining else None


@pytest.mark.parametrize(
    ("older", "newer", "why"),
    [
        (version("v1.9", NOW + HOUR, committed=NOW + HOUR), version("v1.10", committed=NOW), "lower version"),
        (version("2.0rc1", NOW + HOUR), version("v2.0"), "lower version"),
        (version("99", NOW + HOUR, committed=NOW), version("10", committed=NOW + HOUR), "earlier commit"),
        (version("v1", NOW + HOUR, committed=NOW), version("1.0", committed=NOW + HOUR), "earlier commit"),
        (version("v9", committed=NOW), version("nightly", NOW + HOUR, committed=NOW), "pushed earlier"),
        (version("v2-hot-fix", committed=NOW + HOUR), version("v1", NOW + HOUR), "pushed earlier"),
        *(
            (version(old, NOW + HOUR), version(new), "lower version")
            for old, new in [
                ("v1.2.1-cu121", "v1.3.0-cu121"),
                ("app-1.9-py3.11", "app-1.10-py3.11"),
                ("cuda12.1-v9", "cuda12.1-v10"),
                ("v1.3.0-rc.1-cu121", "v1.3.0-cu121"),
                ("v1.3.0rc1_rocm", "v1.3.0rc2_rocm"),
                ("release-9", "release-10"),
                ("vllm0.10-build-9", "vllm0.10-build-10"),
            ]
        ),
        *(
            (version(old), version(new, NOW + HOUR), "pushed earlier")
            for old, new in [
                ("v1.2-cu124", "v1.2-cu121"),
                ("v2.0-cpu", "v1.0-gpu"),
                ("sha-9999999", "sha-1111111"),
            ]
        ),
        (version(None), version("v1", NOW + HOUR, committed=NOW), "pushed earlier"),
    ],
)
def test_versions_compare_by_number_then_by_commit_then_by_push(older, newer, why):
    assert why in why_older(older, newer)
    assert why_older(newer, older) is None
    assert why_older(older, older) is None


def test_every_reader_settles_moves_made_at_once_alike():
    old, new = move(2, C, A, version=version("v2")), move(2, B, A, version=version("v3"))
    back = move(2, D, A, withdrawn=(A,))
    first = move(1, A, version=version("v9"), ago=-HOUR)
    for moves in permutations([first, new, old, back]):
        assert ChannelLog.of(moves, A).moves == (first, old, new, back)
    twins = [move(1, A), move(1, B)]
    assert ChannelLog.of(twins, A).head == ChannelLog.of(twins[::-1], A).head


def test_of_two_promotions_at_once_the_newer_release_wins_whatever_their_records_are_called():
    for tags in permutations(["v1", "v2"]):
        moves = [move(1, digest, version=version(tag)) for digest, tag in zip((A, B), tags, strict=True)]
        assert ChannelLog.of(moves, A).head.value.version.tag == "v2"


def test_revoking_a_key_neither_empties_a_channel_nor_lengthens_a_stay():
    channel = log(move(1, A, ago=9 * HOUR), move(2, B, A, ago=8 * HOUR, standing="revoked"), tag=A)
    assert channel.head.value.digest == B
    assert channel.longest_stay(A, NOW) == HOUR


def test_a_stranger_does_not_become_the_head():
    assert log(move(1, A), move(2, B, A, standing="unknown")).head.value.digest == A


def test_a_move_that_the_tag_never_followed_is_unfinished():
    assert [log(*THREE, tag=tag).is_unfinished for tag in (A, B, C)] == [False, True, False]
    assert not log(move(1, A, A)).is_unfinished
    assert not ChannelLog().is_unfinished


def test_a_withdrawal_lasts_until_a_trusted_key_reinstates_that_digest():
    back = move(4, B, C, withdrawn=(C,), standing="revoked")
    assert log(*THREE, back).withdrawal(C) == back
    assert log(*THREE, back).withdrawal(B) is None
    assert log(*THREE, back, move(5, C, B, reinstated=True)).withdrawal(C) is None
    for void in (
        move(5, C, B),
        move(5, D, B, reinstated=True),
        move(5, C, reinstated=True, standing="revoked"),
    ):
        assert log(*THREE, back, void).withdrawal(C) == back
    again = move(6, B, C, withdrawn=(C,))
    assert log(*THREE, back, move(5, C, B, reinstated=True), again).withdrawal(C) == again
    assert log(*THREE, move(4, B, C, withdrawn=(C,), standing="unknown")).withdrawal(C) is None


def test_a_stay_ends_with_the_next_move():
    channel = log(move(1, A, ago=9 * HOUR), move(2, B, A, ago=7 * HOUR), move(3, A, B, ago=HOUR))
    assert [channel.longest_stay(digest, NOW) for digest in (A, B, C)] == [2 * HOUR, 6 * HOUR, None]


def test_a_stranger_does_not_end_a_stay():
    channel = log(move(1, A, ago=9 * HOUR), move(2, B, A, ago=8 * HOUR, standing="unknown"), tag=A)
    assert channel.longest_stay(A, NOW) == 9 * HOUR


def test_time_counts_only_while_the_tag_is_known_to_have_stayed():
    moves = (move(1, A, ago=9 * HOUR), move(2, B, A, ago=8 * HOUR))
    assert log(*moves, tag=A).longest_stay(B, NOW) is None
    assert log(*moves, move(3, C, A)).longest_stay(B, NOW) is None
    assert log(*moves, tag=D).longest_stay(B, NOW) == timedelta()
    assert log(*moves, move(3, C, D)).longest_stay(B, NOW) == timedelta()


def test_rolling_back_twice_goes_back_two():
    assert returns_to(log(*THREE)) == (B, {C})
    once = (*THREE, move(4, B, C, withdrawn=(C,)))
    assert returns_to(log(*once)) == (A, {B})
    assert returns_to(log(*once, move(5, A, B, withdrawn=(B,)))) is None
    assert returns_to(log(*once, move(5, D, B))) == (B, {D})


def test_a_rollback_can_name_an_earlier_release_and_withdraws_all_after_it():
    assert returns_to(log(*THREE), A) == (A, {B, C})
    assert returns_to(log(*THREE), C) is None
    assert returns_to(log(*THREE), D) is None
    assert returns_to(log(*THREE, move(4, B, C, withdrawn=(C,))), C) is None


def test_a_rollback_starts_from_what_users_have():
    assert returns_to(log(*THREE, tag=D)) == (C, {D})
    assert returns_to(log(*THREE, tag=B)) == (A, {B, C})


def test_a_release_that_was_promoted_twice_is_withdrawn_whole():
    assert returns_to(log(*THREE, move(4, C, C))) == (B, {C})
    again = log(*THREE, move(4, A, C))
    assert returns_to(again) == (C, {A})
    assert returns_to(again, A) is None
    assert returns_to(log(*THREE, move(4, A, C), move(5, D, A), move(6, B, D)), D) == (D, {B})


def test_a_rollback_to_a_release_lifts_a_ban_on_its_commit_for_that_digest_alone():
    moves = (
        *THREE,
        move(4, B, C, withdrawn=(C,), withdrawn_sources=("commit",)),
        move(5, A, B, withdrawn=(B,)),
    )
    assert log(*moves).withdrawal(A, version(source="commit")) is None
    assert log(*moves).withdrawal(D, version(source="commit")) == moves[3]


def test_a_rollback_passes_over_a_release_that_the_tag_had_left_or_never_reached():
    assert returns_to(log(*THREE, move(4, D, B))) == (B, {D})
    assert returns_to(log(move(1, A), move(2, B))) == (A, {B})
    assert returns_to(log(*THREE, move(3, D, B, version=version("v2")))) == (C, {D})


def test_only_a_rejection_or_a_key_that_does_not_count_blocks_a_rollback():
    def codes(standing="trusted", worth="trusted", **records):
        ground = AcceptedRecord(stage="answer", record="record", key="lab", key_id="id of lab", at=NOW)
        keyring = {"id of lab": Key("lab", None, worth)} if worth else {}
        promotion, say = (
            move(1, A, standing=standing, accepted=(ground,)),
            ReasonWriter("mini", "stable", "mini", A),
        )
        return {(r.code, r.stage) for r in objections(promotion, Attestations(**records), keyring, say)}

    assert codes() == codes(rejections=(rejection("unknown"),)) == set()
    assert codes(rejections=(rejection("revoked"),)) == {("rejected", None)}
    assert codes(damaged=(DamagedRecord("rejection", "mini:record", "it is empty"),)) == {
        ("record-damaged", None)
    }
    assert codes(standing="revoked") == {("key-revoked", None)}
    assert codes(worth="revoked") == {("key-revoked", "answer")}
    assert codes(worth=None) == {("key-unknown", "answer")}
