"""Says which C++ ABI this image's torch was built with, if it has one."""

import importlib
import importlib.util
from typing import Any


def run(_request: dict[str, Any]) -> bool | None:
    """Returns whether torch has the C++11 ABI, or None if there is no torch."""
    if importlib.util.find_spec("torch") is None:
        return None
    return bool(importlib.import_module("torch").compiled_with_cxx11_abi())
