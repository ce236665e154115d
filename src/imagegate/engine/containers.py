"""Containers that leave nothing behind. Files go in and out through the API, so the engine may be remote."""

import contextlib
import io
import math
import os
import shutil
import socket
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import docker
import requests
from docker.types import DeviceRequest, LogConfig, Mount

from imagegate.engine.client import Engine, Image
from imagegate.errors import Unavailable
from imagegate.host.daemon import process_identity

OWNER_LABEL = "dev.imagegate.owner"
# Inputs appear under WORK. What the container writes into OUTPUT comes back.
WORK = "/.imagegate"
OUTPUT = f"{WORK}/out"
LARGEST_OUTPUT = 64 << 20
LONGEST_LOG = 256 << 10
# With no network, engines leave a container's own name unresolved, and torch.distributed looks it up. The address
# stands in for the one that a deployed container has: it is not 127.0.0.1, so a server bound to that misses it.
HOST_NAME, HOST_ADDRESS = "imagegate", "127.73.71.1"


@dataclass(frozen=True)
class Gpus:
    """One way of handing GPUs to a container."""

    runtime: str | None = None
    # (driver, device ids), as `--gpus` and CDI ask for them.
    request: tuple[str, tuple[str, ...]] | None = None
    files: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """The settings of one container."""

    image: Image
    # In place of the image's entry point and command. With None, the image's own entry point runs.
    argv: Sequence[str] | None
    # In place of the command, when the image's own entry point runs.
    args: Sequence[str] | None = None
    # Paths below WORK.
    inputs: Mapping[str, bytes] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    workdir: str | None = None
    timeout: float = 900
    memory: str | None = None
    shm_size: str | None = None
    # (source, target), read-only.
    mounts: Sequence[tuple[str, str]] = ()
    gpus: Gpus = Gpus()
    network: str = "none"
    # The root is read-only, and /tmp is empty and writable.
    read_only: bool = False

    @property
    def host_name(self) -> str | None:
        """Returns the container's host name, or None where the network brings a name of its own."""
        return HOST_NAME if self.network == "none" else None


@dataclass(frozen=True)
class Finished:
    """How a container or a command ended."""

    # None if it never started, in which case `log` says why.
    status: int | None
    log: str
    # Paths below OUTPUT.
    outputs: Mapping[str, bytes] = field(default_factory=dict)
    timed_out: bool = False
    out_of_memory: bool = False


class Container:
    """One container of an engine."""

    def __init__(self, engine: Engine, identifier: str) -> None:
        self.engine = engine
        self.id = identifier

    def start(self) -> str | None:
        """Starts it, and returns None, or the engine's reason if it would not start."""
        with self.engine.doing("start a container"):
            try:
                self.engine.api.start(self.id)
            except docker.errors.APIError as error:
                return str(error.explanation)
        return None

    def state(self) -> Mapping[str, Any]:
        """Returns the engine's `State` of it."""
        with self.engine.doing("inspect a container"):
            return dict(self.engine.api.inspect_container(self.id)["State"])

    def is_running(self) -> bool:
        """Returns whether its first process is alive."""
        return bool(self.state()["Running"])

    def ending(self) -> Finished:
        """Returns its exit status and its log so far, and whether any of its processes was killed for memory."""
        state = self.state()
        return Finished(state["ExitCode"], self.log(), out_of_memory=bool(state.get("OOMKilled")))

    def wait(self, seconds: float, give_up: Callable[[], bool] | None = None) -> bool:
        """Waits, and returns whether it ended in that time."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not (give_up and give_up()):
            # A time-out here and a dead engine raise the same errors; `state` tells them apart.
            with contextlib.suppress(requests.RequestException):
                self.engine.api.wait(self.id, timeout=1 if give_up else math.ceil(left))
            if not self.is_running():
                return True
        return False

    def signal(self, name: str) -> None:
        """Sends the signal to its first process, if that is still alive."""
        # It may have ended by itself in the meantime.
        with self.engine.doing("signal a container"), contextlib.suppress(docker.errors.APIError):
            self.engine.api.kill(self.id, name)

    def log(self) -> str:
        """Returns the end of its output."""
        with self.engine.doing("read a container's log"):
            data: bytes = self.engine.api.logs(self.id, tail=5000)
        return data[-LONGEST_LOG:].decode(errors="replace")

    def unpack(self, tar: Iterator[bytes]) -> None:
        """Unpacks an archive of any size onto its root."""
        with self.engine.doing("copy files into a container"):
            self.engine.api.put_archive(self.id, "/", filter(None, tar))

    def download(self, path: str, destination: Path) -> None:
        """Copies one of its regular files to the host, in flat memory."""
        stream = self.engine.tar_stream(f"containers/{self.id}/archive", path=path)
        with (
            self.engine.doing(f"read {path} from a container"),
            stream as archive,
            destination.open("wb") as file,
        ):
            shutil.copyfileobj(archive.extractfile(next(iter(archive))) or io.BytesIO(), file, 1 << 20)

    def outputs(self) -> dict[str, bytes]:
        """Returns the files in OUTPUT. They are never unpacked, so no path from a container reaches the host."""
        packed = io.BytesIO()
        with self.engine.doing("read a container's results"):
            try:
                for block in self.engine.api.get_archive(self.id, OUTPUT)[0]:
                    if packed.write(block) and packed.tell() > LARGEST_OUTPUT:
                        raise Unavailable(
                            f"a container left more than {LARGEST_OUTPUT >> 20} MiB in {OUTPUT}",
                            remedy="Have it write only its results there.",
                        )
            except docker.errors.NotFound:
                return {}
        packed.seek(0)
        with tarfile.open(fileobj=packed) as archive:
            return {name.partition("/")[2]: data for name, data in regular_files(archive)}


def regular_files(archive: tarfile.TarFile) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the bytes of each regular file. Links are not followed."""
    for member in archive:
        if member.isfile() and (content := archive.extractfile(member)):
            yield member.name, content.read()


@contextmanager
def created(engine: Engine, job: Job) -> Iterator[Container]:
    """Yields a container that has its inputs and has not started. It is removed when the block ends."""
    # Nothing can be copied onto a read-only root, even before the start.
    in_volume = job.read_only and bool(job.inputs)
    with engine.doing("create a container"):
        identifier = engine.api.create_container(
            job.image.handle,
            entrypoint=None if job.argv is None else list(job.argv),
            command=None if job.args is None else list(job.args),
            environment={**job.gpus.env, **job.env},
            user=job.user,
            working_dir=job.workdir,
            hostname=job.host_name,
            volumes=[WORK] if in_volume else None,
            labels={OWNER_LABEL: _owner()},
            healthcheck={"test": ["NONE"]},
            host_config=host_config(engine, job),
            # The proxies of ~/.docker/config.json are not part of the image that is being judged.
            use_config_proxy=False,
        )["Id"]
    try:
        if job.inputs:
            with engine.doing("copy files into a container"):
                place = WORK if in_volume else "/"
                engine.api.put_archive(identifier, place, _archive(job.inputs, place))
        yield Container(engine, identifier)
    finally:
        _remove(engine, identifier)


def run(engine: Engine, job: Job, give_up: Callable[[], bool] | None = None) -> Finished:
    """Returns how the job ended. It is killed when its time is up, or as soon as `give_up` says so."""
    with created(engine, job) as container:
        if refusal := container.start():
            return Finished(None, refusal)
        ended = container.wait(job.timeout, give_up)
        if not ended:
            container.signal("SIGKILL")
            container.wait(30)
        outputs = container.outputs() if ended and job.inputs else {}
        return replace(container.ending(), outputs=outputs, timed_out=not ended)


def has_volume(engine: Engine, name: str) -> bool:
    """Returns whether the volume exists. Asked to mount one that does not, an engine makes an empty one."""
    with engine.doing("list its volumes"):
        return any(volume["Name"] == name for volume in engine.api.volumes()["Volumes"] or ())


def shares_files(engine: Engine) -> bool:
    """Returns whether a path means the same file to the engine as to this process."""
    return engine.host.startswith("unix://") and engine.info.get("Name") == socket.gethostname()


def remove_own(engine: Engine) -> None:
    """Removes the containers that this process made."""
    with contextlib.suppress(Unavailable):
        for identifier, owner in _owned(engine):
            if owner == _owner():
                _remove(engine, identifier)


def remove_orphans(engine: Engine) -> None:
    """Removes what a killed command of this machine left. Another machine's are for it to judge."""
    for identifier, owner in _owned(engine):
        machine, _, identity = owner.partition("|")
        pid = identity.partition(" ")[0]
        if machine == _machine() and pid.isdigit() and process_identity(int(pid)) != identity:
            _remove(engine, identifier)


def _owned(engine: Engine) -> list[tuple[str, str]]:
    with engine.doing("list containers"):
        listed = engine.api.containers(all=True, filters={"label": OWNER_LABEL})
    return [(container["Id"], container["Labels"][OWNER_LABEL]) for container in listed]


def _remove(engine: Engine, identifier: str) -> None:
    # If this fails, the next command finds an orphan and removes it.
    with contextlib.suppress(Unavailable), engine.doing("remove a container"):
        engine.api.remove_container(identifier, force=True, v=True)


@cache
def _machine() -> str:
    """Process ids mean something only within one PID namespace."""
    try:
        return f"{socket.gethostname()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()


def _owner() -> str:
    return f"{_machine()}|{process_identity(os.getpid())}"


def host_config(engine: Engine, job: Job) -> Any:
    """Returns the job's settings as the engine's `HostConfig`."""
    mounts = [*job.mounts, *((folder, folder) for folder in job.gpus.folders)]
    needs_tmp = job.read_only and not any(target.rstrip("/") == "/tmp" for _, target in mounts)
    requests_ = []
    if job.gpus.request:
        driver, devices = job.gpus.request
        capabilities = [] if driver == "cdi" else [["gpu"]]
        requests_.append(DeviceRequest(driver=driver, device_ids=list(devices), capabilities=capabilities))
    return engine.api.create_host_config(
        network_mode=job.network,
        extra_hosts={job.host_name: HOST_ADDRESS} if job.host_name else None,
        read_only=job.read_only,
        # Engines default to noexec, and Triton loads what it compiles there.
        tmpfs={"/tmp": "rw,exec,mode=1777"} if needs_tmp else None,
        mem_limit=job.memory,
        memswap_limit=job.memory,
        shm_size=job.shm_size,
        mounts=[
            Mount(target, source, "bind" if source.startswith("/") else "volume", read_only=True)
            for source, target in mounts
        ],
        runtime=job.gpus.runtime,
        devices=list(job.gpus.files) or None,
        device_requests=requests_ or None,
        # The engine's own driver may keep no log to read, or let one fill the disk.
        log_config=LogConfig(type="json-file", config={"max-size": "8m", "max-file": "2"}),
    )


def _archive(inputs: Mapping[str, bytes], place: str) -> bytes:
    """To unpack in `place`. Readable by any user, with an output folder that any user can write."""
    files = {PurePosixPath(WORK, name): data for name, data in inputs.items()}
    folders = {parent for path in files for parent in path.parents if parent.name} | {PurePosixPath(OUTPUT)}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for folder in sorted(folders - {PurePosixPath(place)}):
            entry = tarfile.TarInfo(str(folder.relative_to(place)))
            entry.type, entry.mode = tarfile.DIRTYPE, 0o777 if str(folder) == OUTPUT else 0o755
            archive.addfile(entry)
        for path, data in files.items():
            entry = tarfile.TarInfo(str(path.relative_to(place)))
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
