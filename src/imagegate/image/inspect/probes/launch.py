"""The entry of every probe: `python launch.py MODULE`, in a folder that holds `request.json` and the probes.

A probe is a module with `run(request) -> answer`, both JSON. The answer is written last, so a probe that
crashed, or a Python that is none, leaves no answer at all.
"""

import importlib
import io
import json
import os
import sys


def main() -> None:
    """Runs the probe that is named on the command line, writes its answer, and exits."""
    # The engine reads the two streams apart, and could log a final error long before the output that led to it.
    os.dup2(1, 2)
    # A name or a message from the image may hold what its encoding cannot write, such as a lone surrogate.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path.insert(0, folder)
    probe = importlib.import_module(sys.argv[1])
    with open(os.path.join(folder, "request.json"), encoding="utf-8") as file:
        request = json.load(file)
    # From here on, imports are those of `python -m` in the image's working directory.
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, os.getcwd())
    answer = json.dumps(probe.run(request))
    with open(os.path.join(folder, "out", "answer.json"), "w", encoding="utf-8") as file:
        file.write(answer)
    sys.stdout.flush()
    sys.stderr.flush()
    # Unloading torch takes a second, and a thread that an import started could keep us here for good.
    os._exit(0)


if __name__ == "__main__":
    main()
