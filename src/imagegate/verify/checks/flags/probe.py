"""Each flag has a value that the server's own parser takes, and if it is on, a module that loads."""

import operator
import os
from functools import partial
from typing import Any

from imagegate.verify.probes.isolation import conclusive, described, isolated
from imagegate.verify.probes.loading import Loader
from imagegate.verify.probes.report import Answer, answer


def run(request: dict[str, Any]) -> Answer:
    """Returns the verdict on the flags, and on the modules that they switch on."""
    loader = Loader(request)
    loader.share_torch()
    read = isolated(partial(_read, loader, request["parser"], request["flags"]), loader.seconds)
    if read.failure:
        problems = [f"the parser {request['parser']} could not be used: {read.failure}"]
        return answer("", problems, conclusive=conclusive(problems))
    problems = []
    for flag, value in read.value.items():
        if isinstance(value, str):
            problems.append(f"{flag} would crash the server, {_source(flag)}: {value}")
        else:
            print(f"{flag} is {'on' if value else 'off'}, {_source(flag)}")
    wanted = [module for module in request["modules"] if read.value[module["flag"]] is True]
    failed = loader.modules(wanted)
    for module in wanted:
        state = f"{module['flag']} is on, {_source(module['flag'])}"
        problems += [f"{state}, and {module['name']} {problem}" for problem in failed[module["name"]]]
    on = sum(value is True for value in read.value.values())
    set_here = sum(flag in os.environ for flag in read.value)
    summary = f"{on} of {len(read.value)} flags are on; the environment sets {set_here}"
    return answer(summary, problems, conclusive=conclusive(problems))


def _read(loader: Loader, parser: str, defaults: dict[str, bool]) -> dict[str, bool | str]:
    """Each flag's value, or what the parser raised."""
    module, _, name = parser.partition(":")
    parse = operator.attrgetter(name)(loader.import_module(module))
    values: dict[str, bool | str] = {}
    for flag, default in defaults.items():
        try:
            values[flag] = bool(parse(flag, default))
        except (Exception, SystemExit) as error:
            values[flag] = described(error)
    return values


def _source(flag: str) -> str:
    return f"as {os.environ[flag]!r} from the environment" if flag in os.environ else "by default"
