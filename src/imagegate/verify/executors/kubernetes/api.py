"""One namespace of a cluster, through the official client's configuration, connections and sockets.

Its generated models are not used: they take seconds to import, and lag behind the server's fields.
"""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3

from imagegate.config.cluster import ClusterAddress
from imagegate.errors import Unavailable
from imagegate.verify.executors.protocol import NotRun

_GROUPS = {"jobs": "apis/batch/v1", "networkpolicies": "apis/networking.k8s.io/v1"}
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT = urllib3.Timeout(connect=10, read=30)
_RETRY_SECONDS = 0.5
# A server that has just started refuses everyone, until it has read its accounts and roles.
_WAKING_SECONDS = 15


class Denied(NotRun):
    """The API server understood a request, and said no."""

    def __init__(self, code: int, problem: str) -> None:
        advice = "Log in to the cluster again, or compare your Role with the manual's: imagegate doctor"
        super().__init__(problem, remedy=advice if code in (401, 403) else "")
        self.code = code


class Broken(Exception):
    """A connection failed, and another may work."""


@dataclass(frozen=True)
class Patience:
    """For how long a request is repeated while the API server does not answer, and what ends that early."""

    seconds: float = 0
    stopping: threading.Event = field(default_factory=threading.Event)


ONE_TRY = Patience()


class ExecStream:
    """The standard input and output of a command in a container. Any failure is raised as `Broken`."""

    def __init__(self, socket: Any, errors: tuple[type[Exception], ...]) -> None:
        self._socket, self._errors = socket, errors
        self._complaints = b""

    def send(self, data: bytes) -> None:
        """Writes to the command's input."""
        try:
            self._socket.send_binary(b"\0" + data)
        except self._errors as error:
            raise Broken(str(error)) from error

    def receive(self) -> bytes:
        """Returns the next piece of its output."""
        try:
            # The first byte names the stream: 1 is output, 2 is errors, and 3 says how the command ended.
            while (frame := self._socket.recv()) and frame[0] != 1:
                self._complaints = (self._complaints + frame[1:])[-500:]
        except self._errors as error:
            raise Broken(str(error)) from error
        if not frame:
            raise Broken(self._complaints.decode(errors="replace") or "the connection was closed")
        return bytes(frame[1:])

    def close(self) -> None:
        """Drops the connection, with no wait for the other side."""
        with contextlib.suppress(*self._errors):
            self._socket.send_close()
        self._socket.shutdown()


class Cluster:
    """A connection to one namespace. Several threads use it at once."""

    def __init__(self, address: ClusterAddress, configuration: Any, pool: urllib3.PoolManager) -> None:
        self.address = address
        self._configuration, self._pool = configuration, pool
        self._last_outage = -float("inf")

    def path(self, resource: str) -> str:
        """Returns the path of something in the namespace, such as `jobs` or `pods/NAME/log`."""
        group = _GROUPS.get(resource.partition("/")[0], "api/v1")
        return f"/{group}/namespaces/{self.address.namespace}/{resource}"

    def request(
        self, method: str, path: str, body: object = None, patience: Patience = ONE_TRY, **query: object
    ) -> bytes:
        """Returns the answer's body. Raises `Denied`, or `NotRun` once the patience is spent."""
        deadline = time.monotonic() + patience.seconds
        while True:
            try:
                with self._answer(method, path, body, query) as answer:
                    return answer.read()
            except Broken as error:
                if time.monotonic() >= deadline or patience.stopping.wait(_RETRY_SECONDS):
                    raise NotRun(
                        f"the API server of {self.address} does not answer",
                        details=[str(error)],
                        remedy="Check the cluster and your way to it: imagegate doctor",
                    ) from error

    def watch(self, path: str, seconds: int, **query: object) -> Iterator[bytes]:
        """Yields each object as it is now, and then after each change, until the time is up or the watch breaks.

        Every watch starts from the present state, so the next one misses nothing that still holds.
        """
        try:
            with self._answer("GET", path, None, {**query, "watch": 1, "timeoutSeconds": seconds}) as answer:
                for line in answer:
                    event = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
                    if bytes(event["type"]) == b'"ERROR"':
                        raise Broken(line.decode(errors="replace"))
                    yield bytes(event["object"])
        except (Broken, msgspec.DecodeError):
            time.sleep(_RETRY_SECONDS)

    def execute(self, pod: str, container: str, argv: Sequence[str]) -> ExecStream:
        """Starts a command in a container. Raises `Broken` or `Denied`."""
        import websocket
        from kubernetes.stream import ws_client

        websocket.setdefaulttimeout(_TIMEOUT.read_timeout)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        query = urlencode({"container": container, "command": argv, **streams}, doseq=True)
        url = ws_client.get_websocket_url(f"{self._host}{self.path(f'pods/{pod}/exec')}?{query}")
        errors = (websocket.WebSocketException, OSError)
        try:
            return ExecStream(ws_client.create_websocket(self._configuration, url, self._login()), errors)
        except websocket.WebSocketBadStatusException as error:
            if error.status_code in (401, 403):
                raise self._failure(
                    error.status_code, error.resp_body or b"pods/exec is forbidden"
                ) from error
            # The container may have ended, or be out of the API server's reach for now.
            raise Broken(_message(error.resp_body or str(error).encode())) from error
        except errors as error:
            self._last_outage = time.monotonic()
            raise Broken(str(error)) from error

    @property
    def _host(self) -> str:
        return str(self._configuration.host).rstrip("/")

    def _login(self) -> dict[str, str]:
        """Asked anew each time, which renews a token that has run out."""
        return {each["key"]: each["value"] for each in self._configuration.auth_settings().values()}

    @contextlib.contextmanager
    def _answer(
        self, method: str, path: str, body: object, query: Mapping[str, object]
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            with self._pool.request(
                method,
                f"{self._host}{path}?{urlencode(query)}",
                body=None if body is None else msgspec.json.encode(body),
                headers={**self._login(), "Content-Type": kind},
                timeout=_TIMEOUT,
                retries=False,
                preload_content=False,
            ) as answer:
                if answer.status >= 300:
                    raise self._failure(answer.status, answer.read())
                yield answer
        except (urllib3.exceptions.HTTPError, OSError) as error:
            self._last_outage = time.monotonic()
            raise Broken(f"{self._host}: {error.__cause__ or error}") from error

    def _failure(self, code: int, body: bytes) -> Exception:
        is_waking = code in (401, 403) and time.monotonic() - self._last_outage < _WAKING_SECONDS
        if code >= 500 or code == 429 or is_waking:
            return Broken(f"status {code}: {_message(body)}")
        return Denied(code, f"{self.address} refused a request: {_message(body)}")


def _message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body)["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return body[:300].decode(errors="replace")


@cache
def connect(address: ClusterAddress) -> Cluster:
    """Returns the namespace, as the kubeconfig or else this pod's own account reaches it. Nothing is sent yet."""
    try:
        from kubernetes import client
    except ImportError as error:
        raise Unavailable(
            "stages on Kubernetes need its Python client",
            remedy="Install it: pip install 'kubernetes>=37'",
        ) from error
    configuration = client.Configuration()
    configuration.connection_pool_maxsize = 64
    # It warns of each connection beyond those that it keeps.
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
    resolved = _configure(address, configuration)
    return Cluster(resolved, configuration, client.rest.RESTClientObject(configuration).pool_manager)


def _configure(address: ClusterAddress, configuration: Any) -> ClusterAddress:
    """Returns the address with nothing left out."""
    from kubernetes import config

    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    has_file = any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep))
    try:
        if not (address.context or has_file) and os.environ.get("KUBERNETES_SERVICE_HOST"):
            config.load_incluster_config(configuration)
            return ClusterAddress("", address.namespace or _OWN_NAMESPACE.read_text().strip())
        merged = config.kube_config.KubeConfigMerger(files).config
        if merged is None:
            raise FileNotFoundError("there is no such file")
        loader = config.kube_config.KubeConfigLoader(merged, address.context or None, config_base_path=None)
        loader.load_and_set(configuration)
        context = loader.current_context
        return ClusterAddress(
            context["name"], address.namespace or context["context"].get("namespace", "default")
        )
    except Exception as error:  # the client lets through whatever a malformed file causes
        wanted = f"the context '{address.context}'" if address.context else "the current context"
        raise Unavailable(
            f"cannot load {wanted} from the kubeconfig {files}",
            details=[str(error)],
            remedy="Set KUBECONFIG, or name a context that `kubectl config get-contexts` lists.",
        ) from error
