"""The working tree's images, for a command that may not have to run them."""

from imagegate.channels.images import base_facts
from imagegate.image.build.image import BuiltVariant, build_variant
from imagegate.image.variant import Variant


def build_with_facts(variant: Variant, platform: str = "") -> BuiltVariant:
    """Returns the variant's images, for which an empty machine first asks the registry what is known of the base."""
    base_facts.fetch(variant)
    return build_variant(variant, platform)
