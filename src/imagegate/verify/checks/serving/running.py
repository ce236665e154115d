"""A server that has started, and the client's tasks on it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import msgspec

from imagegate.engine.client import Image
from imagegate.engine.containers import Finished
from imagegate.verify.checks.serving.probes.client import Served
from imagegate.verify.checks.serving.probes.timing import Round
from imagegate.verify.checks.serving.probes.transcript import Transcript
from imagegate.verify.checks.serving.servers import known_server
from imagegate.verify.checks.serving.settings import ServingStage
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.protocol import Executor, Probe, Server
from imagegate.verify.judging.findings import abnormal_end, early_exit, judge

# So that the client can still say what it was waiting for when the stage's time ran out.
_CLIENT_GRACE_SECONDS = 15


class ServerFailed(Exception):
    """A server did not start, ended, or left a task unfinished."""

    def __init__(self, image: Image, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.image, self.finding = image, finding


@dataclass
class RunningServer:
    """One image's server. Each method raises `ServerFailed` if the server does not see its task through."""

    stage: ServingStage
    image: Image
    server: Server
    client: Probe
    clock: Callable[[], float]
    # By that clock.
    deadline: float
    start_up: float = 0.0
    served: Served = field(default_factory=Served)

    def await_health(self) -> None:
        """Waits until it is ready, and notes how long that took."""
        started = self.clock()
        if last := self._ask("wait", seconds=self.deadline - started):
            summary = f"{self.stage.health} was not healthy after {self.stage.timeout:g} s: {last}"
            raise self._failed(Finding(result="failed", summary=summary, conclusive=False, proof=True))
        self.start_up = self.clock() - started

    def examine(self) -> Transcript:
        """Returns its answers, and where it breaks the protocol."""
        return self._transcript("examine", own_address=self.server.address)

    def consult(self, ledger_lines: int) -> Transcript:
        """Returns its answers to the prompts that the examined server got."""
        return self._transcript("consult", ledger_lines=ledger_lines)

    def rounds(self, indexes: Iterable[int]) -> list[Round]:
        """Returns the times of these rounds."""
        return msgspec.convert(
            self._result("time", rounds=list(indexes), served=asdict(self.served)), list[Round]
        )

    def log(self) -> str:
        """Returns the end of its output."""
        return self.server.ending().log

    def _transcript(self, task: str, **more: object) -> Transcript:
        transcript = msgspec.convert(self._result(task, **more), Transcript)
        self.served = transcript.served
        return transcript

    def _result(self, task: str, **more: object) -> Any:
        if isinstance(result := self._ask(task, **more), str):
            raise self._failed(Finding(result="failed", summary=f"protocol: {result}"))
        return result

    def _ask(self, task: str, **more: object) -> Any:
        client = replace(self.client, request={**self.client.request, "task": task, **more})
        asked = self.server.ask(client, max(self.deadline - self.clock(), 0) + _CLIENT_GRACE_SECONDS)
        is_running, ending = self.server.is_running(), self.server.ending()
        # A worker that was killed for memory leaves the server up, and its answers wrong.
        if not is_running or ending.out_of_memory:
            raise self._failed(early_exit(self.stage, ending))
        if not asked.answered:
            raise self._failed(judge(self.stage, asked))
        return asked.answer

    def _failed(self, finding: Finding) -> ServerFailed:
        return ServerFailed(self.image, msgspec.structs.replace(finding, log=self.log() + finding.log))


@contextmanager
def running(
    stage: ServingStage, executor: Executor, image: Image, client: Probe, deadline: float
) -> Iterator[RunningServer]:
    """Yields the image's server once it is healthy, and removes it when the block ends. Raises `ServerFailed`."""
    known = known_server([*image.entrypoint, *(image.command if stage.args is None else stage.args)])
    quirks = {
        "accepts": [*stage.accepts, *(known.accepts if known else ())],
        "lists_its_model": not known or known.lists_its_model,
    }
    with executor.server(stage, image, stage.args) as server:
        if refusal := server.start():
            summary = str(abnormal_end(stage, Finished(None, refusal)))
            raise ServerFailed(image, Finding(result="failed", summary=summary))
        started = RunningServer(
            stage,
            image,
            server,
            replace(client, request={**client.request, **quirks}),
            executor.clock,
            deadline,
        )
        started.await_health()
        yield started
