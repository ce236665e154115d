"""What can still be known of the base that the pins name, without pulling or building it again."""

from imagegate.config.overlay_pins import base_hashes
from imagegate.config.pins import BasePin, Pins
from imagegate.config.variant import VariantConfig
from imagegate.engine.client import Engine, Image
from imagegate.engine.files import ImageFiles
from imagegate.errors import BadInput
from imagegate.hashing import sha256
from imagegate.host import storage
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.names import local_name
from imagegate.reference import Reference
from imagegate.registry.client import Client


def find_image(engine: Engine, pin: BasePin) -> Image | None:
    """By what the pin holds, since the tag and the recipe's files may stand for another image by now."""
    if pin.recipe and pin.hash:
        return engine.inspect(str(local_name(f"base/{pin.recipe.lower()}", pin.hash)))
    if pin.reference and pin.digest:
        return engine.inspect(str(Reference.parse(pin.reference).with_digest(pin.digest)))
    return engine.inspect(str(pin.id))


def pinned_files(engine: Engine, pins: Pins, image: Image | None) -> dict[str, bytes | None]:
    """Each touched file as it was pinned, from the cache or the image. One that neither has is left out."""
    hashes = base_hashes(pins.overlays)
    files: dict[str, bytes | None] = {path: None for path, digest in hashes.items() if digest is None}
    files |= {path: data for path, d in hashes.items() if d and (data := storage.load_blob(d)) is not None}
    if image and (lacking := [path for path in hashes if path not in files and pins.locations.get(path)]):
        with ImageFiles(engine, image) as in_image:
            read = {path: in_image.read(pins.locations[path][0]) for path in lacking}
        files |= {
            path: data for path, data in read.items() if data is not None and sha256(data) == hashes[path]
        }
    return files


def packages_of(engine: Engine, config: VariantConfig, image: Image) -> dict[str, str] | None:
    """None for a base that lacks the variant's Python, as one does whose template installs it."""
    try:
        return (
            Surveyor(engine, image, config.python, config.environment(image.env))
            .survey(packages=True)
            .packages
        )
    except BadInput:
        return None


def tag_digest(pin: BasePin) -> str | None:
    """What the pinned tag names in its registry now: one request, and no layer. None if the tag is gone."""
    reference = Reference.parse(str(pin.reference))
    manifest = Client(reference).manifest(reference.digest or reference.tag or "latest")
    if manifest is None:
        return None
    # Podman records the digest of the platform's image, where Docker records that of the index.
    return pin.digest if any(child.digest == pin.digest for child in manifest.children) else manifest.digest
