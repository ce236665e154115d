"""Pulling an image whole, which the containerd store does not always do."""

from functools import partial

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.engine.store import content
from imagegate.engine.store.loading import load_blobs
from imagegate.reference import Reference
from imagegate.registry.client import Client
from imagegate.registry.credentials import engine_auth
from imagegate.registry.images import platform_images


def pulled(engine: Engine, reference: Reference) -> Image:
    """Returns the image with this digest, which the engine pulls unless it has it."""
    image = engine.inspect(str(reference)) or engine.pull(reference, engine_auth(reference.host))
    if image.layers or not content.has_content_store(engine):
        return image
    # That store fetches no layer whose files it has unpacked from another blob, such as an uncompressed one of ours.
    # It then calls the image incomplete, and shows neither its layers nor its settings.
    client = Client(reference)
    offered = platform_images(client, client.required_manifest(str(reference.digest)))
    own = [each for each in offered if each.architecture == engine.architecture] or offered
    blobs = {
        content.Descriptor(layer.media_type, layer.digest, layer.size): partial(client.stream, layer)
        for each in own[:1]
        for layer in each.manifest.layers
    }
    with console.step(f"Completing {reference}"):
        load_blobs(
            engine, {blob: chunks for blob, chunks in blobs.items() if not content.has_blob(engine, blob)}
        )
    return engine.expect(str(reference), "pull")
