"""A base's packages as a release recorded them, for a machine that no longer has that base."""

from imagegate.attest import reading
from imagegate.channels.session import RegistrySession
from imagegate.config.pins import BasePin
from imagegate.config.repository import Repository
from imagegate.errors import ImagegateError
from imagegate.registry import embedded


def released_packages(repository: Repository, variant: str, base: BasePin) -> dict[str, str] | None:
    """Returns the base's packages as a channel's release on it recorded them, or None if there is none in reach."""
    try:
        session = RegistrySession(repository, variant)
        if session.config.registry is None and not embedded.running_host():
            return None
        for channel in session.config.channels:
            if manifest := session.find(channel):
                records = reading.read_records(
                    [session.home], manifest.digest, session.keyring(None), ["build"]
                )
                for build in (build.value for build in records.builds if build.trusted):
                    if build.base and _is_on(build.pins.get("base") or {}, base):
                        return build.base.packages
    except ImagegateError:
        # This only makes a preview fuller, and `pin` must work for those who cannot read the registry.
        return None
    return None


def _is_on(recorded: dict[str, object], base: BasePin) -> bool:
    return all(recorded.get(key) == getattr(base, key) for key in ("digest", "id", "hash"))
