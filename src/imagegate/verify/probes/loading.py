"""Loading native modules and libraries, each in a process of its own, as the server would."""

import contextlib
import ctypes
import importlib
import importlib.machinery
import importlib.util
import math
import os
import sys
from functools import partial
from itertools import groupby
from types import ModuleType
from typing import Any

from imagegate.image.inspect.probes import locate
from imagegate.verify.probes.isolation import described, isolated

Declared = dict[str, Any]


class Loader:
    """Loads native code as the stage in `request` says."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.torch_first: bool = request["torch_first"]
        self.device = "cuda" if request["needs"] else "cpu"
        # For one module. One that hangs leaves time to report it, and the others.
        self.seconds: int = math.ceil(request["timeout"] / 3)

    def modules(self, modules: list[Declared]) -> dict[str, list[str]]:
        """Returns each module's problems, by its name."""

        def package_of(module: Declared) -> str:
            return str(module["name"].rpartition(".")[0])

        self.share_torch()
        problems: dict[str, list[str]] = {}
        for package, members in groupby(sorted(modules, key=package_of), package_of):
            names = {module["name"]: module for module in members}
            outcome = isolated(partial(self._modules_of, package, names))
            blocked = [f"does not load, since {package} does not: {outcome.failure}"]
            problems.update(dict.fromkeys(names, blocked) if outcome.failure else outcome.value)
        return problems

    def library(self, library: Declared) -> list[str]:
        """Returns the problems of one shared library."""
        if not os.path.exists(locate.locate(library["path"])):
            return ["is missing"]
        self.share_torch()
        print(f"loading {library['path']}")
        return self._apart(partial(self._load_library, library))

    def import_module(self, name: str) -> ModuleType:
        """Returns the module, imported after torch if the server does so."""
        if self.torch_first and importlib.util.find_spec("torch"):
            importlib.import_module("torch")
        return importlib.import_module(name)

    def share_torch(self) -> None:
        """Imports torch once for all the forks. Not with a GPU, which a fork cannot use once it is set up."""
        if self.device == "cpu" and self.torch_first:
            # If it fails, it fails again in each child, and is reported there.
            with contextlib.suppress(Exception):
                importlib.import_module("torch")

    def _modules_of(self, package: str, modules: dict[str, Declared]) -> dict[str, list[str]]:
        if package and self.device == "cpu":
            self.import_module(package)
        problems = {}
        for name, module in modules.items():
            print(f"importing {name}")
            problems[name] = self._apart(partial(self._examine, module, False))
            if module["smoke"] and not problems[name]:
                outcome = isolated(partial(self._examine, module, True), self.seconds)
                problems[name] = (
                    [f"fails its smoke call: {outcome.failure}"] if outcome.failure else outcome.value
                )
        return problems

    def _apart(self, load: "partial[list[str]]") -> list[str]:
        outcome = isolated(load, self.seconds)
        return [f"does not load: {outcome.failure}"] if outcome.failure else list(outcome.value)

    def _load_library(self, library: Declared) -> list[str]:
        self.import_module("ctypes")
        ctypes.CDLL(locate.locate(library["path"]))
        return _lacking_operators(library["operators"])

    def _examine(self, declared: Declared, smoke: bool) -> list[str]:
        module = self.import_module(declared["name"])
        if smoke:
            return self._smoke(module, declared["smoke"])
        origin = getattr(module, "__file__", None)
        if not str(origin).endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)):
            return [f"is no extension module: {origin or module} wins the import"]
        functions = public_functions(module)
        print(f"  from {origin}\n  functions: {', '.join(functions) or 'none'}")
        missing = [name for name in declared["functions"] if not callable(getattr(module, name, None))]
        lacks = [
            f"lacks the function {name}; {origin} has: {', '.join(functions) or 'none'}" for name in missing
        ]
        return lacks + _lacking_operators(declared["operators"])

    def _smoke(self, module: ModuleType, expression: str) -> list[str]:
        torch = importlib.import_module("torch") if "torch" in expression else sys.modules.get("torch")
        result = eval(expression, {**vars(module), "torch": torch, "device": self.device})
        # Kernels run behind the call, and fail only when they are waited for.
        if torch and self.device == "cuda":
            torch.cuda.synchronize()
        # A comparison of tensors gives a tensor.
        if str(getattr(result, "dtype", "")) in ("torch.bool", "bool"):
            result = bool(result.all())
        print(f"  smoke call: {expression}")
        return [f"fails its smoke call: {expression} is false"] if result is False else []


def counted(number: int, one: str, several: str) -> str:
    """Returns the number with its noun, in the singular or the plural."""
    return f"{number} {one if number == 1 else several}"


def public_functions(module: ModuleType) -> list[str]:
    """Returns the names of what can be called in the module, less the private ones."""
    return [
        name for name in dir(module) if not name.startswith("_") and callable(getattr(module, name, None))
    ]


def _lacking_operators(operators: list[str]) -> list[str]:
    problems = []
    for operator in operators:
        namespace, _, name = operator.partition("::")
        try:
            getattr(getattr(importlib.import_module("torch").ops, namespace), name)
        # Older releases of torch raise RuntimeError.
        except (AttributeError, RuntimeError, ImportError) as error:
            problems.append(f"loads, but lacks the operator {operator}: {described(error)}")
    return problems
