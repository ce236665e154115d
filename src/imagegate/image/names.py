"""The names of the images that imagegate keeps in an engine."""

from imagegate.reference import Reference

# Under `localhost`, a name that the engine lacks is never looked for on Docker Hub, where anyone could own it.
LOCAL_HOST = "localhost"
LOCAL_PREFIX = f"{LOCAL_HOST}/imagegate/"


def local_name(path: str, key: str) -> Reference:
    """Returns the engine's name for one of imagegate's images, tagged with the start of the hash `key`."""
    return Reference.parse(f"{LOCAL_PREFIX}{path}:{key[:16]}")


def recipe_name(recipe: str, key: str) -> Reference:
    """Returns the name of the base that a recipe with this hash builds."""
    return local_name(f"base/{recipe.lower()}", key)
