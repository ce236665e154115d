"""The working tree's image, for a command that does not have to run it."""

from imagegate.channels.images import base_facts
from imagegate.image.build.image import BuiltImage, build_image
from imagegate.image.variant import Variant


def build_with_facts(variant: Variant) -> BuiltImage:
    """Returns the variant's image, for which an empty machine first asks the registry what is known of the base."""
    base_facts.fetch(variant)
    return build_image(variant)
