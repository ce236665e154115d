"""From what a variant names as its base to a pin, and from a pin to an image in the engine."""

from collections.abc import Callable
from dataclasses import dataclass

from imagegate import console
from imagegate.config.pins import BasePin
from imagegate.config.repository import Repository
from imagegate.config.variant import RecipeBase
from imagegate.engine.client import Engine, Image
from imagegate.engine.store.origin import is_served
from imagegate.errors import Drift, Unavailable
from imagegate.image.base.recipes import RecipeSource, build_recipe, load_recipe
from imagegate.image.names import LOCAL_HOST
from imagegate.image.oci import pulling
from imagegate.reference import DOCKER_HUB, Reference
from imagegate.registry.client import Client
from imagegate.registry.credentials import engine_auth


@dataclass(frozen=True)
class Base:
    """A pinned base image that the engine has."""

    image: Image
    # What follows FROM.
    name: str


def pin_base(
    repository: Repository, connect: Callable[[], Engine], named: str | RecipeBase, refresh: bool = False
) -> BasePin:
    """Returns the pin of what `named` stands for now. With `refresh`, a tag pulled before is asked for again."""
    if isinstance(named, RecipeBase):
        return BasePin(recipe=named.recipe, hash=load_recipe(repository, named.recipe).hash)
    if digest := Reference.parse(named).digest:
        return BasePin(reference=named, digest=digest)
    return _pin_without_pulling(connect(), named, refresh) or _pin_by_pulling(connect(), named)


def needs_pull(engine: Engine, named: str | RecipeBase, refresh: bool) -> bool:
    """Returns whether `pin_base` would pull an image."""
    return isinstance(named, str) and _pin_without_pulling(engine, named, refresh) is None


def _pin_without_pulling(engine: Engine, named: str, refresh: bool) -> BasePin | None:
    reference = Reference.parse(named)
    if reference.digest:
        return BasePin(reference=named, digest=reference.digest)
    if (local := engine.inspect(named)) is None:
        if reference.host == LOCAL_HOST:
            raise Unavailable(
                f"the engine at {engine.host} has no image {named}",
                remedy="Build or load it there. For a registry on this machine, write its port: localhost:5000/NAME.",
            )
        return None
    pulled = _digest_in(local, reference)
    # Podman keeps its own builds under `localhost`, and gives them a digest.
    if not pulled or reference.host == LOCAL_HOST:
        return BasePin(reference=named, id=local.id)
    if pulled == local.id and not is_served(engine, local, reference, engine_auth(reference.host)):
        console.warn(
            f"{reference.host} does not serve the engine's {named}, so it is pinned as a local image. "
            f"For the registry's own, first run: docker pull {named}"
        )
        return BasePin(reference=named, id=local.id)
    return BasePin(reference=named, digest=pulled) if reference.host == DOCKER_HUB and not refresh else None


def _pin_by_pulling(engine: Engine, named: str) -> BasePin:
    reference = Reference.parse(named)
    try:
        digest = engine.pull_digest(reference, engine_auth(reference.host))
        # Podman lists several digests for an image, and only the registry knows which one it serves.
        return BasePin(reference=named, digest=digest or _served_digest(reference))
    except Unavailable as error:
        raise Unavailable(
            f"the base {named} is neither a local image nor one that can be pulled",
            details=error.details,
            remedy="Check the name and your `docker login`, or pin another image with --base=REF.",
        ) from error


def pin_index(named: str) -> BasePin:
    """Returns the pin of a base in a registry, and pulls none of its platforms."""
    reference = Reference.parse(named)
    return BasePin(reference=named, digest=reference.digest or _served_digest(reference))


def _served_digest(reference: Reference) -> str:
    if digest := Client(reference).resolve(reference.tag or "latest"):
        return digest
    raise Unavailable(f"{reference} is not in its registry", details=["A mirror may have served it."])


def find_base(
    repository: Repository, engine: Engine, pin: BasePin, variant: str, architecture: str = ""
) -> Base | None:
    """Returns the pinned base if the engine has it. Raises Drift if a local image or a recipe has changed."""
    source = _pinned_recipe(repository, pin, variant).for_architecture(architecture) if pin.recipe else None
    name = str(source.reference) if source else _image_name(pin)
    image = engine.inspect(name)
    if pin.id and (image is None or image.id != pin.id):
        raise Drift(
            f"the local base {name} is no longer the pinned image",
            details=[f"pinned: {pin.id}", f"found:  {image.id if image else 'no image of that name'}"],
            remedy=f"Restore it, or move to the new one: invoke pin --variant={variant} --update-base",
        )
    return Base(image, name) if image else None


def obtain_base(
    repository: Repository, engine: Engine, pin: BasePin, variant: str, architecture: str = ""
) -> Base:
    """Returns the pinned base, which it pulls or builds if the engine lacks it."""
    if not pin.digest and (base := find_base(repository, engine, pin, variant, architecture)):
        return base
    if pin.recipe:
        source = _pinned_recipe(repository, pin, variant).for_architecture(architecture)
        return Base(build_recipe(engine, source), str(source.reference))
    name = _image_name(pin)
    return Base(pulling.pulled(engine, Reference.parse(name)), name)


def _image_name(pin: BasePin) -> str:
    assert pin.reference
    return str(Reference.parse(pin.reference).with_digest(pin.digest)) if pin.digest else pin.reference


def _pinned_recipe(repository: Repository, pin: BasePin, variant: str) -> RecipeSource:
    source = load_recipe(repository, str(pin.recipe))
    if source.hash != pin.hash:
        raise Drift(
            f"the recipe {pin.recipe}, or one that it builds on, changed since it was pinned",
            details=[f"pinned: {pin.hash}", f"found:  {source.hash}"],
            remedy=f"If the change is meant, run: invoke pin --variant={variant}",
        )
    return source


def _digest_in(image: Image, repository: Reference) -> str | None:
    known = map(Reference.parse, image.repo_digests)
    return next((found.digest for found in known if found.repository == repository.repository), None)
