"""A vendor's package imports; and what it holds: version, submodules, and operators by group."""

import contextlib
import importlib.metadata
from functools import partial
from typing import Any

from imagegate.verify.probes.isolation import conclusive, isolated
from imagegate.verify.probes.loading import Loader, counted, public_functions
from imagegate.verify.probes.report import Answer, answer
from imagegate.verify.probes.specs import package_files


def run(request: dict[str, Any]) -> Answer:
    """Returns the verdict on the package, with the paths of its `libraries` for the host to search."""
    loader, package = Loader(request), request["package"]
    loader.share_torch()
    top = isolated(partial(_describe, loader, package), loader.seconds)
    if top.failure:
        problems = [f"{package} does not import: {top.failure}"]
        return answer("", problems, conclusive=conclusive(problems))
    version = top.value["version"] or _installed_version(package)
    print(f"{package} {version}, from {top.value['path']}")
    functions, problems, absent, unfinished = list(top.value["functions"]), [], [], []
    for name in [*request["submodules"], *request["optional_submodules"]]:
        found = isolated(partial(_describe, loader, f"{package}.{name}"), loader.seconds)
        print(f"{package}.{name}: {found.failure or str(len(found.value['functions'])) + ' functions'}")
        if found.failure and not conclusive([f"{name}: {found.failure}"]):
            unfinished.append(f"{name}.")
        if not found.failure:
            functions += [f"{name}.{function}" for function in found.value["functions"]]
        elif name in request["submodules"]:
            problems.append(f"{package}.{name} does not import: {found.failure}")
        else:
            absent.append(name)
    lacking = [name for name in request["functions"] if name not in functions]
    # What a submodule holds is not known if its import was cut short.
    said_no = conclusive(problems) or any(not name.startswith(tuple(unfinished)) for name in lacking)
    problems += [f"{package} lacks {name}" for name in lacking]
    counts = []
    for title, words in request["groups"].items():
        members = [
            f for f in functions if any(word.lower() in f.rpartition(".")[2].lower() for word in words)
        ]
        print(f"{title}: {', '.join(members) or 'none'}")
        counts.append({"name": f"{title} operators", "value": len(members)})
    summary = f"{package} {version} has {counted(len(functions), 'function', 'functions')}"
    if absent:
        summary += f", and no {' or '.join(absent)}"
    return answer(summary, problems, counts, conclusive=said_no, libraries=package_files(package))


def _describe(loader: Loader, name: str) -> dict[str, Any]:
    parent, _, last = name.rpartition(".")
    # A native module's submodule is an attribute, which `import` may not find.
    module = (parent and getattr(loader.import_module(parent), last, None)) or loader.import_module(name)
    return {
        "version": str(getattr(module, "__version__", "")),
        "path": getattr(module, "__file__", None),
        "functions": public_functions(module),
    }


def _installed_version(package: str) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return "(no version)"
