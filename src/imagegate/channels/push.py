"""Pushing: the image, then what is signed about it, and its version tag last."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import msgspec

from imagegate.attest import reading
from imagegate.attest.bom import bill_of_materials
from imagegate.attest.entries import TAG_PREFIX
from imagegate.attest.patches import patches
from imagegate.attest.provenance import provenance
from imagegate.attest.records import Build, short
from imagegate.attest.store import AttestationStore, UnsignedRecord
from imagegate.channels import uncommitted
from imagegate.channels.images import attaching, base_facts, local, uploads
from imagegate.channels.session import RegistrySession
from imagegate.engine.client import Image
from imagegate.errors import BadInput, Reason, Refused
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.image.build.controls import control_images
from imagegate.image.build.image import BuiltImage, BuiltVariant
from imagegate.image.inputs import ignored_inputs
from imagegate.image.labels import BuildLabels
from imagegate.image.proofs import needed_controls, pushed_key
from imagegate.reference import Reference, checked_tag
from imagegate.registry.images import platform_images
from imagegate.registry.manifests import Manifest
from imagegate.verify import runner
from imagegate.verify.contents.additions import largest_additions
from imagegate.verify.contents.leaks import refuse_leaks
from imagegate.verify.contents.masking import mask_for
from imagegate.verify.evidence import Evidence


@dataclass(frozen=True)
class Pushed:
    """An image as a push left it."""

    reference: Reference
    digest: str
    tag: str
    # The stages that have evidence attached by now, from this machine.
    stages: tuple[str, ...]
    changed: bool


def checked_version_tag(session: RegistrySession, tag: str) -> str:
    """Returns the tag, or raises BadInput if it is a channel's or a record's."""
    if checked_tag(tag) in session.config.channels:
        raise BadInput(
            f"'{tag}' is a channel, and only the gate moves a channel's tag",
            remedy=f"Push a version tag, then: invoke promote --variant={session.variant} --tag=TAG --to={tag}",
        )
    if tag.startswith((TAG_PREFIX, "sha256-")):
        raise BadInput(
            f"tags like '{tag}' are where records are kept", remedy="Choose another, such as v1.2."
        )
    return tag


def push_image(session: RegistrySession, built: BuiltVariant, tag: str | None) -> Pushed:
    """Pushes the image with its results, provenance and build record. With no `tag`, its ID makes one."""
    signer, store = session.signer(None), session.home
    tag = checked_version_tag(session, tag or f"build-{short(built.id)}")
    with ExitStack() as exports:
        for image in built.images:
            exports.enter_context(image.stack.sharing_an_export())
            refuse_leaks(image)
        holder = store.client.manifest(tag)
        if holder and not is_built(store, holder, built):
            raise _taken(session, tag, holder.digest)
        earlier = local.earlier_builds(session, built.id)
        is_pushed = holder and holder.digest in (build.digest for build in earlier)
        manifest = holder if is_pushed else _pushed_before(store, earlier)
        manifest = manifest or uploads.upload_joined(store, [image.stack for image in built.images])
    if holder and holder.digest != manifest.digest:
        raise _taken(session, tag, holder.digest)

    attachments = local.known_here(built).attachments
    drafts = attaching.new_drafts(store, manifest.digest, attachments, signer)
    has_bad_news = any(isinstance(d.predicate, Evidence) and d.predicate.result == "failed" for d in drafts)
    build = None
    if not any(_is_current(known, built, tag, manifest) for known in earlier):
        build, pins = _describe(session, built, tag, manifest), built.variant.pins
        drafts += [
            UnsignedRecord("provenance", provenance(build, pins)),
            UnsignedRecord("bom", bill_of_materials(build, pins)),
        ]
    store.write(manifest, drafts, signer)
    if build:
        # After the others, so that it vouches for their being there.
        note = reading.build_note(tag, built.id, build.inputs, built.variant.pins.base.digest or "")
        store.write(manifest, [UnsignedRecord("build", build, note)], signer)
    if has_bad_news:
        attaching.publish(session, manifest, [], signer)
    if holder is None:
        write_version_tag(session, tag, manifest)
    stages = tuple(item.stage for item in attachments if isinstance(item, Evidence))
    return Pushed(store.repository.with_tag(tag), manifest.digest, tag, stages, bool(drafts or not holder))


def upload_image(session: RegistrySession, built: BuiltImage) -> dict[str, Reference]:
    """Pushes the image and its controls with no version tag, and returns their references by their IDs."""
    store, controls = session.home, control_images(built.plan.surveyed, needed_controls(built.variant))
    with built.stack.sharing_an_export():
        refuse_leaks(built)
        return {
            image.summary.id: store.repository.with_digest(uploads.upload(store, image).digest)
            for image in (built.stack, *controls.values())
        }


def _upload_controls(store: AttestationStore, built: BuiltVariant) -> dict[str, str]:
    return {
        pushed_key(image.variant, key): uploads.upload(store, control).digest
        for image in built.images
        for key, control in control_images(image.plan.surveyed, needed_controls(image.variant)).items()
    }


def is_built(store: AttestationStore, manifest: Manifest, built: BuiltVariant) -> bool:
    """Returns whether this manifest or index holds these images, and no others."""
    if len(built.images) == 1:
        return is_image(manifest, built.images[0].image)
    held = {image.config_digest for image in platform_images(store.client, manifest)}
    return held == {each.image.id for each in built.images}


def is_image(manifest: Manifest, image: Image) -> bool:
    """Returns whether this manifest is that image's.

    An ID is the config's digest in the classic store, and the manifest's or index's in containerd's.
    """
    return image.id in (manifest.digest, manifest.content.config and manifest.content.config.digest)


def _pushed_before(store: AttestationStore, builds: Sequence[Build]) -> Manifest | None:
    return store.client.manifest(builds[-1].digest) if builds else None


def _is_current(build: Build, built: BuiltVariant, tag: str, manifest: Manifest) -> bool:
    controls = {
        pushed_key(each.variant, key) for each in built.images for key in needed_controls(each.variant)
    }
    return (build.tag, build.digest) == (tag, manifest.digest) and controls <= set(build.controls)


def _describe(session: RegistrySession, built: BuiltVariant, tag: str, manifest: Manifest) -> Build:
    variant, root, (first, *others) = built.variant, session.repository.root, built.images
    diffs = patches(first.originals, first.patched.files, first.variant.pins.overlays, variant.overlays_on)
    mask = mask_for(variant)
    dirty = uncommitted.uncommitted_files(variant)
    return Build(
        **session.authorship(manifest.digest),
        tag=tag,
        image=built.id,
        commit=uncommitted.current_commit(root, dirty),
        pins=msgspec.to_builtins(variant.pins),
        enabled=variant.enabled,
        base=runner.base_record(first),
        other_bases={each.variant.platform: runner.base_record(each) for each in others},
        # A diff's context can quote a credential of the base.
        patches=tuple(msgspec.structs.replace(patch, diff=mask(patch.diff)) for patch in diffs),
        controls=_upload_controls(session.home, built),
        inputs=BuildLabels.read(first.image.labels).inputs,
        ignored_inputs=ignored_inputs(variant),
        uncommitted=dirty,
        largest=largest_additions(first),
        base_facts=tuple(
            digest for each in built.images for digest in base_facts.publish(session.home, each)
        ),
    )


def write_version_tag(session: RegistrySession, tag: str, manifest: Manifest) -> None:
    """Gives the image its version tag, or raises Refused if another image has taken that meanwhile."""
    # The lock is for pushes from this machine.
    client = session.home.client
    with storage.lock(
        storage.state_dir() / "locks" / fingerprint(str(client.repository), tag), f"pushing {tag}"
    ):
        if client.resolve(tag) is None:
            client.put_manifest(manifest, tag)
        holder = client.resolve(tag)
    if holder != manifest.digest:
        raise _taken(session, tag, str(holder))


def _taken(session: RegistrySession, tag: str, digest: str) -> Refused:
    reason = Reason(
        "tag-taken",
        None,
        f"{session.home.repository}:{tag} is {short(digest)}, and a version tag never moves",
        "choose a new --tag",
    )
    return Refused(f"{session.variant} cannot be pushed as {tag}", [reason])
