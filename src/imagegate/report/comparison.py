"""What would change if one release took another's place, from their records and configs."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from imagegate.attest.records import Build, Patch
from imagegate.config.pins import Pins
from imagegate.image.labels import PREFIX
from imagegate.registry.images import PlatformImage
from imagegate.report import hunks
from imagegate.report.changes import Change, changes
from imagegate.report.recorded import base_title, recorded_packages, recorded_pins
from imagegate.report.stage_results import StageResult
from imagegate.verify.contents.sizes import Addition
from imagegate.verify.evidence import Measurement

# Timings differ by a few percent between two runs of one image.
NOISE = 0.10


@dataclass(frozen=True)
class Release:
    """One side of a comparison."""

    name: str
    digest: str
    images: Sequence[PlatformImage]
    build: Build | None
    stages: Sequence[StageResult]
    # Why no commit says what it was released from, if none does.
    source_caution: str = ""
    accepted_changes: Sequence[str] = ()


@dataclass(frozen=True)
class FileChange:
    """A file that the two releases patch differently."""

    path: str
    # patched    only the newer release patches it      edited   the patch does something else
    # unpatched  only the older one does                rebased  the same edit, of a file that the base changed
    change: Literal["patched", "unpatched", "edited", "rebased"]
    overlays: tuple[str, ...]
    # Hunks. Empty for a binary or very large file, and for one that is only rebased.
    diff: str


@dataclass(frozen=True)
class MeasurementChange:
    """A measurement that has moved. None is a release that lacks it."""

    stage: str
    name: str
    before: Measurement | None
    after: Measurement | None
    # None where nothing says which way is better, or the values cannot be compared.
    direction: Literal["better", "worse"] | None = None


@dataclass(frozen=True)
class Size:
    """In bytes, as the registry holds the layers."""

    before: int
    after: int
    # What a host that has the one image pulls to get the other.
    download: int
    # What takes the most room of all that the newer release adds to its base, unpacked.
    largest: tuple[Addition, ...] = ()


@dataclass(frozen=True)
class Comparison:
    """None is a part that cannot be known, since a release has no trusted record of it."""

    base: tuple[Change, ...] | None
    packages: tuple[Change, ...] | None
    files: tuple[FileChange, ...] | None
    kernels: tuple[Change, ...] | None
    environment: tuple[Change, ...]
    settings: tuple[Change, ...]
    size: Size
    stages: tuple[Change, ...]
    measurements: tuple[MeasurementChange, ...]


def compare(old: Release, new: Release) -> Comparison:
    """Returns all that differs between the two releases."""
    was, will = _one_platform(old, new)
    old_pins, new_pins = recorded_pins(old.build), recorded_pins(new.build)
    old_packages, new_packages = recorded_packages(old.build), recorded_packages(new.build)
    pulled = {layer.digest for layer in was.manifest.layers}
    lacking = {layer.digest: layer.size for layer in will.manifest.layers if layer.digest not in pulled}
    return Comparison(
        base=_base_change(old, new, old_pins, new_pins) if old_pins and new_pins else None,
        packages=None
        if old_packages is None or new_packages is None
        else changes(old_packages, new_packages),
        files=tuple(file_changes(old.build.patches, new.build.patches)) if old.build and new.build else None,
        kernels=changes(_kernels(old_pins), _kernels(new_pins)) if old_pins and new_pins else None,
        environment=changes(_environment(was), _environment(will)),
        settings=changes(_settings(old, was), _settings(new, will)),
        size=Size(was.size, will.size, sum(lacking.values()), new.build.largest if new.build else ()),
        stages=changes(_states(old), _states(new)),
        measurements=tuple(measurement_changes(old.stages, new.stages)),
    )


def _one_platform(old: Release, new: Release) -> tuple[PlatformImage, PlatformImage]:
    pairs = ((a, b) for b in new.images for a in old.images if a.architecture == b.architecture)
    return next(pairs, (old.images[0], new.images[0]))


def _base_change(old: Release, new: Release, old_pins: Pins, new_pins: Pins) -> tuple[Change, ...]:
    """One recipe can give several images, as its distribution moves on."""
    pinned = changes({"pin": base_title(old_pins.base)}, {"pin": base_title(new_pins.base)})
    ids = [{"image": r.build.base.id} for r in (old, new) if r.build and r.build.base]
    return pinned or (changes(*ids) if len(ids) == 2 and new_pins.base.recipe else ())


def _kernels(pins: Pins) -> dict[str, str]:
    found: dict[str, str] = {}
    for kernel in pins.kernels:
        found |= {f"{kernel.name}: {module.name} ({module.arch})": module.md5 for module in kernel.modules}
        # Host code and Python change what runs, and leave the PTX as it was.
        inputs = {**kernel.sources, **kernel.python, "flags": kernel.flags, "compiler": kernel.compiler}
        found |= {f"{kernel.name}: {name}": digest[:12] for name, digest in inputs.items()}
    return found


def _environment(image: PlatformImage) -> dict[str, str]:
    return {name: value for name, _, value in (entry.partition("=") for entry in image.settings.env or ())}


def _settings(release: Release, image: PlatformImage) -> dict[str, str]:
    settings = image.settings
    # These follow from the base and the pins, which are compared in full.
    derived = (
        *(PREFIX + name for name in ("pins", "inputs", "patches", "base")),
        "org.opencontainers.image.base.",
    )
    values = {
        "platforms": ", ".join(sorted(each.architecture for each in release.images)),
        "user": settings.user,
        "workdir": settings.working_dir,
        "entrypoint": shlex.join(settings.entrypoint or ()),
        "cmd": shlex.join(settings.cmd or ()),
        **{f"label {name}": v for name, v in (settings.labels or {}).items() if not name.startswith(derived)},
    }
    return {name: value for name, value in values.items() if value}


def _states(release: Release) -> dict[str, str]:
    return {stage.name: stage.state for stage in release.stages}


def file_changes(before: Sequence[Patch], after: Sequence[Patch]) -> Iterator[FileChange]:
    """Yields the files whose patches differ, by path."""
    olds, news = ({patch.path: patch for patch in patches} for patches in (before, after))
    for path in sorted({*olds, *news}):
        old, new = olds.get(path), news.get(path)
        if old and new and old.after != new.after:
            yield _file_change(old, new)
        elif new and not old:
            yield FileChange(path, "patched", new.overlays, _hunks(new))
        elif old and not new:
            yield FileChange(
                path, "unpatched", old.overlays, "" if old.omitted else hunks.between(old.diff, "")
            )


def _file_change(old: Patch, new: Patch) -> FileChange:
    is_whole = not (old.omitted or new.omitted)
    if old.before == new.before:
        return FileChange(
            new.path, "edited", new.overlays, hunks.between(old.diff, new.diff) if is_whole else ""
        )
    if is_whole and hunks.edited_lines(old.diff) == hunks.edited_lines(new.diff):
        return FileChange(new.path, "rebased", new.overlays, "")
    # The two patches have no original in common, so the newer one is all that can be shown.
    return FileChange(new.path, "edited", new.overlays, _hunks(new))


def _hunks(patch: Patch) -> str:
    return "" if patch.omitted else "\n".join(patch.diff.rstrip("\n").split("\n")[2:])


def measurement_changes(
    before: Sequence[StageResult], after: Sequence[StageResult]
) -> Iterator[MeasurementChange]:
    """Yields the measurements that moved, in the stages that ran on both releases."""
    earlier = {stage.name: _by_name(stage) for stage in before if _ran(stage)}
    for stage in (stage for stage in after if stage.name in earlier and _ran(stage)):
        olds, news = earlier[stage.name], _by_name(stage)
        for name in {**news, **olds}:
            old, new = olds.get(name), news.get(name)
            if old is None or new is None or _has_moved(old, new):
                yield MeasurementChange(stage.name, name, old, new, _direction(old, new))


def _ran(stage: StageResult) -> bool:
    return stage.evidence is not None and stage.evidence.result != "not-run"


def _by_name(stage: StageResult) -> Mapping[str, Measurement]:
    return {measurement.name: measurement for measurement in stage.measurements}


def _has_moved(old: Measurement, new: Measurement) -> bool:
    if (old.min, old.max, old.unit, old.within_limits) != (new.min, new.max, new.unit, new.within_limits):
        return True
    if isinstance(old.value, str) or isinstance(new.value, str):
        return old.value != new.value
    return abs(new.value - old.value) > (NOISE if new.is_speed else 0) * abs(old.value)


def _direction(old: Measurement | None, new: Measurement | None) -> Literal["better", "worse"] | None:
    if not (old and new and old.unit == new.unit and (better := new.direction or old.direction)):
        return None
    if isinstance(old.value, str) or isinstance(new.value, str) or old.value == new.value:
        return None
    return "better" if (new.value > old.value) == (better == "higher") else "worse"
