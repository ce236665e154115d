"""Whether the modules and names that patched files newly use exist in this image.

Importing torch takes seconds, so the sources are read first. That can only say yes: whatever it does not
find, a real import decides.
"""

import ast
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

from imagegate.verify.checks.files.probes import fallbacks
from imagegate.verify.probes.isolation import described, isolated
from imagegate.verify.probes.specs import find_spec

# Each name that a block surely binds, with the statement that does.
Bound = dict[str, ast.stmt]


def unmet(needs: Sequence[tuple[str, str]]) -> list[str]:
    """Returns one line for each (file, `module:dotted.name`) that cannot be had."""
    return _absent([(path, need) for path, need in needs if not _is_spared(path, need)])


def _is_spared(path: str, need: str) -> bool:
    """Whether it is a fallback that this image never reaches."""
    if _is_in_the_sources(*_split(need)):
        return False
    uses = fallbacks.preferred_to(path, need)
    return bool(uses) and all(
        any(not _absent([(path, first) for first in attempt]) for attempt in attempts) for attempts in uses
    )


def _absent(needs: Sequence[tuple[str, str]]) -> list[str]:
    doubtful = [(path, need) for path, need in needs if not _is_in_the_sources(*_split(need))]
    if not doubtful:
        return []
    print(f"importing, to look for {', '.join(need for _, need in doubtful)}")
    outcome = isolated(lambda: [_why_not(path, *_split(need)) for path, need in doubtful])
    causes = outcome.value or [outcome.failure] * len(doubtful)
    return [
        f"{path}: needs {need.replace(':', '.')}, and {cause}"
        for (path, need), cause in zip(doubtful, causes, strict=True)
        if cause
    ]


def _split(need: str) -> tuple[str, list[str]]:
    module, _, name = need.partition(":")
    return module, name.split(".") if name else []


def _is_in_the_sources(module: str, names: Sequence[str]) -> bool:
    spec = find_spec(module)
    if spec is None or not names:
        return spec is not None
    bound = _module_names(spec.origin or "")
    statement, rest = bound.get(names[0]), names[1:]
    if statement is None or (rest and isinstance(statement, ast.Import | ast.ImportFrom)):
        return _is_in_the_sources(f"{module}.{names[0]}", rest)
    if rest and isinstance(statement, ast.ClassDef):
        return rest[0] in _bound_by(statement.body)
    return True


@cache
def _module_names(path: str) -> Bound:
    try:
        return _bound_by(fallbacks.parsed(path).body) if path.endswith(".py") else {}
    except RecursionError:
        return {}


def _bound_by(block: Iterable[ast.stmt]) -> Bound:
    bound: Bound = {}
    for statement in block:
        if isinstance(statement, ast.If):
            bound |= _in_all([statement.body, statement.orelse])
        elif isinstance(statement, ast.Try):
            bound |= _in_all([[*statement.body, *statement.orelse], *(h.body for h in statement.handlers)])
        elif isinstance(statement, ast.Delete):
            bound = {name: by for name, by in bound.items() if name not in _variables(statement.targets)}
        else:
            bound |= dict.fromkeys(_names_of(statement), statement)
    return bound


def _in_all(branches: Sequence[Sequence[ast.stmt]]) -> Bound:
    first, *others = map(_bound_by, branches)
    return {name: by for name, by in first.items() if all(name in other for other in others)}


def _names_of(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return _variables([statement.target])
    return _variables(statement.targets) if isinstance(statement, ast.Assign) else []


def _variables(targets: Sequence[ast.expr]) -> list[str]:
    return [target.id for target in targets if isinstance(target, ast.Name)]


def _why_not(path: str, module: str, names: Sequence[str]) -> str | None:
    # A file that is named by its absolute path may be a script, which imports from its own folder.
    folders = [os.path.dirname(path)] if os.path.isabs(path) else []
    sys.path += folders
    try:
        return _absent_name(importlib.import_module(module), module, names)
    except ModuleNotFoundError as error:
        return f"the image has no module {error.name or module}"
    except BaseException as error:  # a module may call sys.exit(0)
        return f"importing it to look raised {described(error)}"
    finally:
        del sys.path[len(sys.path) - len(folders) :]


def _absent_name(owner: Any, dotted: str, names: Sequence[str]) -> str | None:
    """Only modules and classes are looked into: any other object may be set up later."""
    for name in names:
        owner = _behind_placeholder(owner)
        if not isinstance(owner, ModuleType | type):
            break
        if hasattr(owner, name):
            owner = getattr(owner, name)
        elif hasattr(owner, "__path__") and importlib.util.find_spec(f"{owner.__name__}.{name}"):
            owner = importlib.import_module(f"{owner.__name__}.{name}")
        else:
            return f"the image's {dotted} has no '{name}'"
        dotted += f".{name}"
    return None


def _behind_placeholder(owner: Any) -> Any:
    """With no GPU in sight, vLLM makes an empty module by Triton's name. The installed one then decides."""
    if not isinstance(owner, ModuleType) or type(owner) is ModuleType or hasattr(owner, "__file__"):
        return owner
    try:
        real = importlib.import_module(owner.__name__)
    except ImportError:
        return owner
    return None if real is owner else real
