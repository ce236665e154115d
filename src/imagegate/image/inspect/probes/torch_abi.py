"""Says which C++ ABI this image's torch was built with, if it has one."""

import importlib
import importlib.util
from typing import Any


def run(_request: dict[str, Any]) -> bool | None:
    if importlib.util.find_spec("torch") is None:
        return None
    return bool(importlib.import_module("torch").compiled_with_cxx11_abi())
