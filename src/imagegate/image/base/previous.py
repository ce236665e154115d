"""What can still be known of the base that the pins name, without pulling or building it again."""

from imagegate.config.overlay_pins import base_hashes
from imagegate.config.pins import BasePin, Pins
from imagegate.config.variant import VariantConfig
from imagegate.engine.client import Engine, Image
from imagegate.engine.files import ImageFiles
from imagegate.errors import BadInput
from imagegate.host import blobs
from imagegate.image.inspect.survey import Surveyor, download
from imagegate.image.names import recipe_name
from imagegate.reference import Reference
from imagegate.registry.client import Client


def find_image(engine: Engine, pin: BasePin) -> Image | None:
    """Returns the pinned base if the engine has it, even if its tag or recipe means another image by now."""
    if pin.recipe and pin.hash:
        return engine.inspect(str(recipe_name(pin.recipe, pin.hash)))
    if pin.reference and pin.digest:
        return engine.inspect(str(Reference.parse(pin.reference).with_digest(pin.digest)))
    return engine.inspect(str(pin.id))


def pinned_files(engine: Engine, pins: Pins, image: Image | None) -> dict[str, blobs.Blob | None]:
    """Returns each touched file as it was pinned, from the cache or the image. One that neither has is left out."""
    hashes = base_hashes(pins.overlays)
    files = {path: blobs.cached(digest) if digest else None for path, digest in hashes.items()}
    if image:
        lacking = [
            path for path in hashes if hashes[path] and files[path] is None and pins.locations.get(path)
        ]
        with ImageFiles(engine, image) as in_image:
            files |= {path: download(in_image, pins.locations[path][0]) for path in lacking}
    return {path: blob for path, blob in files.items() if blobs.hash_of(blob) == hashes[path]}


def packages_of(engine: Engine, config: VariantConfig, image: Image) -> dict[str, str] | None:
    """Returns the base's package versions, or None if it lacks the variant's Python, which a template may install."""
    surveyor = Surveyor.of(engine, image, config.python, config.environment(image.env))
    try:
        return surveyor.survey(packages=True).packages
    except BadInput:
        return None


def tag_digest(pin: BasePin) -> str | None:
    """Returns the digest that the pinned tag has in its registry now, or None if it is gone. It pulls nothing."""
    reference = Reference.parse(str(pin.reference))
    manifest = Client(reference).manifest(reference.digest or reference.tag or "latest")
    if manifest is None:
        return None
    # Podman records the digest of the platform's image, where Docker records that of the index.
    return pin.digest if any(child.digest == pin.digest for child in manifest.children) else manifest.digest
