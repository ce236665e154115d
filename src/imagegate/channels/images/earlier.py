"""An image that a version tag names already, and that was built from the working tree's inputs."""

import contextlib

from imagegate.attest.records import Build
from imagegate.channels import policy
from imagegate.channels.images.pushed import PushedImage, read_image
from imagegate.channels.session import RegistrySession
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Drift
from imagegate.host import git
from imagegate.image.build.dockerfile.template import template_files
from imagegate.image.build.image import BuiltVariant
from imagegate.image.inputs import inputs_of
from imagegate.registry.manifests import Manifest


def of_same_inputs(
    session: RegistrySession, built: BuiltVariant, tag: str, holder: Manifest
) -> PushedImage | None:
    """Returns the tag's image if a trusted push gave it that tag, and it has the inputs and platforms of `built`.

    Its digest may differ all the same: a recipe's base is built anew, and so is a step of the template.
    """
    image, variant = read_image(session, holder, [session.home], session.keyring(None)), built.variant
    build = next((b.value for b in image.records.builds if b.trusted and b.value.tag == tag), None)
    if build is None or {*image.platforms} != {f"linux/{each.image.architecture}" for each in built.images}:
        return None
    inputs = inputs_of(variant)
    if any((labels.variant, labels.pins) != (variant.name, inputs.pins) for labels in image.labels):
        return None
    if all(labels.inputs for labels in image.labels):
        return image if {labels.inputs for labels in image.labels} == {inputs.hash} else None
    return image if _is_as_first_release_built(built, image, build) else None


def _is_as_first_release_built(built: BuiltVariant, image: PushedImage, build: Build) -> bool:
    """That release recorded only the pins. The rest shows in the settings, or else in the commit."""
    variant, ours, theirs = built.variant, built.images[0].image, image.images[0].settings
    if not (variant.config.context or template_files(variant.repository, variant.name, variant.config)):
        env = dict(entry.partition("=")[::2] for entry in theirs.env or ())
        return (env, theirs.entrypoint or ()) == (ours.env, ours.entrypoint)
    if build.commit is None or build.commit.dirty:
        return False
    with (
        contextlib.suppress(BadInput, Drift),
        git.checked_out(variant.repository.root, build.commit.id) as then,
    ):
        earlier = policy.variant_with(Repository(then[1]), variant.name, variant.enabled)
        return inputs_of(earlier).hash == inputs_of(variant).hash
    return False
