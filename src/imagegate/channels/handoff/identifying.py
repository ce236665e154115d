"""From what a running container knows of itself to the pushes that it may have come from."""

from imagegate.attest import reading
from imagegate.channels import history
from imagegate.channels.handoff.identity import IdentifiedRelease, SignedResult
from imagegate.channels.handoff.resolving import read_tagged
from imagegate.channels.session import NothingPushed, RegistrySession


def releases_known_by(session: RegistrySession, start: str) -> list[IdentifiedRelease]:
    """Returns the pushes whose inputs hash, digest or image ID has these first hex digits, newest first."""
    try:
        store = session.home
    except NothingPushed:
        return []
    digests = [
        *reading.digests_built_from(store, start),
        *store.subjects_starting(f"sha256:{start}"),
        *(build.digest for build in reading.builds_of_image(store, f"sha256:{start}", session.keyring(None))),
    ]
    found = (
        release
        for digest in dict.fromkeys(digests)
        if store.client.resolve(digest)
        for release in _pushes(session, digest, start)
    )
    return sorted(found, key=lambda release: release.at, reverse=True)


def _pushes(session: RegistrySession, digest: str, start: str) -> list[IdentifiedRelease]:
    records, events = read_tagged(session, digest).records, history.image_events(session, digest)
    channels = [
        name for name in session.config.channels if session.store(name).client.resolve(name) == digest
    ]
    results = [
        SignedResult(e.stage, e.result, e.summary, e.finished, signed.key, signed.trust, e.platform)
        for signed, e in ((signed, signed.value) for signed in records.evidence)
    ]
    builds = ((signed, signed.value) for signed in records.builds if signed.from_known_key)
    return [
        IdentifiedRelease(
            variant=session.variant,
            tag=build.tag,
            digest=digest,
            reference=str(session.home.repository.with_digest(digest)),
            inputs=build.inputs,
            commit=build.commit,
            at=build.at,
            by=build.by,
            key=signed.key,
            standing=signed.trust,
            patches=sorted({overlay for patch in build.patches for overlay in patch.overlays}),
            channels=channels,
            evidence=sorted(results, key=lambda each: (each.stage, each.platform, each.at)),
            history=events,
        )
        for signed, build in builds
        if any(name.removeprefix("sha256:").startswith(start) for name in (build.inputs, digest, build.image))
    ]
