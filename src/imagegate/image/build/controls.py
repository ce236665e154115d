"""Building the controls that stages compare an image with."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from imagegate.engine.client import Engine, Image
from imagegate.errors import Drift
from imagegate.host.blobs import Contents, Data, unread
from imagegate.image.build.assembly import Assembly, assemble
from imagegate.image.build.store import build_context
from imagegate.image.labels import BuildLabels
from imagegate.image.proofs import UNPATCHED, controls_of, unedited, without
from imagegate.image.variant import KIT, Variant
from imagegate.overlay.stack import Patched, apply_stack


def build_controls(variant: Variant, engine: Engine, keys: Collection[str] | None = None) -> dict[str, Image]:
    """The controls with these keys, or all that the target's stages need."""
    if keys is None:
        keys = dict.fromkeys(key for stage in variant.stages for key in controls_of(variant, stage))
    assembly = assemble(variant, engine)
    controls = {}
    for key in keys:
        left_out, patched = _leave_out(assembly, key)
        # No pins hash, so that a control and its results outlast an edit of the overlay that it lacks.
        labels = BuildLabels(
            variant=variant.name, stand_in=variant.pins.base.stand_in, without=left_out or (key,)
        )
        context = assembly.context(patched, labels)
        controls[key] = build_context(engine, variant, context, assembly.base.image, role="control")
    return controls


def _leave_out(assembly: Assembly, key: str) -> tuple[tuple[str, ...], Patched]:
    """The overlays whose edits the control lacks, and its files."""
    on = assembly.variant.overlays_on
    if key == UNPATCHED:
        kit = [name for name in on if name == KIT]
        return tuple(name for name in on if name != KIT), assembly.patched(kit, pinned=False)
    position, proved = next((n, name) for n, name in enumerate(on) if key in (without(name), unedited(name)))
    kept, left_out = list(on[:position]), [proved]
    new = _new_files(assembly, proved) if key == unedited(proved) else {}
    for later in on[position + 1 :]:
        try:
            _patched(assembly, [*kept, later], new)
            kept.append(later)
        except Drift:
            # It builds on what the control lacks, so its edits cannot stay. Its helpers can.
            left_out.append(later)
            new |= _new_files(assembly, later) if key == unedited(proved) else {}
    return tuple(left_out), _patched(assembly, kept, new)


def _new_files(assembly: Assembly, overlay: str) -> dict[str, Data | None]:
    on = assembly.variant.overlays_on
    before, after = (
        unread(assembly.patched(on[: on.index(overlay) + n], pinned=False).files) for n in (0, 1)
    )
    # Of a distribution that the overlay replaces, the control has the old version, and must say so.
    replaces = any(
        ".dist-info/" in path and data is None for path, data in after.items() if path not in before
    )
    return {
        path: data
        for path, data in after.items()
        if path not in before
        and assembly.originals.data[path] is None
        and not (replaces and ".dist-info/" in path)
    }


def _patched(assembly: Assembly, on: Collection[str], new: Mapping[str, Data | None]) -> Patched:
    """These overlays, on a base that has the `new` files already, since a later overlay may edit one."""
    if not new:
        return assembly.patched(on, pinned=False)
    variant = assembly.variant
    base = {**assembly.originals.data, **new}
    patched = apply_stack(variant.overlays, base, on=on, pins=None, variant=variant.name, remember=True)
    executable = assembly.patched(variant.overlays_on, pinned=False).executable & new.keys()
    files = Contents({**new, **unread(patched.files)})
    return replace(patched, files=files, executable=patched.executable | executable)
