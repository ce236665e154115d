"""An image's referrers: by the registry's API, or by the index that stands in for that."""

from collections.abc import Callable, Collection, Sequence

from imagegate.attest.entries import mark_of
from imagegate.attest.tag_index import overwritten_in_vain
from imagegate.registry.client import Client
from imagegate.registry.manifests import Descriptor, Manifest

_ROUNDS = 20


class Referrers:
    """Lists referrers in one repository, and remembers them until `refresh`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._listed: dict[str, list[Descriptor]] = {}
        self._has_api: bool | None = None
        # Digests whose index cannot be written, since the registry takes its tag for the image itself.
        self._aliased: set[str] = set()

    def refresh(self) -> None:
        """Forgets the lists."""
        self._listed.clear()

    def of(self, digest: str) -> list[Descriptor]:
        """Returns the manifests whose subject is this image."""
        if digest not in self._listed:
            listed = None if self._has_api is False else self._client.referrers(digest)
            self._has_api = listed is not None
            # A registry that has gained the API may still have the index of before.
            index = self._client.manifest(fallback_tag(digest))
            if index and index.digest == digest:
                # As GitLab.com has been seen to do (oras-go#1396).
                self._aliased.add(digest)
                index = None
            self._listed[digest] = [*(listed or ()), *(index.children if index else ())]
        return self._listed[digest]

    def complete(self, digest: str, lacking: Callable[[Collection[str]], Sequence[Descriptor]]) -> None:
        """Where there is no API, adds to the index what `lacking` gives for the marks that it has.

        Whoever writes it last looks once more, and so finds the records that a race dropped.
        """
        for _ in range(_ROUNDS):
            listed = self.of(digest)
            if self._has_api or digest in self._aliased:
                return
            if not (more := lacking({mark_of(referrer.digest) for referrer in listed})):
                return
            # A registry refuses an index that names a manifest which has been deleted.
            kept = [referrer for referrer in listed if self._client.resolve(referrer.digest)]
            self._client.put_manifest(Manifest.index_of([*kept, *more]), fallback_tag(digest))
            self.refresh()
        raise overwritten_in_vain(self._client, fallback_tag(digest))


def fallback_tag(digest: str) -> str:
    """Returns the tag of the index that lists an image's referrers where the registry does not."""
    return digest.replace(":", "-")
