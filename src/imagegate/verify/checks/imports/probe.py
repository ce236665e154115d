"""Modules import."""

import importlib
import traceback
from typing import Any

from imagegate.verify.probes.report import Answer, answer


def run(request: dict[str, Any]) -> Answer:
    """Returns a problem for each module that does not import."""
    problems = []
    for name in request["modules"]:
        # If the import kills the process, this is the log's last line.
        print(f"importing {name}")
        try:
            module = importlib.import_module(name)
        except BaseException as error:  # a module may call sys.exit(0)
            traceback.print_exc()
            problems.append(f"{name}: {type(error).__name__}: {error}".splitlines()[0])
        else:
            print(f"  from {getattr(module, '__file__', None)}")
    return answer(f"{len(request['modules'])} modules import", problems)
