"""Building the controls that stages compare an image with."""

import stat
from collections.abc import Collection, Mapping
from dataclasses import replace

from imagegate.config.overlay import Copy, Overlay
from imagegate.errors import Drift
from imagegate.host.blobs import Contents, Data, unread
from imagegate.image.build.assemble import assemble
from imagegate.image.build.image import survey_variant
from imagegate.image.build.placement import SurveyedFiles, apply_overlays
from imagegate.image.build.plan import BuildPlan, make_plan
from imagegate.image.labels import BuildLabels
from imagegate.image.oci.stacked import StackedImage
from imagegate.image.proofs import UNPATCHED, unedited, without
from imagegate.image.scripts.overlays import survey_overlays
from imagegate.image.variant import KIT, Variant
from imagegate.overlay.contents import Content
from imagegate.overlay.source import FileEdit, OverlaySource
from imagegate.overlay.stack import Patched, apply_stack


def build_controls(variant: Variant, keys: Collection[str]) -> dict[str, StackedImage]:
    """Returns the controls with these keys, for which it surveys the variant anew."""
    return control_images(survey_variant(variant), keys) if keys else {}


def control_images(surveyed: SurveyedFiles, keys: Collection[str]) -> dict[str, StackedImage]:
    """Returns the controls with these keys, which no engine has yet."""
    return {key: assemble(control_plan(surveyed, key), role="control") for key in keys}


def control_plan(surveyed: SurveyedFiles, key: str) -> BuildPlan:
    """Returns the plan of the control with this key."""
    variant = surveyed.prepared.variant
    left_out, (own, patched) = _leave_out(surveyed, key)
    # No pins hash, so that a control and its results outlast an edit of the overlay that it lacks.
    labels = BuildLabels(variant.name, stand_in=variant.pins.base.stand_in, without=left_out or (key,))
    return make_plan(own, patched, labels)


def _leave_out(surveyed: SurveyedFiles, key: str) -> tuple[tuple[str, ...], tuple[SurveyedFiles, Patched]]:
    """The overlays whose edits the control lacks, and its files."""
    on = surveyed.prepared.variant.overlays_on
    if key == UNPATCHED:
        kit = [name for name in on if name == KIT]
        return tuple(name for name in on if name != KIT), (surveyed, apply_overlays(surveyed, kit))
    position, proved = next((n, name) for n, name in enumerate(on) if key in (without(name), unedited(name)))
    kept, left_out = list(on[:position]), [proved]
    new = _new_files(surveyed, proved) if key == unedited(proved) else {}
    for later in on[position + 1 :]:
        try:
            _patched(surveyed, [*kept, later], new)
            kept.append(later)
        except Drift:
            # It builds on what the control lacks, so its edits cannot stay. Its helpers can.
            left_out.append(later)
            new |= _new_files(surveyed, later) if key == unedited(proved) else {}
    return tuple(left_out), _patched(surveyed, kept, new)


def _new_files(surveyed: SurveyedFiles, overlay: str) -> dict[str, Data | None]:
    on = surveyed.prepared.variant.overlays_on
    before, after = (unread(apply_overlays(surveyed, on[: on.index(overlay) + n]).files) for n in (0, 1))
    # Of a distribution that the overlay replaces, the control has the old version, and must say so.
    replaces = any(
        ".dist-info/" in path and data is None for path, data in after.items() if path not in before
    )
    return {
        path: data
        for path, data in after.items()
        if path not in before
        and surveyed.originals.data[path] is None
        and not (replaces and ".dist-info/" in f"{path}/")
    }


def _patched(
    surveyed: SurveyedFiles, on: Collection[str], new: Mapping[str, Data | None]
) -> tuple[SurveyedFiles, Patched]:
    """These overlays, on a base that has the `new` files already, since a later overlay may edit one."""
    variant = surveyed.prepared.variant
    whole = apply_overlays(surveyed, variant.overlays_on) if new else Patched({})
    if any(overlay.scripts for overlay in surveyed.overlays if overlay.name in on):
        return _with_scripts(surveyed, on, {path: _content(whole, path, new[path]) for path in new})
    if not new:
        return surveyed, apply_overlays(surveyed, on)
    base = {**surveyed.originals.data, **new}
    patched = apply_stack(surveyed.overlays, base, on=on, pins=None, variant=variant.name, remember=True)
    return surveyed, replace(
        patched,
        files=Contents({**new, **unread(patched.files)}),
        executable=patched.executable | (whole.executable & new.keys()),
        permissions={path: each for path, each in whole.permissions.items() if path in new},
    )


def _content(whole: Patched, path: str, data: Data | None) -> Content:
    permissions = whole.permissions.get(path)
    return Content(data, path in whole.executable or bool(permissions and permissions.mode & stat.S_IXUSR))


def _with_scripts(
    surveyed: SurveyedFiles, on: Collection[str], new: Mapping[str, Content]
) -> tuple[SurveyedFiles, Patched]:
    """A script runs again here, since what it made of the image may hold the edits that the control lacks."""
    sources: list[OverlaySource] = []
    brought: set[str] = set()
    for source in surveyed.overlays:
        if source.name in on:
            sources.append(source)
        elif paths := [path for path in source.paths() if path in new and path not in brought]:
            edit = Copy(id=source.name, copy=".")
            steps = tuple(FileEdit(edit, path, new[path]) for path in paths)
            sources.append(OverlaySource(source.name, source.folder, Overlay(edits=(edit,)), steps))
            brought.update(paths)
    names = [source.name for source in sources]
    own = survey_overlays(surveyed.prepared, sources, surveyed.kernels, names)
    return own, apply_overlays(own, names)
