"""A variant's pinned base as an image to build on, with no pull where its registry can describe it."""

from functools import partial

from imagegate import console
from imagegate.config.pins import BasePin
from imagegate.config.variant import RecipeBase
from imagegate.engine.client import Image
from imagegate.engine.connect import connect, connect_if_running
from imagegate.errors import BadInput, Unavailable
from imagegate.host.process import host_architecture
from imagegate.image.base.resolve import obtain_base, pin_base
from imagegate.image.oci.held import HeldImage
from imagegate.image.oci.image import EngineAccess, OciImage
from imagegate.image.oci.pullable import PullableImage
from imagegate.image.variant import Variant
from imagegate.reference import Reference


def engine_access(variant: Variant) -> EngineAccess:
    """Returns the way to the engine that builds the variant."""
    runs_on = variant.config.runs_on
    return EngineAccess(partial(connect, runs_on), partial(connect_if_running, runs_on))


def open_base(variant: Variant, pin: BasePin | None = None) -> OciImage:
    """Returns the pinned base, or the builder that `pin` names, for the variant's platform.

    One that is local, or a recipe's, takes an engine at once.
    """
    access, pin, trouble = engine_access(variant), pin or variant.pins.base, None
    if pin.reference and pin.digest:
        reference, wanted = Reference.parse(pin.reference).with_digest(pin.digest), variant.architecture
        try:
            return PullableImage(
                access, reference, wanted or own_architecture(access), is_declared=bool(wanted)
            )
        except Unavailable as error:
            # The engine may have the base already, or a mirror or a proxy of its own. It would take its own platform.
            if wanted not in ("", own_architecture(access)):
                raise
            trouble = error
    base = obtain_base(variant.repository, access.connect(), pin, variant.name, variant.architecture)
    if variant.architecture not in ("", base.image.architecture):
        raise BadInput(
            f"the image {base.name} is for linux/{base.image.architecture}, and not for {variant.platform}",
            remedy=f"Name an index in a registry, or a recipe, or correct `platforms` in {variant.described_in}.",
        )
    if trouble:
        console.warn(f"the base is taken from the engine, so its layers get new digests: {trouble.problem}")
    return HeldImage(access.connect(), base.image, base.name)


def open_builder(variant: Variant, named: str | RecipeBase) -> Image:
    """Returns a builder image for the variant's platform, in the variant's engine."""
    return open_base(variant, pin_base(variant.repository, engine_access(variant).connect, named)).in_engine()


def own_architecture(access: EngineAccess) -> str:
    """Returns the architecture of the engine, or of this machine if none runs."""
    return engine.architecture if (engine := access.find_running()) else host_architecture()
