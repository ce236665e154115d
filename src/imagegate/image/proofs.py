"""Which controls a stage needs. A control is the image without some overlays, and is never a release."""

from imagegate.config.stages import BaseStage
from imagegate.errors import BadInput, suggest
from imagegate.image.variant import Variant

# The control with no overlay but the site's kit.
UNPATCHED = "base"


def without(overlay: str) -> str:
    """Returns the key of the control that lacks this one overlay."""
    return f"without-{overlay}"


def unedited(overlay: str) -> str:
    """Returns the key of the control that has this overlay's new files, and lacks its edits."""
    return f"unedited-{overlay}"


def proved_overlays(variant: Variant, stage: BaseStage) -> tuple[str, ...]:
    """Returns the overlays that are on, and that name this stage as their proof."""
    on = variant.overlays_on
    return tuple(name for name in on if variant.overlay_definitions[name].proved_by == stage.name)


def check_proofs(variant: Variant) -> None:
    """Raises BadInput if an overlay's `proved_by` names no stage, since that proof would never run or fail."""
    for name, overlay in variant.overlay_definitions.items():
        stage = overlay.proved_by
        if stage and stage not in variant.config.stage_names:
            raise BadInput(
                f"the overlay {name} is proved by the stage '{stage}', which {variant.described_in} lacks",
                remedy=f"Add that stage, or correct `proved_by`. {suggest(stage, variant.config.stage_names)}",
            )


def proof_controls(variant: Variant, stage: BaseStage) -> dict[str, str]:
    """Returns the key of the control on which the stage must fail, for each overlay that it proves."""
    return {
        name: unedited(name) if _keeps_new_files(variant, name) else without(name)
        for name in proved_overlays(variant, stage)
    }


def checked_controls(variant: Variant, stage: BaseStage) -> tuple[str, ...]:
    """Returns the keys of the controls that the stage's whole check is repeated on."""
    return (*([UNPATCHED] if stage.compares_with_base else []), *proof_controls(variant, stage).values())


def controls_of(variant: Variant, stage: BaseStage) -> tuple[str, ...]:
    """Returns the keys of all the controls that the stage needs."""
    return (*([UNPATCHED] if stage.runs_beside == UNPATCHED else []), *checked_controls(variant, stage))


def compared_channel(stage: BaseStage) -> str | None:
    """Returns the channel whose release the stage compares the image with, if any."""
    return None if stage.runs_beside == UNPATCHED else stage.runs_beside


def pushed_key(variant: Variant, key: str) -> str:
    """Returns the key under which a push records this control of one platform."""
    return key + variant.on_platform


def needed_controls(variant: Variant) -> list[str]:
    """Returns the keys of the controls that any of the variant's stages runs on, each once."""
    return list(dict.fromkeys(key for stage in variant.stages for key in controls_of(variant, stage)))


def _keeps_new_files(variant: Variant, name: str) -> bool:
    """A script that imports the overlay's helper would fail without it, whatever the overlay's edits do."""
    pinned = (file for pin in variant.pins.overlays if pin.name == name for file in pin.files)
    changed = (f for f in pinned if f.before != f.after or f.executable is not None or f.permissions)
    is_new = {file.before is None for file in changed}
    proves = variant.overlay_definitions[name].proves
    return proves == "edits" and is_new == {True, False}
