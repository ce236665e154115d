"""From a pinned variant to a build context, and from that to an image."""
