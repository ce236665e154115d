"""Whether an image came from a registry. The containerd store lists a digest for a local build too."""

import docker

from imagegate.engine.client import Auth, Engine, Image
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.reference import Reference


def is_served(engine: Engine, image: Image, name: Reference, auth: Auth) -> bool:
    """Returns whether the registry of `name` has this image of the containerd store, or was once seen to have it.

    The engine is the one to ask, since it may have a mirror or a proxy of its own.
    """
    exact = f"{name.repository}@{image.handle}"
    # So that an outage of the registry does not turn its image into a local one.
    seen = storage.cache_dir() / "served" / fingerprint(exact)
    if not seen.exists():
        with engine.doing(f"ask for {exact}"):
            try:
                engine.api.inspect_distribution(exact, dict(auth or {}))
            except docker.errors.APIError:
                return False
        storage.write_atomically(seen, b"")
    return True
