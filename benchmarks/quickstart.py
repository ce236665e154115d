"""The README's quick start from a fresh clone and empty caches, beside 0.1.0's. It takes root, for its own engines."""

import os
import subprocess
import sys
import tempfile

from workbench import PROJECT, by_turns, exit_if_missed, header, row, seconds

EARLIER = "3d35ed1"


def cold(commit):
    with tempfile.TemporaryDirectory() as folder:
        clone = f"{folder}/clone"
        own = {
            "IMAGEGATE_HOME": f"{folder}/home",
            "IMAGEGATE_CACHE": f"{folder}/cache",
            "PIP_NO_CACHE_DIR": "1",
        }
        env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "DOCKER_HOST")}

        def run(*argv, cwd=clone):
            subprocess.run(argv, cwd=cwd, env={**env, **own}, stdout=sys.stderr, check=True)

        run("git", "clone", "--quiet", "--shared", PROJECT, clone, cwd=folder)
        run("git", "checkout", "--quiet", commit)
        try:
            return seconds(lambda: run("scripts/nox", "-s", "quickstart"))
        finally:
            run(".venv/bin/invoke", "down")


if __name__ == "__main__":
    a, b = by_turns(3, lambda: cold("HEAD"), lambda: cold(EARLIER))
    header()
    work = f"the cold quick start, against {EARLIER}"
    row(work, f"{a:.0f} s", f"{b:.0f} s", f"{a / b:.2f}x the time", "at most 0.67x", 3 * a <= 2 * b)
    exit_if_missed()
