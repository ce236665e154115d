"""Values for the gate's pure functions: an image that deserves `stable`, and ways to spoil it."""

import itertools
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from imagegate.attest.records import (
    Attestation,
    Attestations,
    ChannelMove,
    Dismissal,
    Rejection,
    Version,
    Waiver,
    record_id,
)
from imagegate.config.channels import Channel
from imagegate.gate import judge as gate
from imagegate.gate.channel_log import ChannelLog
from imagegate.image.labels import BuildLabels
from imagegate.verify.evidence import Evidence

NOW = datetime(2026, 3, 1, 12, tzinfo=timezone.utc)
HOUR = timedelta(hours=1)
A, B, C, D = (f"sha256:{letter * 64}" for letter in "abcd")
LABELS = BuildLabels(variant="mini", pins="pins", inputs="inputs")

_numbers = itertools.count()


def signed(value, standing="trusted", key="ci"):
    return Attestation(value, standing, key, f"id of {key}", f"record {next(_numbers):09}")


def evidence(stage="answer", result="passed", ago=HOUR, standing="trusted", key="ci", **changes):
    fields = {"variant": "mini", "definition": stage, "image": A, "pins": "pins", "summary": "", "seconds": 1}
    fields["conclusive"] = True
    return signed(Evidence(stage=stage, result=result, finished=NOW - ago, **fields | changes), standing, key)


def waiver(stage="answer", lasts=HOUR, ago=HOUR, standing="trusted", key="ci", covers=("answer",)):
    who = {"variant": "mini", "digest": A, "at": NOW - ago, "by": "ada", "covers": covers}
    return signed(Waiver(stage=stage, reason="the lab is down", expires=NOW + lasts, **who), standing, key)


def dismissal(*known, stage="answer", ago=HOUR, standing="trusted", key="ci"):
    failures, passes = (
        [record_id(e.value) for e in known if e.value.result == r] for r in ("failed", "passed")
    )
    who = {"variant": "mini", "digest": A, "at": NOW - ago, "by": "ada", "reason": "the disk was full"}
    return signed(
        Dismissal(stage=stage, failures=tuple(failures), passes=tuple(passes), **who), standing, key
    )


def rejection(standing="trusted", **changes):
    fields = {"variant": "mini", "digest": A, "at": NOW, "by": "ada", "reason": "wrong answers"}
    return signed(Rejection(**fields | changes), standing)


def version(tag="v1", pushed=NOW, **more):
    return Version(tag=tag, pushed=pushed, **more)


def move(sequence, digest, previous=None, ago=HOUR, standing="trusted", **changes):
    """A promotion or, with `withdrawn`, a rollback."""
    action = "rollback" if "withdrawn" in changes else "promotion"
    fields = {"variant": "mini", "by": "ada", "channel": "stable", "version": version(), "action": action}
    value = ChannelMove(digest=digest, at=NOW - ago, sequence=sequence, previous=previous, **fields | changes)
    return signed(value, standing)


def log(*moves, tag=None):
    return ChannelLog.of(moves, tag or moves[-1].value.digest)


def terms(definitions=None, **channel):
    stages = {"answer": "answer"} if definitions is None else definitions
    return gate.Policy(
        "mini",
        {stage: (definition,) for stage, definition in stages.items()},
        "pins",
        "inputs",
        channel_name="stable",
        channel=Channel(**{"requires": "all"} | channel),
    )


def judge(*records, on=None, **changes):
    """The verdict on image A, which has these signed records."""

    def of(kind):
        return tuple(record for record in records if isinstance(getattr(record, "value", None), kind))

    damaged = tuple(record for record in records if not isinstance(record, Attestation))
    found = Attestations(of(Evidence), (), of(Rejection), of(Waiver), of(Dismissal), damaged)
    case = gate.GateInput(f"registry/mini@{A}", A, version(), (LABELS,), found, ChannelLog(), ChannelLog())
    return gate.judge(on or terms(), replace(case, **changes), NOW)


def reasons(*records, **changes):
    return {(reason.code, reason.stage) for reason in judge(*records, **changes).reasons}
