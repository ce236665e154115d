"""`check: host`."""

import signal

from imagegate.errors import Unavailable
from imagegate.verify.checks.host.settings import HostStage
from imagegate.verify.checks.protocol import Check
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.host import run_on_host
from imagegate.verify.probes.report import COULD_NOT_RUN
from imagegate.verify.subject import Subject

# The second is how a shell, or `docker run`, reports a kill for memory.
_NO_ANSWER = (COULD_NOT_RUN, 128 + signal.SIGKILL)


class HostCheck(Check[HostStage]):
    """Runs the stage's command on the host."""

    # A command may read anything: its own program, a scanner's database, the network.
    reusable = False

    def run(self, subject: Subject) -> Finding:
        """Returns a pass if the command exits 0, and `not-run` if it cannot start."""
        stage = self.stage
        argv = [word.replace("{image}", subject.name) for word in stage.command]
        env = {**subject.executor.client_env(subject.image), **stage.env, "IMAGEGATE_IMAGE": subject.name}
        try:
            ended = run_on_host(stage, argv, self.variant.repository.root, env)
        except Unavailable as error:
            return Finding(result="not-run", summary=error.problem, conclusive=False)
        ending = f"timed out after {stage.timeout:g} s" if ended.timed_out else f"exited {ended.status}"
        return Finding(
            result="failed" if ended.status or ended.timed_out else "passed",
            summary=f"{argv[0]} {ending}",
            log=ended.log,
            conclusive=(ended.status or 0) >= 0 and ended.status not in _NO_ANSWER and not ended.timed_out,
        )
