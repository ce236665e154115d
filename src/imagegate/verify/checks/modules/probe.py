"""Native modules and libraries load, each in a process of its own, and have what they are declared to have."""

from typing import Any

from imagegate.verify.probes.isolation import conclusive
from imagegate.verify.probes.loading import Loader, counted
from imagegate.verify.probes.report import Answer, answer


def run(request: dict[str, Any]) -> Answer:
    """Returns the verdict on the modules and libraries."""
    loader = Loader(request)
    modules, libraries = request["modules"], request["libraries"]
    failed = loader.modules(modules)
    problems = [f"{module['title']} {problem}" for module in modules for problem in failed[module["name"]]]
    absent = []
    for library in libraries:
        found = [f"{library['path']} {problem}" for problem in loader.library(library)]
        if found and library["optional"]:
            print(*(f"optional: {line}" for line in found), sep="\n")
            absent.append(library["path"])
        else:
            problems += found
    loaded = counted(len(libraries) - len(absent), "library", "libraries")
    summary = f"{counted(len(modules), 'module', 'modules')} and {loaded} load"
    if absent:
        summary += f"; optional, and not usable: {', '.join(absent)}"
    return answer(summary, problems, conclusive=conclusive(problems))
