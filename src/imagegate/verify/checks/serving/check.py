"""`check: serving`."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial

from msgspec.structs import replace

from imagegate.engine.client import Image
from imagegate.errors import Unavailable
from imagegate.verify.checks.protocol import Check
from imagegate.verify.checks.serving import servers, speed
from imagegate.verify.checks.serving.probes import memory
from imagegate.verify.checks.serving.prompts import own_prompts
from imagegate.verify.checks.serving.running import RunningServer, ServerFailed, running
from imagegate.verify.checks.serving.settings import ServingStage
from imagegate.verify.checks.serving.verdict import Observed, flaws, judge_alone, judge_beside
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.protocol import Probe
from imagegate.verify.subject import Compared, Subject

_ROUNDS_ALONE = 3
# Where the two servers take turns at the device, the first cannot be asked for more rounds later.
_ROUNDS_IN_TURN = 8
# A second server needs what the first took, and both need room to work.
_MEMORY_MARGIN = 1.2

_Start = Callable[[Image], AbstractContextManager[RunningServer]]


class ServingCheck(Check[ServingStage]):
    """Starts the image's own entry point, and with `against`, that of another image."""

    def request(self) -> dict[str, object]:
        """Returns the stage's keys, with its prompts read, and the table of what particular servers take."""
        return super().request() | {
            "prompts": own_prompts(self.variant, self.stage),
            "for_logprobs": servers.FOR_LOGPROBS,
            "for_rereading": servers.FOR_REREADING,
            "for_timing": servers.FOR_TIMING,
        }

    def definition(self) -> Mapping[str, object]:
        """Returns nothing more. Raises BadInput for a bad file of prompts, before anything is built."""
        own_prompts(self.variant, self.stage)
        return {}

    def run(self, subject: Subject) -> Finding:
        """Returns a pass if the server keeps to the API, and answers as the compared one does, and as fast."""
        stage, compared = self.stage, subject.compared
        deadline = subject.executor.clock() + stage.timeout
        start = partial(running, stage, subject.executor, client=self.probe(), deadline=deadline)
        try:
            if compared and compared.image:
                return self._run_beside(subject, compared, compared.image, start)
            finding = self._run_alone(subject, start)
        except ServerFailed as failure:
            finding = failure.finding
        return replace(finding, against=compared and compared.against)

    def _run_alone(self, subject: Subject, start: _Start) -> Finding:
        compared = subject.compared
        with start(subject.image) as server:
            ours = Observed(server.examine(), server.start_up)
            if not flaws(self.stage, ours.transcript):
                ours.rounds = server.rounds(range(_ROUNDS_ALONE))
            ours.log = server.log()
        is_itself = bool(compared and compared.against and compared.against.digest)
        finding = judge_alone(self.stage, ours, ours.transcript if is_itself else None)
        if not compared or finding.result == "failed":
            return finding
        why = "holds this very image" if is_itself else "is empty"
        return replace(finding, summary=f"{finding.summary}; {compared.name} {why}, so nothing was compared")

    def _run_beside(
        self, subject: Subject, compared: Compared, fetch: Callable[[], Image], start: _Start
    ) -> Finding:
        stage, before = self.stage, self._free_memory(subject)
        with ExitStack() as loaded:
            server = loaded.enter_context(start(subject.image))
            ours = Observed(server.examine(), server.start_up, log=server.log())
            if flaws(stage, ours.transcript):
                return replace(judge_alone(stage, ours, ours.transcript), against=compared.against)
            try:
                image, other = fetch(), None
            except Unavailable as error:
                return _uncompared(compared, " ".join([error.problem, *error.details]), "")
            try:
                if self._has_room(subject, before):
                    # It may still find too little, and then gets the device to itself.
                    with suppress(ServerFailed):
                        other = loaded.enter_context(start(image))
                if not (alternated := other is not None):
                    ours.rounds = server.rounds(range(_ROUNDS_IN_TURN))
                    loaded.close()
                other = other or loaded.enter_context(start(image))
                theirs = Observed(other.consult(ours.transcript.ledger_lines), other.start_up)
                self._race([(server, ours), (other, theirs)], alternated)
            except ServerFailed as failure:
                if failure.image is subject.image:
                    raise
                return _uncompared(compared, failure.finding.summary, failure.finding.log)
        return judge_beside(stage, ours, theirs, compared.name, compared.against, alternated)

    def _race(self, sides: list[tuple[RunningServer, Observed]], alternated: bool) -> None:
        """Adds the rounds that each side lacks, until the verdict is clear."""
        (first, ours), (_, theirs) = sides
        for index in range(speed.MOST_ROUNDS if alternated else _ROUNDS_IN_TURN):
            started = first.clock()
            # Each goes first in turn, so that a drift of the machine favours neither.
            for server, observed in reversed(sides) if index % 2 else sides:
                if len(observed.rounds) == index:
                    observed.rounds += server.rounds([index])
            if speed.is_decided(speed.slowdowns(ours.rounds, theirs.rounds, self.stage.max_slowdown)):
                return
            # On a noisy machine, the rounds so far are a better verdict than a timeout.
            now = first.clock()
            if index + 1 >= speed.LEAD_TO_FAIL and first.deadline - now < 2 * (now - started):
                return

    def _free_memory(self, subject: Subject) -> list[int] | None:
        if self.stage.side_by_side is not None or not subject.executor.shares_devices():
            return None
        probe = Probe(memory.__name__, {"gpu": bool(self.stage.needs)})
        free: list[int] | None = subject.executor.probe(self.stage, subject.image, probe).answer
        return free

    def _has_room(self, subject: Subject, before: list[int] | None) -> bool:
        """A server that is short of memory may start all the same, and be slow, or have the other one killed."""
        if not before or not (now := self._free_memory(subject)):
            return bool(self.stage.side_by_side)
        return all(free >= _MEMORY_MARGIN * (was - free) for was, free in zip(before, now, strict=False))


def _uncompared(compared: Compared, cause: str, log: str) -> Finding:
    summary = (
        f"the server of {compared.name} could not run, so there is nothing to compare with: {cause}\n"
        "It gets the stage's `args`, `env` and `mounts` too. If it cannot run with those, waive the stage."
    )
    return Finding(result="failed", summary=summary, log=log, conclusive=False, against=compared.against)
