"""HTTP to a server whose loopback this container shares."""

import contextlib
import http.client
import ipaddress
import json
import re
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

NETWORK_ERRORS = (OSError, http.client.HTTPException)
_LISTENING = "0A"
_LINE_END = re.compile(rb"\r\n|\r|\n")

Address = tuple[str, int]


@dataclass(frozen=True)
class Response:
    """A whole response, with the pieces in which its body came."""

    status: int
    is_stream: bool
    # Each piece, after the seconds since the request was sent.
    pieces: list[tuple[float, bytes]]

    @property
    def text(self) -> str:
        """Returns the body."""
        return b"".join(piece for _, piece in self.pieces).decode(errors="replace")


@dataclass(frozen=True)
class StreamEvent:
    """A server-sent event."""

    seconds: float
    name: str
    data: str

    @property
    def error(self) -> str | None:
        """Returns the error that it reports, if any."""
        if self.name == "error":
            return self.data or "an event named `error`"
        with contextlib.suppress(ValueError, RecursionError):
            return reported_error(json.loads(self.data))
        # Some servers put a message between quotes without escaping it.
        return self.data if self.data.startswith('{"error"') else None


def reported_error(body: object) -> str | None:
    """Returns the error that a JSON body holds in one of the shapes of OpenAI-compatible servers, or None."""
    is_error = isinstance(body, dict) and (body.get("error") or body.get("object") == "error")
    return json.dumps(body) if is_error else None


def events(pieces: Iterable[tuple[float, bytes]]) -> Iterator[StreamEvent]:
    """Yields the events of a `text/event-stream` body. One that the body's end cuts off is dropped, as clients do."""
    rest, name, after_return = b"", "", False
    data: list[str] = []
    for seconds, piece in pieces:
        *lines, rest = _LINE_END.split(rest + (piece.removeprefix(b"\n") if after_return else piece))
        after_return = piece.endswith(b"\r") if piece else after_return
        for line in lines:
            field, _, value = line.decode(errors="replace").partition(":")
            if field == "event":
                name = value.strip()
            # llama.cpp has sent its errors in a field of that name.
            elif field in ("data", "error"):
                name = "error" if field == "error" else name
                data.append(value.removeprefix(" "))
            elif not line:
                if data or name == "error":
                    yield StreamEvent(seconds, name, "\n".join(data))
                name, data = "", []


def send(
    server: Address,
    path: str,
    body: object = None,
    timeout: float | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Returns the response to a GET, or to a POST of `body` as JSON or as the bytes that it is."""
    connection, started = http.client.HTTPConnection(*server, timeout=timeout), time.monotonic()
    try:
        if body is None:
            connection.request("GET", path, headers=dict(headers or {}))
        else:
            data = body if isinstance(body, bytes) else json.dumps(body)
            connection.request("POST", path, data, {"Content-Type": "application/json", **(headers or {})})
        response, pieces = connection.getresponse(), []
        while piece := response.read1():
            pieces.append((time.monotonic() - started, piece))
        # `read1` raises for a chunked body that breaks off, and not for one with a length.
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)
        return Response(response.status, response.headers.get_content_type() == "text/event-stream", pieces)
    finally:
        connection.close()


def await_health(port: int, path: str, deadline: float) -> Address | str:
    """Returns where the server is healthy, or else what the last try before the deadline got."""
    while True:
        server = address_of(port)
        try:
            status = send(server, path, timeout=10).status
            last = f"status {status}"
        except NETWORK_ERRORS as error:
            status, last = 0, str(error)
        if status == 200:
            return server
        if time.monotonic() > deadline:
            return last
        time.sleep(0.1)


def address_of(port: int) -> Address:
    """Returns an address at which the server listens, if it does."""
    return next(iter(_listeners(port)), "127.0.0.1"), port


def unreachable(own_address: Address, path: str) -> Iterator[str]:
    """Yields a problem unless the server answers at the container's own address, where a client would come."""
    try:
        send(own_address, path)
    except NETWORK_ERRORS as error:
        where = " and ".join(_listeners(own_address[1]))
        yield (
            f"the server {f'listens on {where} only' if where else f'answers on loopback only ({error})'}, "
            "so nothing outside its container reaches it. Have it listen on 0.0.0.0, or, if a proxy beside it "
            "is its only client, give the stage `accepts: [loopback]`."
        )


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
