"""Reading the file that IMAGEGATE_RESULTS names. Each key is understood, or is named as not understood."""

import json
import math
import os
import re
from dataclasses import dataclass, field
from typing import Any

LARGEST = 4 << 20
SHAPES = """\
A results file is a list of measurements, one measurement, or an object with any of these keys:
  "summary": "200 prompts"
  "passed": true
  "outputs": [17, 4, 99]
  "measurements": [{"name": "error", "value": 3e-7, "max": 1e-4}]
  "speed": {"value": 41, "min": 30, "unit": "tokens/s"}    (a measurement by name)
  "score": {"value": 0.94, "better": "higher"}    (one with no limit, for `no_worse`)
  "device": {"value": "cuda"}    (one that only informs)"""

_LIMITS = ("max", "min", "limit")
_MEASUREMENT_KEYS = ("name", "value", *_LIMITS, "unit", "better")
# A bare number only informs. Under such a name it is meant as a verdict or a limit, and would be passed over.
_VERDICT_OR_LIMIT = re.compile(
    r"pass(ed|es)?|ok|success|valid|correct|value|m(ax|in)(imum)?|limit|expected|(.* )?(threshold|[ar]?tol(erance)?)"
)
# Under one of these words it is bad news, unless it is 0.
_BAD_NEWS = re.compile(
    r"\b(fail\w*|errors|wrong|incorrect|bad|mismatch\w*|regressions?|violations?|crash\w*|nans?|status|"
    r"(exit|return) ?code)\b"
)


@dataclass
class Results:
    """What a results file says."""

    summary: str = ""
    passed: bool = True
    outputs: Any = None
    measurements: list[dict[str, Any]] = field(default_factory=list)
    # A line for each part that is not understood.
    unread: list[str] = field(default_factory=list)

    @property
    def says_no(self) -> bool:
        """Returns whether the parts that are understood hold a failure."""
        return not self.passed or not all(map(_holds, self.measurements))


def read(path: str) -> Results:
    """Returns what the file says. A script need write none."""
    if not os.path.lexists(path):
        return Results()
    try:
        with open(path, "rb") as file:
            data = file.read(LARGEST + 1)
    except OSError as error:
        return Results(unread=[f"it cannot be opened: {error.strerror}"])
    if len(data) > LARGEST:
        return Results(unread=[f"it is larger than the limit of {LARGEST >> 20} MiB"])
    return parse(data)


def parse(data: bytes) -> Results:
    """Returns what these bytes say, and never raises."""
    try:
        whole = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        return Results(unread=[f"it is not valid JSON: {error}"])
    if isinstance(whole, list):
        whole = {"measurements": whole}
    if not isinstance(whole, dict):
        return Results(unread=["it holds neither an object nor a list"])
    results = Results(outputs=whole.pop("outputs", None))
    if isinstance(whole.get("name"), str) and "value" in whole:
        _measure(results, {key: whole.pop(key) for key in _MEASUREMENT_KEYS if key in whole})
    for key, value in whole.items():
        if key == "summary" and isinstance(value, str | None):
            results.summary = value or ""
        elif key in ("passed", "ok", "success") and isinstance(value, bool):
            results.passed &= value
        elif key == "measurements" and isinstance(value, list):
            for item in value:
                _measure(results, item)
        elif key == "measurements" and isinstance(value, dict):
            for name, item in value.items():
                _measure_named(results, name, item)
        elif key in ("summary", "measurements"):
            results.unread.append(_shown(key, value))
        else:
            _measure_named(results, key, value)
    return results


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key `{key}` is repeated")
        found[key] = value
    return found


def _measure_named(results: Results, name: str, given: Any) -> None:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)).lower()
    if isinstance(given, dict):
        _measure(results, {"name": name, **given})
    elif _is_number(given) and math.isnan(given):
        _measure(results, {"name": name, "value": given})
    elif not _is_finite(given) or _VERDICT_OR_LIMIT.fullmatch(words) or (given and _BAD_NEWS.search(words)):
        results.unread.append(_shown(name, given))
    else:
        _measure(results, {"name": name, "value": given})


def _measure(results: Results, item: Any) -> None:
    if problem := _flaw(item):
        results.unread.append(f"the measurement {json.dumps(item):.200} {problem}")
    else:
        given = {key: value for key, value in item.items() if value is not None}
        # Writers that keep to JSON spell it as text.
        is_nan = str(given["value"]).lower() == "nan"
        results.measurements.append({**given, "value": math.nan} if is_nan else given)


def _flaw(item: Any) -> str | None:
    if not isinstance(item, dict):
        return "is no object"
    if unknown := [key for key in item if key not in _MEASUREMENT_KEYS]:
        return f"has the unknown key `{unknown[0]}`"
    value, limits = item.get("value"), {key: item[key] for key in _LIMITS if item.get(key) is not None}
    if not isinstance(item.get("name"), str) or not isinstance(item.get("unit"), str | None):
        return "needs text as its `name` and `unit`"
    if item.get("better") not in ("higher", "lower", None):
        return 'needs "higher" or "lower" as its `better`'
    if not (isinstance(value, bool | str) or _is_number(value)):
        return "needs a number or text as its `value`"
    if not all(map(_is_finite, limits.values())):
        return "has a limit that is no finite number"
    if {"max", "limit"} <= limits.keys():
        return "has both `max` and `limit`, which mean the same"
    if value is False and not limits:
        return 'is false, and has no limit such as "min": 1 or "max": 0 to say whether that is bad'
    return None


def _holds(measurement: dict[str, Any]) -> bool:
    value = measurement["value"]
    if isinstance(value, str):
        return not measurement.keys() & _LIMITS
    most = measurement.get("max", measurement.get("limit", math.inf))
    return bool(measurement.get("min", -math.inf) <= value <= most)


def _is_number(value: Any) -> bool:
    # JSON's integers have no bound, and a measurement is a float.
    return type(value) is float or (type(value) is int and value.bit_length() < 1024)


def _is_finite(value: Any) -> bool:
    return _is_number(value) and math.isfinite(value)


def _shown(key: str, value: Any) -> str:
    return f"`{key:.100}`: {json.dumps(value):.200} is not understood"
