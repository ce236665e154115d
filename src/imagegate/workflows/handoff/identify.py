"""`identify`: which release a running container is."""

from collections.abc import Sequence

from imagegate.channels.handoff.identifying import releases_known_by
from imagegate.channels.handoff.identity import IdentifiedRelease
from imagegate.channels.session import RegistrySession
from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.reference import checked_digest_start
from imagegate.workflows.results import Result


class Identified(Result):
    """The result of `identify`."""

    releases: Sequence[IdentifiedRelease]


def identify(name: str, variant: str) -> Identified:
    """Returns the pushes of this inputs hash, digest or image ID, in one variant or all. Raises BadInput if none."""
    # As Kubernetes prints an image's ID, with the repository before it.
    start = checked_digest_start(name.strip().rpartition("@")[2]).removeprefix("sha256:")
    repository = Repository.find()
    variants = [variant] if variant else repository.variant_names()
    found = [each for one in variants for each in releases_known_by(RegistrySession(repository, one), start)]
    if not found:
        raise BadInput(
            f"no signed push of {' or '.join(variants)} has the inputs hash, digest or image ID {start}",
            remedy="Check that this checkout names the image's registry. "
            "If the image has been pruned, its promotions are still listed by: invoke history --all",
        )
    return Identified(found)
