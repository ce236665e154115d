"""Where the files of the overlays and kernels go in the prepared image, and what the overlays make of them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from imagegate.config.pins import Pins
from imagegate.errors import BadInput, Drift
from imagegate.host.blobs import Contents, Data, unread
from imagegate.image.build import links
from imagegate.image.build.prepare import PreparedImage
from imagegate.image.inspect.places import Located
from imagegate.image.oci.tars import check_name
from imagegate.image.variant import Variant
from imagegate.kernels.build import BuiltKernel
from imagegate.overlay.diffs.unified import NO_FILE
from imagegate.overlay.file_types import Link
from imagegate.overlay.source import OverlaySource, link_paths
from imagegate.overlay.stack import Patched, apply_stack


@dataclass(frozen=True)
class SurveyedFiles:
    """The files that a variant touches, by the paths that its overlays and kernels name."""

    prepared: PreparedImage
    # The variant's, with what their scripts do to this image.
    overlays: tuple[OverlaySource, ...]
    kernels: tuple[BuiltKernel, ...]
    kernel_files: Mapping[str, bytes]
    # Each file that an overlay touches, on or off, as the prepared image has it.
    originals: Contents
    located: Mapping[str, Located]
    # The paths whose edits go through a link. Any other file takes its link's place.
    through_links: Collection[str]

    @property
    def locations(self) -> dict[str, tuple[str, ...]]:
        """Returns the real paths of each file that an overlay touches, as the pins hold them."""
        return {
            path: tuple(place.path for place in self.located[path].places) for path in sorted(self.originals)
        }


def survey_files(
    prepared: PreparedImage, overlays: Sequence[OverlaySource], kernels: tuple[BuiltKernel, ...]
) -> SurveyedFiles:
    """Returns where the files of these overlays and kernels lie in the image, and what those paths hold now."""
    variant, surveyor = prepared.variant, prepared.surveyor
    pins = _standing_pins(variant)
    overlays = tuple(overlay.as_pinned(pins.overlays) for overlay in overlays)
    paths = {*_pinned_litter(overlays, pins), *(path for overlay in overlays for path in overlay.paths())}
    kernel_files = {path: data for kernel in kernels for path, data in kernel.files.items()}
    found = surveyor.locate({*paths, *kernel_files})
    specials = {}
    for path in link_paths(overlays):
        found[path], specials[path] = links.as_it_stands(found[path])
    linked = {path: each for path, each in found.items() if links.also_changed(each)}
    followed = links.followed(overlays, linked, pins.locations)
    located = found | {
        path: links.without_links(each) for path, each in linked.items() if path not in followed
    }
    originals = dict(surveyor.contents({path: found[path] for path in paths}).data)
    originals |= {path: special for path, special in specials.items() if special}
    return SurveyedFiles(prepared, overlays, kernels, kernel_files, Contents(originals), located, followed)


def _pinned_litter(overlays: Sequence[OverlaySource], pins: Pins) -> list[str]:
    """Litter counts only while the pins name it, since pins must hold."""
    if pinned := sorted({path for overlay in overlays for path in overlay.litter} & pins.locations.keys()):
        links.warn_once(
            f"the pins name a desktop's litter, so the image has it: {', '.join(pinned[:10])}. "
            f"Delete those files, and run: invoke pin --variant={pins.variant}"
        )
    return pinned


def apply_overlays(surveyed: SurveyedFiles, on: Collection[str], pinned: bool = False) -> Patched:
    """Returns the files as the overlays in `on` leave them.

    Raises Drift if one has no place in the image, or if `pinned` and a result or a place is not the pinned one.
    """
    variant, located = surveyed.prepared.variant, surveyed.located
    pins = variant.pins.overlays if pinned else None
    patched = apply_stack(
        surveyed.overlays, surveyed.originals, on=on, pins=pins, variant=variant.name, remember=True
    )
    check_targets(patched.files, located)
    _check_removals(surveyed.overlays, located)
    _check_folders(surveyed.prepared.surveyor.locate(patched.empty_folders))
    links.check_shared_folders([p for p in patched.files if p not in surveyed.through_links], located)
    if pinned:
        _check_locations(variant, surveyed.locations)
    return patched


def check_targets(changes: Mapping[str, Data | None], located: Mapping[str, Located]) -> None:
    """Raises Drift for a file that is a folder in the image, has two spellings, or lands where nothing imports it."""
    brings_wheel = any(".dist-info/" in path for path in changes)
    problems = []
    spellings: dict[str, str] = {}
    below_links = tuple(
        f"{located[path].places[0].path}/" for path, data in unread(changes).items() if isinstance(data, Link)
    )
    for path, content in unread(changes).items():
        check_name(path)
        package = path.split("/")[0]
        if others := {spellings.setdefault(place.path, path) for place in located[path].places} - {path}:
            problems.append(f"{path}: is the same file as {min(others)}, so one edit would erase the other")
        elif located[path].places[0].is_directory:
            problems.append(f"{path}: is a folder in the image")
        elif content is not None and located[path].places[0].path.startswith(below_links):
            problems.append(f"{path}: lies below a link that an edit makes, so name it by where that leads")
        elif content is not None and not (
            located[path].has_package or f"{package}/__init__.py" in changes or brings_wheel
        ):
            problems.append(f"{path}: the image's Python finds no package '{package}'")
    if problems:
        raise Drift(
            "files have no place in the image",
            details=problems,
            remedy="Correct the edit's `file`, or the variant's `python` and `env`. A new package needs __init__.py.\n"
            "A diff takes `into` for the folder that it starts from, and `exclude` for its tests and docs.",
        )


def _check_removals(overlays: Iterable[OverlaySource], located: Mapping[str, Located]) -> None:
    """A file that a diff removes from a package which the image lacks would pass for one that is gone already."""
    steps = [step for overlay in overlays for step in overlay.steps]
    brought = {step.path.split("/")[0] for step in steps if step.content or (step.diff and step.diff.creates)}
    astray = [
        f"{step.path}: the image's Python finds no package '{package}'"
        for step in steps
        if step.diff
        and step.diff.patches[-1].new == NO_FILE
        and not (step.edit.optional or step.edit.may_lack)
        if (package := step.path.split("/")[0]) not in brought and not located[step.path].has_package
    ]
    if astray:
        raise Drift(
            "a diff removes files that have no place in the image",
            details=astray,
            remedy="Set the edit's `strip` to the number of folders before the package, or say `may_lack: all`.",
        )


def _check_folders(folders: Mapping[str, Located]) -> None:
    """An empty folder may not take the place of a file."""
    if taken := [path for path, located in folders.items() if located.places[0].mode is not None]:
        raise Drift(
            "empty folders have no place in the image",
            details=[f"{path}: is a file in the image" for path in taken],
            remedy="Remove the folder, or put a file into it and delete the image's.",
        )


def _check_locations(variant: Variant, locations: Mapping[str, tuple[str, ...]]) -> None:
    moved = [
        f"{path}: pinned at {', '.join(pinned)}, found at {', '.join(found)}"
        for path, found in locations.items()
        if (pinned := variant.pins.locations.get(path, ())) != found
    ]
    if moved:
        raise Drift(
            "the image's Python no longer finds the patched files where they were pinned",
            details=moved,
            remedy=f"If the change of `env`, `python` or template is meant, run: invoke pin --variant={variant.name}",
        )


def _standing_pins(variant: Variant) -> Pins:
    """The pins that stand for this base. While `pin` runs, the variant has none, and the file may."""
    if variant.pins.locations:
        return variant.pins
    try:
        stored = variant.repository.pins_if_any(variant.name)
    except BadInput:
        return variant.pins
    return stored.on(variant.platform) if stored and stored.base == variant.pins.base else variant.pins
