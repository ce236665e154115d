"""The release that a command means when it is given none."""

from imagegate.attest.records import Attestation, Build
from imagegate.channels.session import RegistrySession
from imagegate.errors import BadInput
from imagegate.registry.client import in_parallel


def newest_push(session: RegistrySession) -> str:
    """Its digest. Only a trusted record counts, so that a stranger's push cannot become the default."""
    store, keyring = session.home, session.keyring(None)
    records = in_parallel(lambda entry: store.read(entry, keyring), store.tagged(["build"]))
    builds = [
        r.value for r in records if isinstance(r, Attestation) and r.trusted and isinstance(r.value, Build)
    ]
    if not builds:
        raise BadInput(
            f"{store.repository} has no push under a trusted key",
            remedy=f"Name an image by its tag, or release one: invoke release --variant={session.variant}",
        )
    return max(builds, key=lambda build: build.at).digest
