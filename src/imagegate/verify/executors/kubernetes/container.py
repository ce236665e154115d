"""One container of a stage's pod, reached through `exec`. A connection that breaks is made anew."""

import inspect
import io
import json
import tarfile
import time
from collections.abc import Callable, Mapping
from typing import IO, Any

from imagegate.engine.containers import LARGEST_OUTPUT, LONGEST_LOG, OUTPUT, WORK, Finished
from imagegate.image.inspect.probing import ProbeRun, probe_command, probe_inputs, probe_outcome
from imagegate.verify.executors.kubernetes.api import Broken, ExecStream
from imagegate.verify.executors.kubernetes.job import Job
from imagegate.verify.executors.kubernetes.manifest import CALLS, own_python
from imagegate.verify.executors.kubernetes.probes import courier
from imagegate.verify.executors.kubernetes.status import State
from imagegate.verify.executors.protocol import NotRun, Probe

_PIECE = 1 << 20
_RETRY_SECONDS = 0.25
# How Python ends if it cannot run our code at all. Any other status comes from a signal or from the runtime.
_PYTHON_FAILED = (0, 1, 2, 126, 127, 134, 139)
_SOURCE = inspect.getsource(courier).encode()


class ContainerEnded(NotRun):
    """A container has ended that was asked something. Where that may be the image's doing, the caller judges."""

    def __init__(self, name: str, state: State) -> None:
        details = [state.message] if state.message else []
        super().__init__(
            f"the container {name} ended with status {state.exit_code} ({state.reason})", details=details
        )
        self.state = state


class Container:
    """A container that has started. Its methods raise `ContainerEnded`, or `NotRun` for the cluster's trouble."""

    def __init__(self, job: Job, name: str, python: str) -> None:
        self.job, self.name, self._python = job, name, python
        self._stream: ExecStream | None = None
        self._received = bytearray()
        self._calls, self._has_answered = 0, False

    def close(self) -> None:
        """Drops the connection."""
        if self._stream:
            self._stream.close()
        self._stream = None
        self._received.clear()

    def ask(self, function: Callable[..., object], data: bytes = b"", **arguments: object) -> Any:
        """Returns what a function of `probes.courier` returns in the container."""
        header = json.dumps({"name": function.__name__, "arguments": arguments, "size": len(data)})
        broken_since = None
        while True:
            self.job.heed_interruption()
            try:
                return self._exchange(header.encode() + b"\n" + data)
            except Broken as error:
                self.close()
                broken_since = broken_since or time.monotonic()
                if ended := self.job.pod().container(self.name).state.terminated:
                    raise ContainerEnded(self.name, ended) from error
                if time.monotonic() - broken_since > self.job.patience.seconds:
                    raise NotRun(
                        f"the pod {self.job.pod_name} cannot be reached", details=[str(error)]
                    ) from error
                time.sleep(_RETRY_SECONDS + min((time.monotonic() - broken_since) / 10, 2))

    def fetch(self, path: str, file: IO[bytes], most: int | None = None) -> bool:
        """Copies a regular file out, or somewhat more than `most` bytes of it. Returns whether there was one."""
        offset = 0
        while (piece := self.ask(courier.read, path=path, offset=offset, most=_PIECE)) is not None:
            offset += file.write(piece)
            if len(piece) < _PIECE or (most and offset > most):
                return True
        return False

    def deliver(self, archive: IO[bytes], call: Mapping[str, object]) -> str:
        """Hands `probes.holder` its next call, and returns the stem of that call's files."""
        self._calls += 1
        stem, offset = f"{CALLS}/{self._calls}", 0
        archive.seek(0)
        while piece := archive.read(_PIECE):
            self.ask(courier.write, piece, path=f"{stem}.tar", offset=offset)
            offset += len(piece)
        self.ask(courier.write, json.dumps(call).encode(), path=f"{stem}.json", offset=0)
        self.ask(courier.write, path=f"{stem}.go", offset=0)
        return stem

    def run(self, probe: Probe, seconds: float, give_up: Callable[[], bool] = lambda: False) -> ProbeRun:
        """Returns the run of a probe, which is killed when its time is up, or as soon as `give_up` says so."""
        try:
            finished = self._finish(probe, seconds, give_up)
        except ContainerEnded as ended:
            state = ended.state
            is_broken_python = not self._has_answered and state.exit_code in _PYTHON_FAILED
            if not (is_broken_python or state.reason in ("StartError", "OOMKilled")):
                raise
            finished = self.ending(state)
        # An answer counts only from a pod that nothing has disturbed up to now.
        self.job.pod()
        return probe_outcome(finished)

    def ending(self, state: State) -> Finished:
        """Returns how the container ended, as an engine would say it."""
        if state.reason == "StartError":
            return Finished(None, state.message)
        return Finished(state.exit_code, self.job.log(self.name), out_of_memory=state.reason == "OOMKilled")

    def _finish(self, probe: Probe, seconds: float, give_up: Callable[[], bool]) -> Finished:
        call = {"argv": probe_command(self._python, probe.module), "env": dict(probe.env)}
        archive = _archive(probe_inputs(probe.module, probe.request, probe.inputs))
        stem = self.deliver(archive, {**call, "seconds": seconds, "longest_log": LONGEST_LOG})
        while (ended := self.ask(courier.await_file, path=f"{stem}.ended", seconds=1)) is None:
            if give_up():
                self.ask(courier.write, path=f"{stem}.stop", offset=0)
        ending, log, answer = json.loads(ended), io.BytesIO(), io.BytesIO()
        self.fetch(f"{stem}.log", log)
        answered = not ending["timed_out"] and self.fetch(f"{OUTPUT}/answer.json", answer, LARGEST_OUTPUT)
        if answer.tell() > LARGEST_OUTPUT:
            raise NotRun(f"its results are larger than the limit of {LARGEST_OUTPUT >> 20} MiB")
        return Finished(
            ending["status"],
            log.getvalue().decode(errors="replace"),
            {"answer.json": answer.getvalue()} if answered else {},
            timed_out=ending["timed_out"],
            out_of_memory=self.ask(courier.had_memory_kill),
        )

    def _exchange(self, message: bytes) -> Any:
        if self._stream is None:
            # The code goes through the input, since the command is part of a URL.
            argv = own_python(self._python, f"exec(sys.stdin.buffer.read({len(_SOURCE)}))")
            self._stream, message = (
                self.job.cluster.execute(self.job.pod_name, self.name, argv),
                _SOURCE + message,
            )
        self._stream.send(message)
        received = self._received
        while (start := received.find(courier.MARK)) < 0 or (end := received.find(b"\n", start)) < 0:
            received += self._stream.receive()
        reply = json.loads(received[start + len(courier.MARK) : end])
        del received[: end + 1]
        while len(received) < reply["size"]:
            received += self._stream.receive()
        data, self._has_answered = bytes(received), True
        received.clear()
        if "error" in reply:
            raise NotRun(
                f"the pod {self.job.pod_name} could not do as it was asked", details=[reply["error"]]
            )
        return reply.get("value", data)


def _archive(inputs: Mapping[str, bytes]) -> IO[bytes]:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        results = tarfile.TarInfo(OUTPUT.removeprefix(f"{WORK}/"))
        results.type, results.mode = tarfile.DIRTYPE, 0o777
        archive.addfile(results)
        for name, data in inputs.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
    return packed
