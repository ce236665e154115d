"""Finding a way to give a container GPUs, by trying each and counting what arrives."""

from collections.abc import Iterator
from dataclasses import dataclass

from imagegate.config.variant import Device, SearchPath
from imagegate.engine.client import Engine, Image
from imagegate.engine.containers import Gpus, Job
from imagegate.errors import Unavailable
from imagegate.image.inspect.probing import run_probe

NVIDIA = Device(
    runtime="nvidia",
    visible_variable="NVIDIA_VISIBLE_DEVICES",
    cdi="nvidia.com/gpu",
    resource="nvidia.com/gpu",
    files=("/dev/nvidia{index}", "/dev/nvidiactl", "/dev/nvidia-uvm"),
    driver_folders=("/usr/local/nvidia",),
    driver_env={"LD_LIBRARY_PATH": SearchPath(append=("/usr/local/nvidia/lib64",))},
)


@dataclass(frozen=True)
class Offer:
    """The way in which an engine gives a container GPUs, if it has one."""

    # None if no way gave enough GPUs.
    gpus: Gpus | None
    # The device for the evidence, or else why each way failed.
    description: str


def find_gpus(engine: Engine, image: Image, python: str, device: Device | None, count: int) -> Offer:
    """Returns the first way in which a container of the image really sees `count` GPUs, or why each failed."""
    device = device or NVIDIA
    tried = []
    for way, gpus in _ways(engine, image, device, tuple(map(str, range(count)))):
        job = Job(image, None, gpus=gpus, timeout=300)
        try:
            run = run_probe(
                engine, job, python, "imagegate.verify.probes.gpus", {"count_with": device.count_with}
            )
        except Unavailable as error:
            # Refused when created: a driver folder is missing, say. A dead engine shows in the next call.
            engine.inspect(image.id)
            tried.append(f"{way}: {' '.join(error.details)}")
            continue
        if run.answered and run.answer["count"] >= count:
            return Offer(gpus, f"{count} x {run.answer['name']} on {engine.info['Name']}")
        seen = f"{run.answer['count']} seen {run.answer['name']}" if run.answered else run.finished.log[-160:]
        tried.append(f"{way}: {' '.join(seen.split())}")
    wanted = "a GPU" if count == 1 else f"{count} GPUs"
    return Offer(None, "\n".join([f"needs {wanted}, and this engine offers none", *tried]))


def _ways(
    engine: Engine, image: Image, device: Device, indexes: tuple[str, ...]
) -> Iterator[tuple[str, Gpus]]:
    if device.runtime and device.runtime in (engine.info.get("Runtimes") or {}):
        visible = {device.visible_variable: ",".join(indexes)} if device.visible_variable else {}
        yield f"the {device.runtime} runtime", Gpus(runtime=device.runtime, env=visible)
    if device.cdi and (engine.info.get("CDISpecDirs") or engine.is_podman):
        yield "CDI", Gpus(request=("cdi", tuple(f"{device.cdi}={index}" for index in indexes)))
    if device.runtime == "nvidia":
        yield "--gpus", Gpus(request=("", indexes))
    if device.files:
        files = dict.fromkeys(file.replace("{index}", index) for index in indexes for file in device.files)
        env = {name: path.around(image.env.get(name, "")) for name, path in device.driver_env.items()}
        yield "device files", Gpus(files=tuple(files), folders=device.driver_folders, env=env)
