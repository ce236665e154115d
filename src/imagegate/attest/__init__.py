"""Keys, signed in-toto statements about an image, and their storage in a registry as referrers."""
