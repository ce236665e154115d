"""An image's own entry point in a pod, with its client in a second container."""

import contextlib
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence

from imagegate.engine.containers import Finished
from imagegate.image.inspect.probing import ProbeRun
from imagegate.verify.executors.kubernetes.container import Container, ContainerEnded
from imagegate.verify.executors.kubernetes.probes import courier
from imagegate.verify.executors.kubernetes.status import State
from imagegate.verify.executors.protocol import Probe

# Every container can write there, whatever its user and root are. The archive's copy is brief.
_PACKED = "/tmp/.imagegate-folder.tar"
_POLL_SECONDS = 0.1


class PodServer:
    """A `Server`. That protocol says what its methods return."""

    address: str
    _server: Container
    _client: Container

    def __init__(self, start: Callable[[], Sequence[Container]]) -> None:
        """`start` returns the server's container and the client's, once both have started."""
        self._start = start
        self._ended: State | None = None
        self._had_memory_kill = self._has_client = False

    def start(self) -> str | None:
        self._server, self._client = self._start()
        pod = self._server.job.pod()
        self.address, ended = pod.status.pod_ip, pod.container(self._server.name).state.terminated
        return ended.message if ended and ended.reason == "StartError" else None

    def ask(self, client: Probe, seconds: float) -> ProbeRun:
        run = self._client.run(client, seconds, lambda: not self._look())
        self._has_client = not self._client.job.pod().container(self._client.name).state.terminated
        return run

    def is_running(self) -> bool:
        is_running = self._look()
        # A node that evicts a pod or shuts down stops the containers first, and says so later. It stops both, so a
        # client that still answers shows that what the server did up to now was its own doing.
        if self._has_client:
            self._client.ask(courier.had_memory_kill)
        self._server.job.pod()
        return is_running

    def written_files(self) -> set[str]:
        return set(self._server.ask(courier.written_files))

    @contextlib.contextmanager
    def folder(self, path: str) -> Iterator[tarfile.TarFile]:
        self._server.ask(courier.pack, folder=path, path=_PACKED)
        with tempfile.TemporaryFile() as file:
            self._server.fetch(_PACKED, file)
            file.seek(0)
            with tarfile.open(fileobj=file) as archive:
                yield archive

    def stop(self, seconds: float) -> bool:
        with contextlib.suppress(ContainerEnded):
            self._server.ask(courier.terminate)
        deadline = time.monotonic() + seconds
        while self._look() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return not self.is_running()

    def ending(self) -> Finished:
        if not self.is_running() and self._ended:
            ending = self._server.ending(self._ended)
            return Finished(
                ending.status, ending.log, out_of_memory=ending.out_of_memory or self._had_memory_kill
            )
        return Finished(0, self._server.job.log(self._server.name), out_of_memory=self._had_memory_kill)

    def _look(self) -> bool:
        """Returns whether the server's container answers. The pod's status would tell only a second later."""
        if not self._ended:
            try:
                self._had_memory_kill = self._server.ask(courier.had_memory_kill)
            except ContainerEnded as ended:
                self._ended = ended.state
        return not self._ended
