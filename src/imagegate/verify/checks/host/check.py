"""`check: host`."""

import signal

from imagegate.errors import Unavailable
from imagegate.host import process
from imagegate.verify.checks.host.settings import HostStage
from imagegate.verify.evidence import Finding
from imagegate.verify.probes.report import COULD_NOT_RUN
from imagegate.verify.subject import Subject

# The second is how a shell, or `docker run`, reports a kill for memory.
_NO_ANSWER = (COULD_NOT_RUN, 128 + signal.SIGKILL)


def run(stage: HostStage, subject: Subject) -> Finding:
    argv = [word.replace("{image}", subject.name) for word in stage.command]
    # The variable may hold the private key itself, and what this command prints is published as evidence.
    env = {**subject.engine.cli_env, **stage.env, "IMAGEGATE_IMAGE": subject.name, "IMAGEGATE_KEY": ""}
    try:
        result = process.run(argv, cwd=subject.variant.repository.root, env=env, timeout=stage.timeout)
    except Unavailable as error:
        return Finding(result="not-run", summary=error.problem, conclusive=False)
    ending = f"timed out after {stage.timeout:g} s" if result.timed_out else f"exited {result.status}"
    return Finding(
        result="failed" if result.status or result.timed_out else "passed",
        summary=f"{argv[0]} {ending}",
        log=result.output,
        conclusive=result.status >= 0 and result.status not in _NO_ANSWER and not result.timed_out,
    )
