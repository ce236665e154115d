"""Native modules and libraries load, each in a process of its own, and have what they are declared to have."""

from typing import Any

from imagegate.verify.probes import listed
from imagegate.verify.probes.isolation import conclusive
from imagegate.verify.probes.loading import Loader, counted
from imagegate.verify.probes.report import Answer, answer

_PLAIN = {"functions": (), "operators": (), "smoke": None}


def run(request: dict[str, Any]) -> Answer:
    """Returns the verdict on the modules and libraries."""
    loader = Loader(request)
    modules, libraries = request["modules"], request["libraries"]
    problems: list[str] = []
    if request["modules_from"]:
        found = listed.run(request)
        named = {module["name"] for module in modules}
        modules += [{**_PLAIN, "name": name, "title": name} for name in found["modules"] if name not in named]
        libraries += [{"path": path, "optional": False, "operators": []} for path in found["libraries"]]
        problems += found["problems"]
    failed = loader.modules(modules)
    problems += [f"{module['title']} {problem}" for module in modules for problem in failed[module["name"]]]
    absent = []
    for library in libraries:
        faults = [f"{library['path']} {problem}" for problem in loader.library(library)]
        if faults and library["optional"]:
            print(*(f"optional: {line}" for line in faults), sep="\n")
            absent.append(library["path"])
        else:
            problems += faults
    loaded = counted(len(libraries) - len(absent), "library", "libraries")
    summary = f"{counted(len(modules), 'module', 'modules')} and {loaded} load"
    if absent:
        summary += f"; optional, and not usable: {', '.join(absent)}"
    return answer(summary, problems, conclusive=conclusive(problems))
