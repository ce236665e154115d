"""`check: host`."""

from imagegate.errors import Unavailable
from imagegate.host import storage
from imagegate.verify.checks.host.settings import HostStage
from imagegate.verify.checks.protocol import Check
from imagegate.verify.checks.script.probes import results_file
from imagegate.verify.checks.script.probes.verdict import verdict
from imagegate.verify.evidence import Finding
from imagegate.verify.executors.host import run_on_host
from imagegate.verify.judging.findings import judge_answer
from imagegate.verify.subject import Subject


class HostCheck(Check[HostStage]):
    """Runs the stage's command on the host."""

    # A command may read anything: its own program, a scanner's database, the network.
    reusable = False

    def run(self, subject: Subject) -> Finding:
        """Returns a pass if the command exits 0 and its results hold, and `not-run` if it cannot start."""
        stage = self.stage
        client = subject.executor.client_env(subject.image)
        # An engine may know an image by another ID than the evidence does.
        is_id = subject.name in (subject.image.id, subject.image.handle)
        name = client.get("IMAGEGATE_IMAGE", subject.name) if is_id else subject.name
        argv = [word.replace("{image}", name) for word in stage.command]
        env = {**client, **stage.env, "IMAGEGATE_IMAGE": name}
        with storage.scratch_directory() as folder:
            env["IMAGEGATE_RESULTS"] = str(folder / "results.json")
            try:
                ended = run_on_host(stage, argv, self.variant.repository.root, env)
            except Unavailable as error:
                return Finding(result="not-run", summary=error.problem, conclusive=False)
            results = results_file.read(env["IMAGEGATE_RESULTS"])
        if ended.timed_out or ended.status is None or ended.status < 0:
            ending = f"timed out after {stage.timeout:g} s" if ended.timed_out else f"exited {ended.status}"
            return Finding(result="failed", summary=f"{argv[0]} {ending}", log=ended.log, conclusive=False)
        return judge_answer(verdict(argv[0], f"exited {ended.status}", ended.status, results), ended.log)
