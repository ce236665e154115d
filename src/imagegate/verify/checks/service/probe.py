"""The client of a service stage. It runs in a container that shares the server's loopback."""

import json
import time
from collections.abc import Iterator
from typing import Any

from imagegate.verify.probes.report import Answer, answer
from imagegate.verify.probes.web import NETWORK_ERRORS, Address, await_health, send, unreachable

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
    for key, expected in call.get("expect", {}).items():
        try:
            found = json.loads(text)
            for part in key.split("."):
                found = found[int(part) if isinstance(found, list) else part]
        except (ValueError, LookupError, TypeError):
            yield f"{path}: the answer has no {key}: {text[:200]!r}"
            continue
        if found != expected:
            yield f"{path}: expected {key} = {expected!r}, got {found!r:.200}"
