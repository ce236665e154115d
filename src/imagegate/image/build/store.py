"""Building a context once: the image that came of it is remembered by ID, which no retagging can change."""

from contextlib import suppress

from imagegate.engine import builder
from imagegate.engine.client import Engine, Image
from imagegate.errors import BadInput, Drift, Unavailable
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.image.build.context import Context
from imagegate.image.build.dockerfile import strict_shell
from imagegate.image.build.dockerfile.parser import parse
from imagegate.image.names import LOCAL_HOST, local_name
from imagegate.image.oci.held import HeldImage
from imagegate.image.oci.image import OciImage
from imagegate.image.variant import Variant
from imagegate.reference import Reference
from imagegate.registry.client import Client

# The role of an image on the way to a release.
SETUP = "setup"


def build_context(variant: Variant, context: Context, base: OciImage, afresh: bool = False) -> HeldImage:
    """Returns the context's image, and builds it only if the engine has none from the same context and images.

    With `afresh` it is built with no cache, and not remembered. Raises Drift unless it stands on `base`.
    """
    engine, start = base.engine, base.in_engine()
    build_args = variant.config.build_args
    others = [name for name in parse(context.dockerfile).images(build_args) if name != base.name]
    key = fingerprint(context.key, start.id, build_args, *(_stands_for(engine, name) for name in others))
    record = storage.cache_dir() / "builds" / fingerprint(engine.host, key)

    def earlier() -> Image | None:
        return engine.inspect(record.read_text()) if record.exists() and not afresh else None

    if (image := earlier()) is None:
        with storage.lock(record, f"building {variant.name}"):
            image = earlier() or _build(engine, variant, context, start, afresh)
            if not afresh:
                storage.write_atomically(record, image.id.encode())
    name = name_of(variant, image, SETUP)
    if (tagged := engine.inspect(str(name))) is None or tagged.id != image.id:
        engine.tag(image, name)
    return HeldImage(engine, image, str(name), below=base)


def _stands_for(engine: Engine, name: str) -> str | None:
    """The image that the builder would take for this name now. Only the base is pinned, so another's tag can move."""
    # What is wrong with the name or its registry is for the builder to say.
    with suppress(BadInput, Unavailable):
        if (reference := Reference.parse(name)).digest:
            return reference.digest
        if held := engine.inspect(name):
            return held.id
        return None if reference.host == LOCAL_HOST else Client(reference).resolve(reference.tag or "latest")
    return None


def _build(engine: Engine, variant: Variant, context: Context, base: Image, no_cache: bool) -> Image:
    config = variant.config
    options = builder.Options(
        build_args=config.build_args,
        secrets=config.secrets,
        builder=config.builder.name if config.builder else None,
        registry_cache=config.builder.cache if config.builder else None,
        network=config.network,
        no_cache=no_cache,
        architecture=base.architecture,
    )
    with storage.scratch_directory() as folder:
        context.write(folder)
        title = f"Building {variant.name}"
        try:
            image = builder.build(
                engine, folder, lambda built: name_of(variant, built, SETUP), title, options
            )
        except BadInput as error:
            refusal = strict_shell.refusal(error, parse(context.dockerfile), variant.described_in)
            if refusal and not config.lenient_shell:
                raise refusal from error
            raise
    if image.layers[: len(base.layers)] != base.layers:
        raise Drift(
            f"the image of {variant.name} was not built on its pinned base",
            details=[f"pinned: {variant.pins.base}"],
            remedy="The template's last stage must start with `FROM {{ base }}`. If it does, the base's tag "
            "moved during the build: run the command again.",
        )
    return image


def name_of(variant: Variant, image: Image, role: str = "") -> Reference:
    """Returns the image's name in the engine. The tag is its ID, so the name never comes to mean another image."""
    return local_name(f"{role}/{variant.name}" if role else variant.name, image.id.removeprefix("sha256:"))
