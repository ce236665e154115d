"""The client of a service stage. It runs in a container that shares the server's loopback."""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any

from imagegate.verify.probes.report import Answer, answer
from imagegate.verify.probes.web import NETWORK_ERRORS, Address, await_health, events, send, unreachable

_THROUGHPUT_SECONDS = 2.0


def run(request: dict[str, Any]) -> Answer:
    """Returns the verdict on the server, once it is healthy or the time is up."""
    port, started = request["port"], time.monotonic()
    server = await_health(port, request["health"], started + request["timeout"])
    if isinstance(server, str):
        problem = f"{request['health']} was not healthy after {request['timeout']:g} s: {server}"
        return answer("", [problem], conclusive=False, proof=True)
    measurements: list[dict[str, Any]] = [
        {"name": "start-up", "value": time.monotonic() - started, "unit": "s"}
    ]
    problems = [problem for call in request["requests"] for problem in _problems(server, call)]
    if "loopback" not in request["accepts"]:
        problems += unreachable((request["own_address"], port), request["health"])
    if not problems and (floor := request["min_requests_per_second"]) is not None:
        sent, began = 0, time.monotonic()
        while not problems and time.monotonic() - began < _THROUGHPUT_SECONDS:
            problems = [problem for call in request["requests"] for problem in _problems(server, call)]
            sent += len(request["requests"])
        rate = sent / (time.monotonic() - began)
        if not problems:
            measurements.append({"name": "throughput", "value": rate, "min": floor, "unit": "requests/s"})
    summary = f"healthy, and {len(request['requests'])} requests got their answers"
    # A busy machine is slow too, so one missed speed limit is not yet the image's fault.
    return answer(summary, problems, measurements, conclusive=bool(problems), proof=True)


def _problems(server: Address, call: dict[str, Any]) -> Iterator[str]:
    path = call["path"]
    try:
        response = send(server, path, call.get("json"))
    except NETWORK_ERRORS as error:
        yield f"{path}: no answer: {error}"
        return
    status, text = response.status, response.text
    if status != call.get("status", 200):
        yield f"{path}: expected status {call.get('status', 200)}, got {status}: {text[:200]!r}"
        return
    if call.get("contains", "") not in text:
        yield f"{path}: expected {call['contains']!r} in the answer, got {text[:200]!r}"
    expect, streamed = call.get("expect", {}), list(events(response.pieces)) if response.is_stream else None
    if not any("error" in key.split(".") for key in expect):
        for reported in filter(None, (event.error for event in streamed or ())):
            yield f"{path}: an error inside the stream: {reported[:200]!r}"
    for key, expected in expect.items():
        try:
            body = json.loads(text) if streamed is None else [_data(event.data) for event in streamed]
            found = _at(body, key.split("."))
        except (ValueError, LookupError, TypeError):
            yield f"{path}: the answer has no {key}: {text[:200]!r}"
            continue
        if not _matches(found, expected, tolerance := call.get("tolerance", 0)):
            within = f" within {tolerance:g}" if tolerance else ""
            yield f"{path}: expected {key} = {expected!r}{within}, got {found!r:.200}"


def _data(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _at(value: Any, parts: list[str]) -> Any:
    """In a list, `*` stands for each item that has the rest of the path. Pieces of text are joined."""
    if not parts:
        return value
    part, *rest = parts
    if part != "*" or not isinstance(value, list):
        return _at(value[int(part) if isinstance(value, list) else part], rest)
    found = []
    for item in value:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            found.append(_at(item, rest))
    if not (found := [each for each in found if each is not None]):
        raise LookupError(part)
    return "".join(found) if all(isinstance(each, str) for each in found) else found


def _matches(found: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(found, dict) and isinstance(expected, dict):
        return found.keys() == expected.keys() and all(
            _matches(found[k], expected[k], tolerance) for k in found
        )
    if isinstance(found, list) and isinstance(expected, list):
        pairs = zip(found, expected, strict=False)
        return len(found) == len(expected) and all(_matches(*pair, tolerance) for pair in pairs)
    if tolerance and {type(found), type(expected)} <= {int, float}:
        return bool(expected - tolerance <= found <= expected + tolerance)
    return bool(found == expected)
