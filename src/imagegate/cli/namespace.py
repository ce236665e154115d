"""The Invoke collection of every task in `cli/commands/`."""

import importlib
import pkgutil

from invoke.collection import Collection
from invoke.tasks import Task

from imagegate.cli import commands
from imagegate.cli.lazy import deferred_imports

with deferred_imports():
    _found = pkgutil.iter_modules(commands.__path__, f"{commands.__name__}.")
    _modules = [importlib.import_module(module.name) for module in _found]

# `isinstance` would ask each deferred module for its class, and so load it.
namespace = Collection(*(task for module in _modules for task in vars(module).values() if type(task) is Task))
