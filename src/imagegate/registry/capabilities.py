"""What a registry offers for one repository, found by requests that change nothing and count as no pull."""

from imagegate.registry.client import Client
from imagegate.registry.manifests import digest_of


def probe(client: Client, unsigned_tag: str) -> list[str]:
    """Returns what was found, as phrases. Raises Unavailable if the registry is down, or would stop a release."""
    client.ping()
    name, tags = client.repository.path, client.first_tags()
    if tags is None:
        return [f"{name} does not exist yet, or this login may not read it"]
    if not tags:
        return [f"nothing is pushed to {name} yet"]
    # A signed-only project refuses this.
    client.resolve(unsigned_tag)
    has_api = client.referrers(client.resolve(tags[0]) or digest_of(b"")) is not None
    return [
        f"{name} can be read",
        "it has the referrers API" if has_api else "referrers are listed under tags",
    ]
