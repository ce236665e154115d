"""Moving an image between two engines that share nothing, as a stream.

The classic store and Podman name an image by its config's digest, and the containerd store by its manifest's. The
config lists the digest of each layer's files, so images with one config are the same in any store.
"""

import threading
from dataclasses import replace

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.store import content
from imagegate.errors import Unavailable
from imagegate.reference import Reference

# Under this name a store that gives its own IDs is asked for an image again, and `clean` finds what was sent.
_RECEIVED = "localhost/imagegate/received"
_one_at_a_time = threading.Lock()


def ensure_present(image: Image, source: Engine, destination: Engine) -> Image:
    """Returns the image as `destination` has it, under its own ID, and sends it there first if need be."""
    with _one_at_a_time:
        there = destination.inspect(image.handle) or _find_or_send(image, source, destination)
    return replace(there, id=image.id, engine_id=there.id)


def _find_or_send(image: Image, source: Engine, destination: Engine) -> Image:
    config = _config_digest(source, image)
    name = Reference.parse(f"{_RECEIVED}:{config.removeprefix('sha256:')[:16]}")

    def same(candidate: str) -> Image | None:
        found = destination.inspect(candidate)
        return found if found and _config_digest(destination, found) == config else None

    if there := same(config) or same(str(name)):
        return there
    with console.step(f"Sending the image {image.short_id} to {destination.host}"):
        with source.doing(f"export {image.short_id}"):
            archive = source.api.get_image(image.handle)
        loaded = destination.load(archive, f"the image {image.short_id}")
    if (there := next(filter(None, map(same, [config, *loaded])), None)) is None:
        raise Unavailable(
            f"the engine at {destination.host} does not show that it has the image {image.short_id}",
            remedy="With the containerd image store, an engine needs Docker 28 or later for that. "
            "Or push the image, and run `verify --image=REF` on that host.",
        )
    destination.tag(there, name)
    return there


def _config_digest(engine: Engine, image: Image) -> str:
    manifest = content.manifest_of(engine, image)
    return manifest.config.digest if manifest else image.handle
