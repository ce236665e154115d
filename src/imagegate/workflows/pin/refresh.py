"""`pin --refresh`: a variant's overlays, carried over to a new base before it is pinned."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from imagegate import console
from imagegate.config.overlay import Copy
from imagegate.config.overlay_pins import OverlayPin
from imagegate.config.pins import Pins
from imagegate.config.reading.text import shown
from imagegate.errors import BadInput, Drift, Unavailable
from imagegate.host import blobs, storage
from imagegate.host.blobs import Data, hash_of
from imagegate.image.base import previous
from imagegate.image.base.resolve import obtain_base
from imagegate.image.build.placement import SurveyedFiles
from imagegate.image.scripts.overlays import survey_overlays
from imagegate.image.variant import Variant
from imagegate.overlay.outcome import Files, try_overlay
from imagegate.overlay.refresh.carrying import Conflict, refresh
from imagegate.overlay.source import OverlaySource
from imagegate.overlay.stack import try_stack


@dataclass(frozen=True)
class Refresh:
    """The overlays on the new base, and the files of the repository that must change for that."""

    surveyed: SurveyedFiles
    files: Mapping[Path, bytes]
    # Each with its marked-up text.
    conflicts: Mapping[Conflict, Data | None]


@contextmanager
def refreshed(earlier: Pins, surveyed: SurveyedFiles) -> Iterator[Refresh]:
    """Yields the variant with its diffs and whole files merged into the new base. It writes nothing."""
    prepared, variant = surveyed.prepared, surveyed.prepared.variant
    pins, old = {pin.name: pin for pin in earlier.overlays}, _old_base(earlier, surveyed)
    files: dict[Path, bytes] = {}
    conflicts: dict[Conflict, Data | None] = {}
    with storage.scratch_directory() as scratch:
        for index, name in enumerate(overlay.name for overlay in variant.overlays):
            if name not in pins:
                continue
            sources, new = list(surveyed.overlays), dict(surveyed.originals.data)
            for outcome in try_stack(sources[:index], new, variant.overlays_on):
                new |= outcome.contents
            source = sources[index].as_pinned(earlier.overlays)
            before = _as_found(pins[name], source, old, new)
            done = refresh(source, before, new, variant.repository.root / "build/conflicts" / name, scratch)
            if source.definition.enabled:
                old |= {p: d for p, d in try_overlay(source, before).contents.items() if p in before}
            files |= done.files
            conflicts |= done.conflicts
            if done.files and not done.conflicts:
                sources[index] = done.source
                surveyed = survey_overlays(prepared, sources, surveyed.kernels)
        yield Refresh(surveyed, files, conflicts)


def carried_to(done: Refresh, other: SurveyedFiles) -> SurveyedFiles:
    """Returns another platform's survey, with the overlays as the refresh rewrote them."""
    return survey_overlays(other.prepared, done.surveyed.overlays, other.kernels)


def _old_base(earlier: Pins, surveyed: SurveyedFiles) -> dict[str, Data | None]:
    """Its touched files. Unlike the preview, this fetches the old base if the cache lacks one of them."""
    engine, variant = surveyed.prepared.engine, surveyed.prepared.variant
    image = previous.find_image(engine, earlier.base)
    files = previous.pinned_files(engine, earlier, image)
    if image is None and earlier.base.digest and files.keys() != earlier.locations.keys():
        with suppress(Unavailable):
            image = obtain_base(variant.repository, engine, earlier.base, variant.name).image
            files = previous.pinned_files(engine, earlier, image)
    return dict(files)


def _as_found(pin: OverlayPin, source: OverlaySource, old: Files, new: Files) -> dict[str, Data | None]:
    """The files as this overlay found them on the old base, each checked against its pin."""
    found: dict[str, Data | None] = {}
    hashes = {file.path: file.before for file in reversed(pin.files)}
    for path, digest in hashes.items():
        known = (data for data in (old.get(path), new.get(path)) if hash_of(data) == digest)
        data = next(known, None) if digest else None
        if digest and data is None:
            data = blobs.cached(digest)
        if data is not None or digest is None:
            found[path] = data
    merged = (
        step for step in source.steps if isinstance(step.edit, Copy) or (step.diff and not step.sees_links)
    )
    if lacking := [step.path for step in merged if step.path in hashes and step.path not in found]:
        raise Unavailable(
            f"the old base's files cannot be had, so {source.name} cannot be merged",
            details=lacking[:10],
            remedy="Bring the old base back into the engine, and run `invoke build-image` on the present pins once.",
        )
    return found


def conflict_error(done: Refresh, again: str, write: bool) -> Drift:
    """Returns the error for the conflicts. With `write`, it leaves each marked-up file, unless one is there."""
    details = []
    for conflict, marked in done.conflicts.items():
        details.append(f"{conflict.overlay}, edit {conflict.id}: {conflict.file}: {conflict.reason}")
        if conflict.path and marked is not None and write:
            details.append(f"  marked up in {shown(conflict.path)}")
            if not conflict.path.exists():
                storage.write_atomically(conflict.path, blobs.read_all(marked))
                top = done.surveyed.prepared.variant.repository.root / "build/conflicts"
                storage.write_atomically(top / ".gitignore", b"*\n")
    return Drift(
        "the overlays conflict with the new base",
        details=details,
        remedy="No overlay and no pin was changed. Settle each marked-up file where it lies, and remove its markers. "
        f"For any other, mend the overlay.\nThen run: {again}",
    )


def write(done: Refresh) -> None:
    """Writes the overlays' new files. If one cannot be written, the others are put back."""
    before = {path: (path.read_bytes(), path.stat().st_mode & 0o777) for path in done.files}
    try:
        for path, data in done.files.items():
            storage.write_atomically(path, data, before[path][1])
    except BaseException:
        for path, (data, mode) in before.items():
            if path.read_bytes() != data:
                storage.write_atomically(path, data, mode)
        raise
    for other in _sharers(done.surveyed.prepared.variant, done.files):
        console.warn(
            f"the variant {other} uses a rewritten overlay too. Move it as well, or give it the old one."
        )


def _sharers(variant: Variant, files: Mapping[Path, bytes]) -> Iterator[str]:
    repository = variant.repository
    for name in (name for name in repository.variant_names() if name != variant.name):
        with suppress(BadInput):
            config = repository.variant(name)
            folders = [*(f"overlays/{overlay}" for overlay in config.overlays), *filter(None, [config.kit])]
            if any(path.is_relative_to((repository.root / f).resolve()) for f in folders for path in files):
                yield name
