"""Running an image for another processor than the engine's, which takes an emulator that the kernel knows."""

from imagegate.engine.client import Engine, Image
from imagegate.engine.containers import Finished
from imagegate.errors import Unavailable


def is_emulated(engine: Engine, image: Image) -> bool:
    """Returns whether the image is for another processor than the engine's."""
    return image.architecture != engine.architecture


def lacks_emulator(engine: Engine, image: Image, finished: Finished) -> bool:
    """Returns whether a container ended so because nothing here can run its programs."""
    return is_emulated(engine, image) and finished.status != 0 and "exec format error" in finished.log.lower()


def no_emulator(engine: Engine, image: Image) -> Unavailable:
    """Returns the error for that."""
    return Unavailable(
        f"the engine at {engine.host} is for linux/{engine.architecture}, and cannot run linux/{image.architecture}",
        remedy="Give that platform a `runs_on` under `platforms`, or install an emulator, such as qemu-user-static.",
    )
