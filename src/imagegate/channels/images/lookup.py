"""Finding the image in a registry that a command means, and attaching what `verify --image` found."""

from collections.abc import Iterable
from dataclasses import dataclass

from imagegate import console
from imagegate.attest import keys, reading
from imagegate.attest.records import Build
from imagegate.attest.tag_index import RECENT
from imagegate.channels.images import attaching
from imagegate.channels.images.pushed import PushedImage, read_image
from imagegate.channels.session import NothingPushed, RegistrySession
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Unavailable
from imagegate.reference import DOCKER_HUB, Reference
from imagegate.registry import embedded
from imagegate.registry.client import Client
from imagegate.registry.manifests import Manifest
from imagegate.verify.evidence import Evidence

_NEWEST_PUSHES = 3


@dataclass(frozen=True)
class RegistryImage:
    """An image in a registry, which may be a stranger's."""

    variant: str
    # By digest.
    reference: Reference
    manifest: Manifest
    # From the signed build record, if it has one.
    controls: dict[str, Reference]
    # None outside the variant's repositories.
    pushed: PushedImage | None = None
    # The channel in whose registry it lies, if not at home.
    place: str | None = None


def find_registry_image(
    repository: Repository, variant_name: str, text: str, anywhere: bool = True
) -> RegistryImage | None:
    """Returns the image that a full reference, or a tag, channel or digest of the variant, stands for, or None.

    Unless `anywhere`, only a full reference to one of the variant's own repositories is looked up.
    """
    session, name = RegistrySession(repository, variant_name), text.removeprefix("@")
    try:
        if name.startswith("sha256:") or not {"/", ":", "@"} & set(name):
            manifest = session.find(name) if anywhere else None
            return (
                _ours(session, name if name in session.config.channels else None, manifest)
                if manifest
                else None
            )
        reference = Reference.parse(text)
    except BadInput as error:
        # The start of an image's ID, say, which is for the engine to know.
        if isinstance(error, NothingPushed) or "/" not in text:
            return None
        raise
    wanted = reference.digest or reference.tag or "latest"
    for place in session.places:
        if (
            _may_be_at(session, place, reference)
            and session.store(place).repository.repository == reference.repository
        ):
            manifest = session.store(place).client.manifest(wanted)
            return _ours(session, place, manifest) if manifest else None
    # Such names are as a rule the engine's own.
    is_local = reference.host == "localhost" or (
        reference.host == DOCKER_HUB and not text.startswith(DOCKER_HUB)
    )
    if is_local or not anywhere:
        return None
    try:
        manifest = Client(reference).manifest(wanted)
    except Unavailable as error:
        console.warn(f"looking for {text} in the engine alone: {error.problem}")
        return None
    if manifest is None:
        return None
    return RegistryImage(variant_name, reference.with_digest(manifest.digest), manifest, {})


def _may_be_at(session: RegistrySession, place: str | None, reference: Reference) -> bool:
    """The embedded registry is started only for a reference that could be its own."""
    return session.registry(place) is not None or (
        reference.host.startswith("127.0.0.1:") and embedded.was_ever_started()
    )


def _ours(session: RegistrySession, place: str | None, manifest: Manifest) -> RegistryImage:
    store = session.store(place)
    pushed = read_image(session, manifest, [store], session.keyring(None))
    build = pushed.records.build
    controls = {
        key: session.home.repository.with_digest(d) for key, d in (build.controls if build else {}).items()
    }
    reference = store.repository.with_digest(manifest.digest)
    return RegistryImage(session.variant, reference, manifest, controls, pushed, place)


def attach_evidence(repository: Repository, candidate: RegistryImage, evidence: Iterable[Evidence]) -> int:
    """Signs and attaches the results, and returns how many were new. Where none can be attached, it says why."""
    session, digest, results = (
        RegistrySession(repository, candidate.variant),
        candidate.manifest.digest,
        list(evidence),
    )
    if candidate.pushed is None:
        console.warn(
            f"no evidence is attached: imagegate.yaml does not name {candidate.reference.repository}"
        )
        return 0
    if not session.can_sign(candidate.place):
        console.warn(f"no evidence is attached: set {keys.KEY_VARIABLE}, and run this again")
        return 0
    store, signer = session.store(candidate.place), session.signer(candidate.place)
    images = candidate.pushed.images
    identities = {digest, *(i.manifest.digest for i in images), *(i.config_digest for i in images)}
    if strays := [item for item in results if item.image not in identities]:
        raise Unavailable(
            f"{strays[0].stage} ran on the image {strays[0].image}, which is not {candidate.reference}",
            remedy="Remove that image from the engine, and run the command again.",
        )
    drafts = attaching.new_drafts(store, digest, results, signer)
    if any(evidence.result == "failed" for evidence in results):
        attaching.publish(session, candidate.manifest, drafts, signer, candidate.place)
    else:
        store.write(candidate.manifest, drafts, signer)
    return len(drafts)


def newest_push(session: RegistrySession) -> str:
    """Returns the digest of the newest push. Only a trusted one counts, so a stranger's cannot become the default."""
    store, keyring = session.home, session.keyring(None)
    everything = store.tagged(["build"])
    # The index of recent records lists pushes in the order that they were made.
    newest = [entry for entry in store.index(RECENT) if entry.kind == "build"][-_NEWEST_PUSHES:]
    builds: list[Build] = []
    for entries in (newest, everything):
        builds = builds or [
            b.value for b in reading.read_entries(store, entries, keyring).of(Build) if b.trusted
        ]
    if not builds:
        raise BadInput(
            f"{store.repository} has no push under a trusted key",
            remedy=f"Name an image by its tag, or release one: invoke release --variant={session.variant}",
        )
    return max(builds, key=lambda build: build.at).digest
