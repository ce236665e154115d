"""The layers that a variant's own template steps made: the only ones whose files imagegate does not know."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from imagegate.engine.client import Image
from imagegate.engine.files import ImageFiles
from imagegate.hashing import fingerprint
from imagegate.host import secret_values, storage
from imagegate.host.secret_values import Fingerprint
from imagegate.image.build.prepare import PreparedImage
from imagegate.image.oci.image import OciImage
from imagegate.verify.contents.scanning import RULES_VERSION, Find, Scan, Scanner, scan_layer

_ADDS_FILES = re.compile(r"(?im)^\s*(?:RUN|COPY|ADD)\b")


class _Remembered(msgspec.Struct, frozen=True):
    scan: Scan
    searched_for: frozenset[str]


def has_late_steps(prepared: PreparedImage) -> bool:
    """Returns whether the template adds files after the overlays, so that each edit makes those layers anew."""
    return bool(_ADDS_FILES.search(prepared.skeleton.tail))


def early_layers(prepared: PreparedImage, image: OciImage) -> tuple[str, ...]:
    """Returns the layers of the steps before the overlays, unless an export of them could show nothing."""
    base, stepped = prepared.base, prepared.stepped
    # A layer of no size still has the names of files and the targets of links, where a declared secret can stand.
    has_secrets = bool(prepared.variant.config.secrets)
    if stepped is base or (not has_secrets and stepped.in_engine().size == base.in_engine().size):
        return ()
    return image.summary.layers[len(base.layers) : len(stepped.layers)]


def added_layers(prepared: PreparedImage, image: OciImage) -> tuple[str, ...]:
    """Returns every layer above the base."""
    return image.summary.layers[len(prepared.base.layers) :]


def of_steps(prepared: PreparedImage, image: OciImage) -> tuple[str, ...]:
    """Returns the layers that a builder made."""
    return added_layers(prepared, image) if has_late_steps(prepared) else early_layers(prepared, image)


def lacks_scan(prepared: PreparedImage, image: OciImage) -> bool:
    """Returns whether a builder made a layer that has never been scanned here."""
    return not all(_path(prepared.base.summary, layer).exists() for layer in of_steps(prepared, image))


def scans(prepared: PreparedImage, subject: OciImage, layers: Sequence[str]) -> list[Scan]:
    """Returns the scan of each layer, less what the base had. The image is exported only for one that is new here."""
    base = prepared.base.summary
    secrets = secret_values.fingerprints(prepared.variant.config.secrets)
    sought = frozenset(secret.digest for secret in secrets)
    known = {layer: found for layer in layers if (found := _recall(_path(base, layer)))}
    if unread := {layer for layer in layers if layer not in known or sought - known[layer].searched_for}:
        base, image = prepared.base.in_engine(), subject.in_engine()
        with ImageFiles(prepared.engine, base) as base_files:
            for layer, archive in subject.exported(unread, image.size - base.size):
                scan = scan_layer(archive, secrets)
                earlier = known[layer].scan.finds if layer in known else ()
                finds = dict.fromkeys([*earlier, *_not_in_base(scan.finds, base_files, secrets)])
                known[layer] = _Remembered(Scan(tuple(finds), scan.largest), sought)
                storage.write_atomically(_path(base, layer), msgspec.json.encode(known[layer]), 0o600)
    return [known[layer].scan for layer in layers]


def _not_in_base(finds: Sequence[Find], base: ImageFiles, secrets: Collection[Fingerprint]) -> list[Find]:
    """A `chown` or an edit puts a whole file of the base into the new layer."""
    scanner = Scanner(secrets)
    with storage.scratch_directory() as folder:
        copy = folder / "file"
        for path in dict.fromkeys(find.path for find in finds if not find.is_sample):
            if base.download(path, copy):
                with copy.open("rb") as file:
                    scanner.read(path, copy.stat().st_size, file)
    return without(finds, scanner.result().finds)


def without(finds: Sequence[Find], inherited: Sequence[Find]) -> list[Find]:
    """Returns the finds but for those of the same secret in the same place as an inherited one."""
    had = {(find.path, find.member, find.digest) for find in inherited}
    return [find for find in finds if (find.path, find.member, find.digest) not in had]


def _path(base: Image, layer: str) -> Path:
    # Not in the cache, which CI systems upload: it holds hashes of secrets.
    return storage.state_dir() / "scans" / fingerprint(RULES_VERSION, base.layers, layer)


def _recall(path: Path) -> _Remembered | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Remembered)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
