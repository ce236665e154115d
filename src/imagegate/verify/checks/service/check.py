"""`check: service`."""

import signal

from msgspec import structs

from imagegate.engine.containers import Finished
from imagegate.verify.checks.protocol import Check
from imagegate.verify.checks.service.settings import ServiceStage
from imagegate.verify.evidence import Finding, missed_speed
from imagegate.verify.executors.protocol import Server
from imagegate.verify.judging.findings import abnormal_end, early_exit, judge
from imagegate.verify.subject import Subject

# So that the client can still say what it was waiting for when the stage's time ran out.
_CLIENT_GRACE_SECONDS = 15
_CLEAN_STOPS = (0, 128 + signal.SIGTERM)


class ServiceCheck(Check[ServiceStage]):
    """Starts the image's own entry point, with a client beside it."""

    def run(self, subject: Subject) -> Finding:
        """Returns a pass if the server becomes healthy, answers each request, and stops cleanly."""
        with subject.executor.server(self.stage, subject.image, self.stage.args) as server:
            if refusal := server.start():
                return Finding(
                    result="failed", summary=str(abnormal_end(self.stage, Finished(None, refusal)))
                )
            finding = self._exercise(server)
            if finding.result == "passed" or missed_speed(finding.measurements):
                finding = _with_stop(finding, self._stop(server))
            return structs.replace(finding, log=server.ending().log + finding.log)

    def _exercise(self, server: Server) -> Finding:
        client = self.probe(own_address=server.address)
        asked = server.ask(client, self.stage.timeout + _CLIENT_GRACE_SECONDS)
        is_running, ending = server.is_running(), server.ending()
        if is_running:
            finding = judge(self.stage, asked)
            # A worker that was killed for memory leaves the server up, and its answers wrong.
            if finding.result == "passed" or not ending.out_of_memory:
                return finding
        return early_exit(self.stage, ending)

    def _stop(self, server: Server) -> Finding | None:
        """Returns the failure, unless the server stops cleanly."""
        if not server.stop(seconds := self.stage.stop_timeout):
            summary = f"still running {seconds} s after SIGTERM; as process 1 it needs a handler for it"
            return Finding(result="failed", summary=summary, conclusive=False, proof=True)
        if (ending := server.ending()).status in _CLEAN_STOPS:
            return None
        return early_exit(self.stage, ending, f"exited {ending.status} on SIGTERM")


def _with_stop(finding: Finding, failure: Finding | None) -> Finding:
    passed = finding.result == "passed"
    if failure is None:
        return (
            structs.replace(finding, summary=f"{finding.summary}; stopped on SIGTERM") if passed else finding
        )
    summary = failure.summary if passed else f"{finding.summary}\n{failure.summary}"
    return structs.replace(failure, summary=summary, measurements=finding.measurements, log=finding.log)
