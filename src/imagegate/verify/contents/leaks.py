"""Keeping an image that holds a secret out of the registry."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

import msgspec

from imagegate import console
from imagegate.errors import Reason, Refused
from imagegate.hashing import fingerprint, sha256
from imagegate.host import secret_values, storage
from imagegate.host.credentials import find_credentials
from imagegate.host.mask import signing_key
from imagegate.host.secret_values import Fingerprint
from imagegate.image.build.context import File
from imagegate.image.build.controls import control_images, control_plan
from imagegate.image.build.image import BuiltImage
from imagegate.image.native import caches
from imagegate.image.oci.image import OciImage
from imagegate.image.proofs import needed_controls
from imagegate.verify.contents import template_layers
from imagegate.verify.contents.masking import mask_for
from imagegate.verify.contents.scanning import RULES_VERSION, Find, Scanner, search_text
from imagegate.verify.contents.template_layers import without

_MOST_SHOWN = 20
_SIGNING_KEY = "the signing key"
_IN_A_FILE = (
    "Keep it out of the file, or remove the file in the step that writes it: a later step leaves it in the layer.\n"
    "A build takes a secret through `secrets:` and `RUN --mount=type=secret`."
)


def refuse_leaks(built: BuiltImage) -> None:
    """Raises Refused if what the variant added, to the image or to a control that is pushed with it, holds a secret.

    That is the value of one of its `secrets`, the signing key, or a credential that is known by its content.
    """
    variant = built.variant
    accepted = [path for stage in variant.stages for path in stage.accepted_paths]
    signing = {sha256(found.value.encode()) for found in find_credentials(signing_key())}
    leaks: dict[tuple[str, str], Find] = {}
    for find in _finds(built):
        if find.digest in signing:
            leaks[find.path, find.member] = msgspec.structs.replace(find, what=_SIGNING_KEY)
        elif not find.is_sample and not _is_accepted(find, accepted):
            leaks.setdefault((find.path, find.member), find)
    if leaks:
        mask = mask_for(variant)
        reasons = [_reason(find) for find in list(leaks.values())[:_MOST_SHOWN]]
        more = f" in {len(leaks)} places" if len(leaks) > 1 else ""
        raise Refused(
            f"{variant.name} holds a secret{more}, and was not pushed",
            [Reason(r.code, r.stage, mask(r.message), mask(r.remedy)) for r in reasons],
            remedy=_IN_A_FILE,
        )


def _is_accepted(find: Find, accepted: Iterable[str]) -> bool:
    return any(
        find.path == entry
        or fnmatchcase(find.path, entry)
        or find.path.startswith(entry.rstrip("/") + "/")
        # A wheel's file may be named by where it is installed.
        or (find.path.endswith(".whl") and entry.endswith(f"-packages/{find.member}"))
        for entry in accepted
    )


def _reason(find: Find) -> Reason:
    place = f"{find.member} in {find.path}" if find.member else find.path
    if not find.path.startswith("/"):
        remedy = (
            "take it out of `env`, `labels`, `build_args` and the template; set it where the image is run"
        )
    elif find.what == _SIGNING_KEY:
        remedy = "move the key's file out of the repository"
    else:
        remedy = f"take it out; or if it is meant to ship, add to the `files` stage: accepts: [{find.path}]"
    where = ", in a control image that is pushed with it" if find.in_control else ""
    return Reason("secret", None, f"{place} holds {find.what}{where}", remedy)


def _finds(built: BuiltImage) -> list[Find]:
    """Remembered by image, so that a push with nothing new reads nothing."""
    variant = built.variant
    secrets = secret_values.fingerprints(variant.config.secrets)
    keys = sorted(needed_controls(variant))
    sought = sorted(secret.digest for secret in secrets)
    # Other edits can give the same image, and other controls.
    name = fingerprint(RULES_VERSION, built.image.id, variant.pins.overlays, keys, sought)
    path = storage.state_dir() / "scans" / name
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=list[Find])
    controls = control_images(built.plan.surveyed, keys)
    with console.step(f"Looking for secrets in {variant.name}"):
        finds = [
            *_in_image(built, built.stack, built.plan.files.items(), secrets),
            *_in_wheels(built, secrets),
            *_scanned(((f"/{n}", file) for n, file in caches.shipped(variant).items()), secrets),
        ]
        for key, control in controls.items():
            found = _in_image(built, control, _files_between_edits(built, key), secrets)
            finds += [msgspec.structs.replace(find, in_control=True) for find in without(found, finds)]
    storage.write_atomically(path, msgspec.json.encode(finds), 0o600)
    return finds


def _in_image(
    built: BuiltImage, image: OciImage, placed: Iterable[tuple[str, File]], secrets: Collection[Fingerprint]
) -> list[Find]:
    prepared = built.plan.prepared
    finds = without(_in_settings(image, secrets), _in_settings(prepared.base, secrets))
    if not template_layers.has_late_steps(prepared):
        finds += _in_placed_files(built, placed, secrets)
    layers = template_layers.of_steps(prepared, image)
    return [*finds, *(find for scan in template_layers.scans(prepared, image, layers) for find in scan.finds)]


def _in_settings(subject: OciImage, secrets: Collection[Fingerprint]) -> list[Find]:
    image, settings = subject.summary, subject.config.get("config") or {}
    others = {name: settings[name] for name in settings.keys() - {"Env", "Labels", "Entrypoint", "Cmd"}}
    texts = [
        *((f"the image's variable {name}", value) for name, value in image.env.items()),
        *((f"the image's variable {name}", f"{name}={value}") for name, value in image.env.items()),
        *((f"the image's {name}", json.dumps(others[name])) for name in sorted(others)),
        *((f"the image's label {name}", value) for name, value in image.labels.items()),
        *(("the image's entry point", word) for word in (*image.entrypoint, *image.command)),
        *(("the image's history", step) for step in subject.history),
    ]
    return [find for place, text in texts for find in search_text(place, text, secrets)]


def _in_placed_files(
    built: BuiltImage, placed: Iterable[tuple[str, File]], secrets: Collection[Fingerprint]
) -> list[Find]:
    finds = _scanned(placed, secrets)
    paths, located = {find.path for find in finds}, built.plan.surveyed.located
    originals = (
        (place.path, File.of(content))
        for name, content in built.originals.data.items()
        for place in located[name].places
        if content is not None and place.path in paths
    )
    return without(finds, _scanned(originals, secrets))


def _scanned(files: Iterable[tuple[str, File]], secrets: Collection[Fingerprint]) -> tuple[Find, ...]:
    scanner = Scanner(secrets)
    for path, file in files:
        with file.open() as stream:
            scanner.read(path, file.size, stream)
    return scanner.result().finds


def _in_wheels(built: BuiltImage, secrets: Collection[Fingerprint]) -> tuple[Find, ...]:
    """Only where the layer that they were installed in is not read."""
    prepared = built.plan.prepared
    is_read = template_layers.has_late_steps(prepared)
    return (
        () if is_read else _scanned(((f"/{wheel.name}", File(wheel)) for wheel in prepared.wheels), secrets)
    )


def _files_between_edits(built: BuiltImage, key: str) -> Iterator[tuple[str, File]]:
    """A control lacks some edits, so a file of it may be neither as in the image nor as in the base."""
    known = {(path, file.hash) for path, file in built.plan.files.items()}
    files = control_plan(built.plan.surveyed, key).files
    return ((path, file) for path, file in files.items() if (path, file.hash) not in known)
