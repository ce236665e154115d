"""The client of a service stage. It runs in a container that shares the server's loopback."""

import contextlib
import http.client
import ipaddress
import json
import struct
import time
from collections.abc import Iterator
from typing import Any

from imagegate.verify.probes.report import Answer, answer

_THROUGHPUT_SECONDS = 2.0
_NETWORK_ERRORS = (OSError, http.client.HTTPException)
_LISTENING = "0A"

Address = tuple[str, int]


def run(request: dict[str, Any]) -> Answer:
    """Returns the verdict on the server, once it is healthy or the time is up."""
    port, started = request["port"], time.monotonic()
    server = _await_health(port, request["health"], started + request["timeout"])
    if isinstance(server, str):
        problem = f"{request['health']} was not healthy after {request['timeout']:g} s: {server}"
        return answer("", [problem], conclusive=False, proof=True)
    measurements: list[dict[str, Any]] = [
        {"name": "start-up", "value": time.monotonic() - started, "unit": "s"}
    ]
    problems = [problem for call in request["requests"] for problem in _problems(server, call)]
    if "loopback" not in request["accepts"]:
        problems += _unreachable((request["own_address"], port), request["health"])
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


def _await_health(port: int, path: str, deadline: float) -> Address | str:
    """Where the server is healthy, or else what the last try got."""
    while True:
        server = (next(iter(_listeners(port)), "127.0.0.1"), port)
        try:
            status, _ = _send(server, path, None, timeout=10)
            last = f"status {status}"
        except _NETWORK_ERRORS as error:
            status, last = 0, str(error)
        if status == 200:
            return server
        if time.monotonic() > deadline:
            return last
        time.sleep(0.1)


def _listeners(port: int) -> list[str]:
    """The addresses that are listened on at this port, less the wildcards."""
    found = []
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        # A kernel without IPv6 lacks the second.
        with contextlib.suppress(FileNotFoundError), open(table, encoding="ascii") as file:
            for _, local, _, state, *_ in map(str.split, file):
                if state == _LISTENING and local.endswith(f":{port:04X}"):
                    # The kernel prints each 32-bit word in the machine's own byte order.
                    words = struct.iter_unpack(">I", bytes.fromhex(local.partition(":")[0]))
                    address = ipaddress.ip_address(b"".join(struct.pack("=I", *word) for word in words))
                    found.append(getattr(address, "ipv4_mapped", None) or address)
    return [str(address) for address in found if not address.is_unspecified]


def _unreachable(own_address: Address, path: str) -> Iterator[str]:
    """A client from outside comes to the container's own address."""
    try:
        _send(own_address, path, None, timeout=None)
    except _NETWORK_ERRORS as error:
        where = " and ".join(_listeners(own_address[1]))
        yield (
            f"the server {f'listens on {where} only' if where else f'answers on loopback only ({error})'}, "
            "so nothing outside its container reaches it. Have it listen on 0.0.0.0, or, if a proxy beside it "
            "is its only client, give the stage `accepts: [loopback]`."
        )


def _problems(server: Address, call: dict[str, Any]) -> Iterator[str]:
    path = call["path"]
    try:
        status, text = _send(server, path, call.get("json"), timeout=None)
    except _NETWORK_ERRORS as error:
        yield f"{path}: no answer: {error}"
        return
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


def _send(server: Address, path: str, body: object, timeout: float | None) -> tuple[int, str]:
    connection = http.client.HTTPConnection(*server, timeout=timeout)
    try:
        if body is None:
            connection.request("GET", path)
        else:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
    finally:
        connection.close()
