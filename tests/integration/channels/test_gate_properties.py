"""No order of commands puts an image into a channel without its evidence, or past a standing failure.

The commands are the real ones, on a real registry. The model beside them is a few sets, and shares no code
with the gate.
"""

import itertools
import os
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.support.releases import STAGES, Team

# Raise it for a longer search.
EXAMPLES = int(os.environ.get("GATE_EXAMPLES", "5"))
REQUIRED = {"dev": {"files"}, "stable": set(STAGES)}
channels, stages = st.sampled_from(list(REQUIRED)), st.sampled_from(STAGES)
# Counted from the newest, so that most steps concern an image that can still go somewhere.
recent = st.sampled_from([0, 0, 0, 1, 2])
# How far behind the clock of the machine that verifies is.
skews = st.sampled_from([timedelta(), timedelta(days=2), -timedelta(minutes=4)])


@dataclass
class Image:
    tag: str
    manifest: object
    inputs: int
    passed: set = field(default_factory=set)
    # Stages with a failure that no dismissal has named, and of those, the ones that a waiver covers.
    failed: set = field(default_factory=set)
    covered: set = field(default_factory=set)
    waived: set = field(default_factory=set)
    # By channel: the stages that have failed since its last promotion there.
    failed_since: dict = field(default_factory=dict)
    is_rejected: bool = False

    @property
    def standing(self):
        return self.failed - self.covered


class Releases(RuleBasedStateMachine):
    def __init__(self, team, tally):
        super().__init__()
        self.team, self.client, self.tally = team, team.client(), tally
        self.images, self.tags = [], {}
        # By channel: where the tag is, what the gate has let in, and what a rollback has taken out.
        self.holds = dict.fromkeys(REQUIRED)
        self.admitted = {name: set() for name in REQUIRED}
        self.withdrawn = {name: set() for name in REQUIRED}
        # Each ban on inputs: the digest that it names, and those that it spares, as promoted before it.
        self.rejections = []
        self.withdrawals = {name: [] for name in REQUIRED}

    def pick(self, back):
        """An image, with the working tree at its inputs."""
        image = self.images[-1 - back % len(self.images)]
        self.team.change(image.inputs)
        return image

    def by_digest(self, digest):
        return next(image for image in self.images if image.manifest.digest == digest)

    def ban(self, image):
        return image, set().union(*self.admitted.values())

    def reaches(self, bans, image):
        digest = image.manifest.digest
        return any(b.inputs == image.inputs and b is not image and digest not in spared for b, spared in bans)

    def is_out_of(self, channel, image):
        return image.manifest.digest in self.withdrawn[channel] or self.reaches(
            self.withdrawals[channel], image
        )

    def ask(self, back):
        """After each step, so that a wrong verdict shows whether or not a promotion happens to follow."""
        self.promote(back, "stable", by_tag=True, reinstate=False, dry=True)
        image = self.pick(back)
        report = self.team.run("report", f"--digest={image.manifest.digest}", "--dry", "--json").json
        results = {stage["name"]: stage["result"] for stage in report["stages"]}
        assert {stage for stage in STAGES if results[stage] == "failed"} == image.standing
        assert {stage for stage in STAGES if results[stage] == "passed"} == image.passed - image.failed
        for channel in (name for name in REQUIRED if self.holds[name] == image.manifest.digest):
            assert set(self.team.status(channel)["failed"]) == image.standing

    @initialize()
    def start_with_two_releases(self):
        self.team.add_key("stranger", known=False)
        for _ in range(2):
            self.push(verified=True, rebuilds=None)
            for channel in REQUIRED:
                self.promote(0, channel, by_tag=True, reinstate=False)
        self.push(verified=False, rebuilds=None)

    @rule(verified=st.booleans(), rebuilds=st.none() | recent)
    def push(self, verified, rebuilds):
        inputs = len(self.images) if rebuilds is None else self.pick(rebuilds).inputs
        self.team.change(inputs)
        tag = f"v{len(self.images) + 1}"
        manifest = self.team.push(tag, verified=verified)
        self.images.append(Image(tag, manifest, inputs, set(STAGES if verified else ())))
        self.tags[tag] = manifest.digest

    @rule(
        back=recent,
        stage=stages,
        result=st.sampled_from(["failed", "passed", "not-run"]),
        key=st.sampled_from(["ci", "ci", "stranger"]),
        skew=skews,
    )
    def verify(self, back, stage, result, key, skew):
        image = self.pick(back)
        self.team.attest(image.manifest, stage, result=result, key=key, ago=skew)
        if key == "ci" and result == "passed":
            image.passed.add(stage)
        elif key == "ci" and result == "failed":
            self.note_failure(image, stage)
        self.ask(back)

    @rule(back=recent, stage=stages, skew=skews, stays_here=st.booleans())
    def fail_and_retry(self, back, stage, skew, stays_here):
        image = self.pick(back)
        (self.team.record if stays_here else self.team.attest)(
            image.manifest, stage, result="failed", ago=skew
        )
        self.note_failure(image, stage)
        self.verify(back, stage, "passed", "ci", timedelta())

    def note_failure(self, image, stage):
        image.failed.add(stage)
        for since in image.failed_since.values():
            since.add(stage)

    @rule(back=recent, which=recent | channels)
    def retag(self, back, which):
        tag, image = which if which in REQUIRED else self.pick(which).tag, self.pick(back)
        self.client.put_manifest(image.manifest, tag)
        (self.holds if tag in REQUIRED else self.tags)[tag] = image.manifest.digest
        self.ask(back if which in REQUIRED else which)

    @rule(back=st.integers(0, 5))
    def reject(self, back):
        image = self.pick(back)
        self.team.run("reject", f"--digest={image.manifest.digest}", "--reason=bad")
        if not image.is_rejected:
            self.rejections.append(self.ban(image))
        image.is_rejected = True
        self.ask(back)

    @rule(back=recent, stage=stages)
    def waive(self, back, stage):
        image = self.pick(back)
        self.team.decide("waive", image.manifest.digest, stage)
        image.waived.add(stage)
        # A later waiver replaces an earlier one.
        (image.covered.add if stage in image.failed else image.covered.discard)(stage)
        self.ask(back)

    @rule(back=recent, stage=stages)
    def dismiss(self, back, stage):
        image = self.pick(back)
        stage = min(image.failed, default=stage)
        outcome = self.team.decide("dismiss", image.manifest.digest, stage, status=None)
        assert outcome.status == 0 or (outcome.status == 2 and stage not in image.failed), outcome.text
        self.tally["dismiss", outcome.status] += 1
        for failed in (image.failed, *image.failed_since.values()):
            failed.discard(stage)
        self.ask(back)

    @rule(channel=channels)
    def rollback(self, channel):
        outcome = self.team.run("rollback", f"--channel={channel}", "--json", status=None)
        self.tally["rollback", outcome.status] += 1
        assert outcome.status in (0, 4), outcome.text
        if outcome.status or not outcome.json["changed"]:
            return
        digest, image = outcome.json["digest"], self.by_digest(outcome.json["digest"])
        assert digest in self.admitted[channel] - self.withdrawn[channel]
        assert not image.is_rejected
        assert not image.failed_since[channel] - image.covered
        assert self.holds[channel] in set(outcome.json["withdrawn"]) - {digest}
        self.withdrawn[channel] |= set(outcome.json["withdrawn"])
        self.withdrawals[channel] += [self.ban(self.by_digest(each)) for each in outcome.json["withdrawn"]]
        self.holds[channel] = digest
        self.ask(0)

    @rule(back=recent, channel=channels, by_tag=st.booleans(), reinstate=st.booleans())
    def promote(self, back, channel, by_tag, reinstate, dry=False):
        named = self.pick(back)
        image = self.by_digest(self.tags[named.tag]) if by_tag else named
        digest = image.manifest.digest
        self.team.change(image.inputs)
        flags = ["--allow-older", *(["--reinstate"] if reinstate else []), *(["--dry"] if dry else [])]
        outcome = self.team.promote(named.tag if by_tag else digest, channel, *flags, status=None)
        self.tally["promote", outcome.status] += 1
        lacking = (REQUIRED[channel] - image.passed - image.waived) | image.standing
        is_out_of_dev = channel == "stable" and self.is_out_of("dev", image)
        is_new_here = digest not in self.admitted[channel]
        objections = {
            "rejected": image.is_rejected
            or (is_new_here and not reinstate and self.reaches(self.rejections, image)),
            "tag-moved": image is not named,
            "withdrawn": (self.is_out_of(channel, image) and not reinstate) or is_out_of_dev,
            "channel-skipped": channel == "stable"
            and digest not in self.admitted["dev"]
            and not is_out_of_dev,
        }
        expected = {code for code, holds in objections.items() if holds}
        if outcome.status == 0:
            assert (lacking, expected) == (set(), set())
            if dry:
                return
            self.admitted[channel].add(digest)
            self.withdrawn[channel].discard(digest)
            for _, spared in self.withdrawals[channel]:
                spared.add(digest)
            if outcome.json["changed"]:
                image.failed_since[channel] = set()
            self.holds[channel] = digest
            return
        assert outcome.status == 4, outcome.text
        assert {stage for _, stage in outcome.reasons if stage} == lacking
        assert {stage for code, stage in outcome.reasons if code == "failed"} == image.standing
        self.tally["standing"] += bool(image.standing)
        # A stay in dev does not count if a hand put the tag back, which the model does not follow.
        given = {code for code, stage in outcome.reasons if not stage}
        assert expected <= given <= expected | ({"channel-skipped"} if channel == "stable" else set())

    @rule(back=recent, by_tag=st.booleans(), reinstate=st.booleans())
    def promote_all_the_way(self, back, by_tag, reinstate):
        for channel in REQUIRED:
            self.promote(back, channel, by_tag, reinstate)

    @invariant()
    def nothing_else_moves_a_channel(self):
        assert {channel: self.client.resolve(channel) for channel in REQUIRED} == self.holds


def test_no_order_of_commands_lets_an_image_in_without_its_evidence_or_past_a_failure(tmp_path, registry):
    tally, numbers = Counter(), itertools.count()

    @seed(6)
    def machine():
        return Releases(Team(tmp_path / str(next(numbers)), registry.host), tally)

    limits = settings(
        max_examples=EXAMPLES,
        stateful_step_count=25,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=limits)
    assert min(tally["promote", 0], tally["promote", 4], tally["standing"], tally["dismiss", 0]) > 0, tally
