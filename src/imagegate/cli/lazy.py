"""The one place that keeps `--list` and `--help` quick: a workflow is loaded when a command first calls it."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from types import ModuleType

_DEFERRED = ("imagegate.workflows.", "imagegate.report.", "imagegate.cli.execute")


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: ModuleType | None = None, /) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_DEFERRED) else None
        if spec and spec.loader and spec.submodule_search_locations is None:
            spec.loader = LazyLoader(spec.loader)
        return spec


@contextmanager
def deferred_imports() -> Iterator[None]:
    """In this block, `from imagegate.workflows import NAME` gives a module that runs when it is first used.

    The same holds for `imagegate.report`. Importing a name from such a module uses it, so commands import modules.
    """
    sys.meta_path.insert(0, _Finder)
    try:
        yield
    finally:
        sys.meta_path.remove(_Finder)
