"""Each reason for a refusal: its code, its words, and the command that mends it. It decides nothing."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from imagegate.attest.records import (
    Attestation,
    Build,
    ChannelMove,
    DamagedRecord,
    Dismissal,
    Rejection,
    Trust,
    Waiver,
    now,
    short,
    shown_time,
)
from imagegate.errors import Reason
from imagegate.gate.regression import Regression
from imagegate.gate.stage_status import StageRule, StageStatus, concerns_entry, is_difference
from imagegate.image.labels import BuildLabels
from imagegate.verify.evidence import Evidence

_MOST_MEASUREMENTS = 10

# The code, and words that follow "it".
DISTRUST: dict[Trust, tuple[str, str]] = {
    "unknown": ("key-unknown", "is signed by a key that is not in pins/keys/ ({key})"),
    "revoked": ("key-revoked", "is signed by the revoked key '{key}'"),
    "retired": ("key-retired", "was signed by the key '{key}' after that was retired"),
    "local": ("key-local", "is signed by the local key, which only the embedded registry trusts"),
    "altered": ("record-altered", "was altered: it is not what the key '{key}' signed"),
    "misplaced": ("other-digest", "is about another image"),
}


def shown_duration(length: timedelta) -> str:
    """Returns a duration in one unit, such as `36h`."""
    seconds = int(length.total_seconds())
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size or seconds == size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def failure_message(evidence: Evidence) -> str:
    """Returns a failure's summary, with the measurements that were beyond their limits."""
    beyond = [str(m) for m in evidence.measurements if not m.within_limits]
    unquoted = [line for line in beyond if line not in evidence.summary][:_MOST_MEASUREMENTS]
    head = f"{evidence.stage} failed on {shown_time(evidence.finished)} ({evidence.device}):"
    return "\n  ".join([head, *evidence.summary.splitlines(), *unquoted])


def waiver_message(waiver: Waiver) -> str:
    """Returns one line that says who waived what, until when, and why."""
    end = "until" if waiver.expires > now() else "and the waiver expired on"
    return f"{waiver.stage} was waived by {waiver.by} {end} {shown_time(waiver.expires)}: {waiver.reason}"


def failure_line(evidence: Evidence) -> str:
    """Returns one line that says when a stage failed, and why."""
    first_line = evidence.summary.partition("\n")[0]
    return f"{evidence.stage} failed on {shown_time(evidence.finished)}: {first_line}"


def superseded_message(evidence: Evidence) -> str:
    """Returns the same for a failure of a check that has changed since."""
    return f"{failure_line(evidence)} (the check has changed since)"


def change_message(change: str, reason: str) -> str:
    """Returns one line on a difference from a channel's earlier release that a promoter accepted."""
    return f"accepted change: {change}" + (f" ({reason})" if reason else "")


def dismissal_message(dismissal: Dismissal) -> str:
    """Returns one line that says who dismissed what, and why."""
    what = "a failure" if len(dismissal.failures) == 1 else f"{len(dismissal.failures)} failures"
    return f"{what} of {dismissal.stage} dismissed by {dismissal.by} on {shown_time(dismissal.at)}: {dismissal.reason}"


def ways_past_a_failure(image_flags: str, stage: str) -> str:
    """Returns the commands that answer for a standing failure of the image that these flags name."""
    flags = f'{image_flags} --stage={stage} --reason="WHY"'
    return (
        "mend the image, or commit a mended check. If the check or the machine was at fault: "
        f"invoke dismiss {flags}   To accept the finding for a time: invoke waive {flags} --expires=7d"
    )


def failure_reason(status: StageStatus, flags: str) -> Reason:
    """Returns the reason for a failed stage of the working tree's image, which `flags` name."""
    assert status.evidence
    stage, retry = status.stage, f"mend it, then: invoke verify {flags} --stage={status.stage}"
    remedy = ways_past_a_failure(flags, stage) if status.is_standing else retry
    return Reason("failed", stage, failure_message(status.evidence.value), remedy)


@dataclass(frozen=True)
class ReasonWriter:
    """Writes the reasons for refusing one image in one channel. Each method returns the reason of its name."""

    variant: str
    channel: str
    # The image in the registry where it is verified, by digest.
    reference: str
    digest: str

    def _promote(self, channel: str, digest: str | None = None) -> str:
        return f"invoke promote --variant={self.variant} --digest={digest or self.digest} --to={channel}"

    def _verify(self, stage: str) -> str:
        return f"invoke verify --variant={self.variant} --image={self.reference} --stage={stage} --force"

    @property
    def _image(self) -> str:
        return f"--variant={self.variant} --digest={self.digest}"

    @property
    def _release(self) -> str:
        return f"invoke release --variant={self.variant} --to={self.channel}"

    def damaged(self, record: DamagedRecord) -> Reason:
        message = f"a {record.kind} record cannot be read: {record.problem}"
        return Reason(
            "record-damaged", None, message, f"restore it, or remove it: crane delete {record.reference}"
        )

    def rejected(self, rejection: Attestation[Rejection]) -> Reason:
        ban = rejection.value
        message = f"{ban.by} (key {rejection.key}) rejected it on {shown_time(ban.at)}: {ban.reason}"
        return Reason("rejected", None, message, f"release another image: {self._release}")

    def rejected_inputs(self, rejection: Attestation[Rejection]) -> Reason:
        ban = rejection.value
        message = (
            f"{ban.by} (key {rejection.key}) rejected {short(ban.digest)}, another build of the same inputs, "
            f"on {shown_time(ban.at)}: {ban.reason}"
        )
        remedy = f"mend the inputs or, if only that build was bad: {self._promote(self.channel)} --reinstate"
        return Reason("rejected", None, message, remedy)

    def tag_moved(self, tag: str, recorded: str) -> Reason:
        message = f"the tag {tag} was given to {short(recorded)}, and has been moved to {short(self.digest)}"
        return Reason("tag-moved", None, message, self._promote(self.channel, recorded))

    def control(self, without: Sequence[str]) -> Reason:
        message = f"it is a control, built without {', '.join(without)} to compare a release with"
        return Reason("control", None, message, self._release)

    def other_variant(self, variant: str) -> Reason:
        return Reason("other-variant", None, f"it was built as the variant {variant}", self._release)

    def other_pins(self, labels: BuildLabels, builds: Sequence[Attestation[Build]]) -> Reason:
        if not labels.pins:
            return Reason("other-pins", None, "it has no labels that name its pins", self._release)
        message = f"it was built from other pins than those of pins/{self.variant}.yaml"
        return Reason("other-pins", None, message, self._release_or_own_commit(builds))

    def other_inputs(self, builds: Sequence[Attestation[Build]]) -> Reason:
        message = (
            "it was built from another template, `env`, entry point, `context` or build arguments "
            f"than images/{self.variant}/image.yaml gives now"
        )
        return Reason("other-inputs", None, message, self._release_or_own_commit(builds))

    def _release_or_own_commit(self, builds: Sequence[Attestation[Build]]) -> str:
        commits = (build.value.commit for build in builds if build.trusted)
        commit = next((commit.id for commit in commits if commit and not commit.dirty), "COMMIT")
        promote = f"{self._promote(self.channel)} --policy-commit={commit}"
        return f"{self._release}, or judge it by its own commit: {promote}"

    def platform_lost(self, platforms: Sequence[str], is_declared: bool) -> Reason:
        whose = f"{self.variant} declares" if is_declared else f"the image in {self.channel} has"
        remedy = (
            "push an index with each platform or, to drop one, list those that remain under `platforms` "
            f"in images/{self.variant}/image.yaml"
        )
        return Reason("platform-lost", None, f"it lacks {', '.join(platforms)}, which {whose}", remedy)

    def stand_in(self) -> Reason:
        message = f"it is built on a stand-in base, and {self.channel} is not a rehearsal channel"
        return Reason("stand-in", None, message, f"invoke pin --variant={self.variant} --update-base")

    def diagnostic(self, overlays: Sequence[str]) -> Reason:
        message = f"the diagnostic {', '.join(overlays)} is on, and {self.channel} is not a rehearsal channel"
        return Reason("diagnostic", None, message, f"release it without that overlay: {self._release}")

    def no_stages(self) -> Reason:
        message = f"{self.channel} requires all stages, and {self.variant} has none"
        remedy = f"add one to images/{self.variant}/image.yaml, then: invoke pin --variant={self.variant}"
        return Reason("no-stages", None, message, remedy)

    def withdrawn(self, rollback: Attestation[ChannelMove]) -> Reason:
        move = rollback.value
        why = f": {move.reason}" if move.reason else ""
        what = "it" if self.digest in move.withdrawn else "another build of the same inputs"
        message = f"{move.by} rolled {what} back from {move.channel} on {shown_time(move.at)}{why}"
        return Reason("withdrawn", None, message, f"{self._promote(move.channel)} --reinstate")

    def older(self, why: str, head: ChannelMove) -> Reason:
        message = f"it {why} than {head.version.tag or short(head.digest)}, which {self.channel} holds"
        rollback = f"invoke rollback --variant={self.variant} --channel={self.channel}"
        return Reason("older", None, message, f"{rollback}, or: {self._promote(self.channel)} --allow-older")

    def not_after(self, earlier: str) -> Reason:
        message = f"{self.channel} comes after {earlier}, and no trusted record shows it there"
        return Reason("channel-skipped", None, message, self._promote(earlier))

    def too_soon(self, earlier: str, stay: timedelta, soak: timedelta, is_there: bool) -> Reason:
        message = f"it has stood in {earlier} for {shown_duration(stay)} of {shown_duration(soak)}"
        wait = f"in {shown_duration(soak - stay)}: {self._promote(self.channel)}"
        return Reason("too-soon", None, message, wait if is_there else self._promote(earlier))

    def stage_absent(self, stage: str) -> Reason:
        message = f"{stage}: {self.channel} requires it, and this image of {self.variant} has no such stage"
        remedy = f"add it to images/{self.variant}/image.yaml, or take it out of imagegate.yaml"
        return Reason("stage-absent", stage, message, remedy)

    def stage(self, status: StageStatus, rule: StageRule, now: datetime) -> Reason:
        """Returns the reason for a stage that has neither passed nor been waived."""
        code, message, remedy = self._stage(status, rule)
        notes = [f"this concerns {status.platform}"] if status.platform else []
        if waiver := status.waiver and status.waiver.value:
            notes.append(
                f"its waiver expired on {shown_time(waiver.expires)}"
                if waiver.expires <= now
                else "its waiver was signed before this failure was known, and does not cover it"
            )
        return Reason(code, status.stage, "\n  ".join([message, *notes]), remedy)

    def _stage(self, status: StageStatus, rule: StageRule) -> tuple[str, str, str]:
        stage, verify = status.stage, self._verify(status.stage)
        if status.evidence is None:
            return "no-evidence", f"{stage}: there is no evidence for this digest", verify
        signed, when = status.evidence, shown_time(status.evidence.value.finished)
        match status.state:
            case "failed" if status.is_standing:
                return "failed", failure_message(signed.value), ways_past_a_failure(self._image, stage)
            case "failed" if is_difference(signed.value):
                return "failed", failure_message(signed.value), f"mend it or, {self._if_meant(stage)}"
            case "stale" if concerns_entry(signed.value, rule) and signed.value.definition in (
                rule.definitions or ()
            ):
                return (
                    "stale",
                    f"{stage}: it was not compared with the release that {self.channel} holds now",
                    verify,
                )
            case "failed":
                return "failed", failure_message(signed.value), f"mend the cause, then: {verify}"
            case "dismissed":
                since = "" if rule.waivers else f" since then, as {self.channel} asks"
                return (
                    "no-evidence",
                    f"{stage}: its failure was dismissed, and it has not passed{since}",
                    verify,
                )
            case "untrusted":
                code, words = DISTRUST[signed.trust]
                message = f"{stage}: the evidence {words.format(key=signed.key)}"
                return code, message, f"with a trusted IMAGEGATE_KEY: {verify}"
            case "key-not-accepted":
                accepted = " or ".join(rule.keys or ()) or "no key"
                message = (
                    f"{stage}: the evidence is signed by '{signed.key}', and {self.channel} takes {accepted}"
                )
                return "key-not-accepted", message, f"with such an IMAGEGATE_KEY: {verify}"
            case "not-run":
                return (
                    "not-run",
                    f"{stage} was not run: {signed.value.summary}",
                    f"where it can run: {verify}",
                )
            case "postdated":
                message = f"{stage}: the evidence is dated {when}, in the future"
                return "postdated", message, f"set the clocks right, then: {verify}"
            case "too-old":
                limit = shown_duration(rule.max_age or timedelta())
                return "too-old", f"{stage} passed on {when}, over {limit} ago", verify
        return "stale", f"{stage}: the stage or its pins have changed since {when}", verify

    def worse(self, regression: Regression) -> Reason:
        message = f"against the release in {self.channel}, {regression.key} {regression.finding}"
        return Reason("worse", regression.stage, message, f"mend it or, {self._if_meant(regression.key)}")

    def _if_meant(self, name: str) -> str:
        flags = f'--accept-change={shlex.quote(name)} --reason="WHY"'
        return f"if the change is meant: {self._promote(self.channel)} {flags}"

    def failed_since(self, evidence: Evidence) -> Reason:
        flags = f'{self._image} --stage={evidence.stage} --reason="WHY"'
        remedy = (
            f"if the check or the machine was at fault: invoke dismiss {flags}   "
            f"To return to it all the same: invoke waive {flags} --expires=1d"
        )
        return Reason("failed", evidence.stage, failure_message(evidence), remedy)

    def untrusted_record(self, what: str, stage: str | None, trust: Trust, key: str) -> Reason:
        code, words = DISTRUST[trust]
        remedy = f"take it through the gate again: {self._promote(self.channel)} --allow-older"
        return Reason(code, stage, f"{what} {words.format(key=key)}", remedy)
