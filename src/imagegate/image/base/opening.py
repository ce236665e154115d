"""A variant's pinned base as an image to build on, with no pull where its registry can describe it."""

import platform
from functools import partial

from imagegate import console
from imagegate.engine.connect import connect, connect_if_running
from imagegate.errors import Unavailable
from imagegate.image.base.resolve import obtain_base
from imagegate.image.oci.held import HeldImage
from imagegate.image.oci.image import EngineAccess, OciImage
from imagegate.image.oci.pullable import PullableImage
from imagegate.image.variant import Variant
from imagegate.reference import Reference

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def engine_access(variant: Variant) -> EngineAccess:
    """Returns the way to the engine that builds the variant."""
    runs_on = variant.config.runs_on
    return EngineAccess(partial(connect, runs_on), partial(connect_if_running, runs_on))


def open_base(variant: Variant) -> OciImage:
    """Returns the pinned base. One that is local, or a recipe's, takes an engine at once."""
    access, pin, trouble = engine_access(variant), variant.pins.base, None
    if pin.reference and pin.digest:
        reference = Reference.parse(pin.reference).with_digest(pin.digest)
        try:
            return PullableImage(access, reference, own_architecture(access), is_declared=False)
        except Unavailable as error:
            # The engine may have the base already, or a mirror or a proxy of its own.
            trouble = error
    base = obtain_base(variant.repository, access.connect(), pin, variant.name)
    if trouble:
        console.warn(f"the base is taken from the engine, so its layers get new digests: {trouble.problem}")
    return HeldImage(access.connect(), base.image, base.name)


def own_architecture(access: EngineAccess) -> str:
    """Returns the architecture of the engine, or of this machine if none runs."""
    engine = access.find_running()
    return (
        str(engine.version["Arch"]) if engine else _ARCHITECTURES.get(platform.machine(), platform.machine())
    )
