"""Running a stage's command on this machine, outside the image."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from imagegate.config.stages import BaseStage
from imagegate.engine.containers import Finished
from imagegate.host import process


def run_on_host(stage: BaseStage, argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> Finished:
    """Returns how the command ended. It never gets the signing key. Raises `Unavailable` if it cannot start."""
    # The variable may hold the private key itself, and what this command prints is published as evidence.
    result = process.run(argv, cwd=folder, env={**env, "IMAGEGATE_KEY": ""}, timeout=stage.timeout)
    return Finished(result.status, result.output, timed_out=result.timed_out)
