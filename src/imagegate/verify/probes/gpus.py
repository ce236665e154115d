"""Counts the GPUs that this container really has. A bad device index gives none, and no error."""

import importlib
import operator
import sys
from typing import Any


def run(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the `count` of GPUs and the first one's `name`, which holds the error if counting failed."""
    module, _, function = request["count_with"].partition(":")
    try:
        count = int(operator.attrgetter(function)(importlib.import_module(module))())
        torch = sys.modules.get("torch")
        name = torch.cuda.get_device_name(0) if count and torch and module == "torch" else "GPU"
    except Exception as error:
        return {"count": 0, "name": f"{type(error).__name__}: {error}"}
    return {"count": count, "name": name if count else ""}
