"""From the flags that name a variant or an image to the values that workflows start from."""

from imagegate.channels.session import RegistrySession
from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.reference import checked_digest_start, checked_tag


def open_session(name: str) -> RegistrySession:
    """Returns a session with the registries of that variant, whatever state its pins are in."""
    repository = Repository.find()
    return RegistrySession(repository, repository.choose_variant(name))


def image_name(tag: str, digest: str) -> str:
    """Returns the one of `--tag` and `--digest` that was given, in the form that a session looks up."""
    if bool(tag) == bool(digest):
        raise BadInput("name the image by either --tag or --digest", remedy="Give one of the two.")
    return checked_tag(tag) if tag else checked_digest_start(digest)
