"""An image in a registry that `verify --image` judges, and the way back for its evidence."""

from collections.abc import Iterable
from dataclasses import dataclass

from imagegate import console
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Unavailable
from imagegate.reference import DOCKER_HUB, Reference
from imagegate.registry import embedded
from imagegate.registry.client import Client
from imagegate.registry.manifests import Manifest
from imagegate.release import attaching, keys
from imagegate.release.pushed_image import PushedImage, read_image
from imagegate.release.site import NothingPushed, Site
from imagegate.verify.evidence import Evidence


@dataclass(frozen=True)
class Candidate:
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


def find_candidate(
    repository: Repository, variant_name: str, text: str, anywhere: bool = True
) -> Candidate | None:
    """`text` is a full reference, or a tag, channel or digest of the variant. None if no registry has it.

    Unless `anywhere`, only a full reference to one of the variant's own repositories is looked up.
    """
    site, name = Site(repository, variant_name), text.removeprefix("@")
    try:
        if name.startswith("sha256:") or not {"/", ":", "@"} & set(name):
            manifest = site.find(name) if anywhere else None
            return _ours(site, name if name in site.policy.channels else None, manifest) if manifest else None
        reference = Reference.parse(text)
    except BadInput as error:
        # The start of an image's ID, say, which is for the engine to know.
        if isinstance(error, NothingPushed) or "/" not in text:
            return None
        raise
    wanted = reference.digest or reference.tag or "latest"
    for place in site.places:
        if (
            _may_be_at(site, place, reference)
            and site.store(place).repository.repository == reference.repository
        ):
            manifest = site.store(place).client.manifest(wanted)
            return _ours(site, place, manifest) if manifest else None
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
    return Candidate(variant_name, reference.with_digest(manifest.digest), manifest, {})


def _may_be_at(site: Site, place: str | None, reference: Reference) -> bool:
    """The embedded registry is started only for a reference that could be its own."""
    return site.registry(place) is not None or (
        reference.host.startswith("127.0.0.1:") and embedded.was_ever_started()
    )


def _ours(site: Site, place: str | None, manifest: Manifest) -> Candidate:
    store = site.store(place)
    pushed = read_image(site, manifest, [store], site.keyring(None))
    build = pushed.records.build
    controls = {
        key: site.home.repository.with_digest(d) for key, d in (build.controls if build else {}).items()
    }
    reference = store.repository.with_digest(manifest.digest)
    return Candidate(site.variant, reference, manifest, controls, pushed, place)


def attach_evidence(repository: Repository, candidate: Candidate, evidence: Iterable[Evidence]) -> int:
    """How many results were new to the registry. Where none can be attached, it says why."""
    site, digest, results = Site(repository, candidate.variant), candidate.manifest.digest, list(evidence)
    if candidate.pushed is None:
        console.warn(
            f"no evidence is attached: imagegate.yaml does not name {candidate.reference.repository}"
        )
        return 0
    if not site.can_sign(candidate.place):
        console.warn(f"no evidence is attached: set {keys.KEY_VARIABLE}, and run this again")
        return 0
    store, signer = site.store(candidate.place), site.signer(candidate.place)
    images = candidate.pushed.images
    identities = {digest, *(i.manifest.digest for i in images), *(i.config_digest for i in images)}
    if strays := [item for item in results if item.image not in identities]:
        raise Unavailable(
            f"{strays[0].stage} ran on the image {strays[0].image}, which is not {candidate.reference}",
            remedy="Remove that image from the engine, and run the command again.",
        )
    drafts = attaching.new_drafts(store, digest, results, signer)
    if any(evidence.result == "failed" for evidence in results):
        attaching.publish(site, candidate.manifest, drafts, signer, candidate.place)
    else:
        store.write(candidate.manifest, drafts, signer)
    return len(drafts)
