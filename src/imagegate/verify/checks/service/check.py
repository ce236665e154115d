"""`check: service`."""

import signal
from dataclasses import replace

from msgspec import structs

from imagegate.engine import containers
from imagegate.engine.containers import HOST_ADDRESS, Container, Finished, Job
from imagegate.image.inspect.probing import run_probe
from imagegate.verify.checks.service.settings import ServiceStage
from imagegate.verify.evidence import Finding, missed_speed
from imagegate.verify.findings import abnormal_end, judge
from imagegate.verify.subject import PROBES, Subject

# So that the client can still say what it was waiting for when the stage's time ran out.
_CLIENT_GRACE_SECONDS = 15
_CLEAN_STOPS = (0, 128 + signal.SIGTERM)


def run(stage: ServiceStage, subject: Subject) -> Finding:
    with containers.created(subject.engine, replace(subject.job(stage), args=stage.args)) as server:
        if refusal := server.start():
            return Finding(result="failed", summary=str(abnormal_end(stage, Finished(None, refusal))))
        finding = _exercise(stage, subject, server)
        if finding.result == "passed" or missed_speed(finding.measurements):
            finding = _with_stop(finding, _stop(stage, server))
        return structs.replace(finding, log=server.log() + finding.log)


def _exercise(stage: ServiceStage, subject: Subject, server: Container) -> Finding:
    request = {
        "port": stage.port,
        "health": stage.health,
        "requests": stage.requests,
        "floor": stage.min_requests_per_second,
        "timeout": stage.timeout,
        "own_address": HOST_ADDRESS,
        "accepts": stage.accepts,
    }
    client = Job(
        subject.image, None, timeout=stage.timeout + _CLIENT_GRACE_SECONDS, network=f"container:{server.id}"
    )
    python = subject.variant.config.python
    asked = run_probe(
        subject.engine, client, python, f"{PROBES}.service", request, lambda: not server.state()["Running"]
    )
    state = server.state()
    if state["Running"]:
        finding = judge(stage, asked)
        # A worker that was killed for memory leaves the server up, and its answers wrong.
        if finding.result == "passed" or not state.get("OOMKilled"):
            return finding
    return _killed(stage, server) or Finding(
        result="failed", summary=f"the entry point exited {state['ExitCode']} before it was asked to"
    )


def _stop(stage: ServiceStage, server: Container) -> Finding | None:
    """The failure, unless the server stops cleanly."""
    server.signal("SIGTERM")
    if not server.wait(stage.stop_timeout):
        summary = (
            f"still running {stage.stop_timeout} s after SIGTERM; as process 1 it needs a handler for it"
        )
        return Finding(result="failed", summary=summary, conclusive=False, proof=True)
    if (status := server.state()["ExitCode"]) in _CLEAN_STOPS:
        return None
    return _killed(stage, server) or Finding(result="failed", summary=f"exited {status} on SIGTERM")


def _killed(stage: ServiceStage, server: Container) -> Finding | None:
    state = server.state()
    problem = abnormal_end(stage, Finished(state["ExitCode"], "", out_of_memory=bool(state.get("OOMKilled"))))
    return Finding(result="failed", summary=problem, conclusive=False) if problem else None


def _with_stop(finding: Finding, failure: Finding | None) -> Finding:
    passed = finding.result == "passed"
    if failure is None:
        return (
            structs.replace(finding, summary=f"{finding.summary}; stopped on SIGTERM") if passed else finding
        )
    summary = failure.summary if passed else f"{finding.summary}\n{failure.summary}"
    return structs.replace(failure, summary=summary, measurements=finding.measurements, log=finding.log)
