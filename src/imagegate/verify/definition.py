"""The hash of a stage's whole definition. Evidence holds it, and goes stale when it changes."""

from dataclasses import replace

from msgspec import structs

from imagegate.config.stages import BaseStage
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint, sha256
from imagegate.image.proofs import check_proofs, proved_overlays
from imagegate.image.variant import Variant
from imagegate.verify.checks.protocol import check_of


def definitions(variant: Variant, version: int | None = None) -> dict[str, str]:
    """Returns each stage's hash, as of today's version of its check or of `version`. It needs no engine."""
    check_proofs(variant)
    pins = variant.pins
    # One hash for all platforms, since the gate judges their index as one.
    views = [replace(variant, pins=pins.on(name)) for name in sorted(pins.platforms)] or [variant]

    def of(stage: BaseStage) -> str:
        hashes = [_definition(view, stage, version or stage.version) for view in views]
        return hashes[0] if len({*hashes}) == 1 else fingerprint(hashes)

    return {stage.name: of(stage) for stage in variant.stages}


def stage_files(variant: Variant, stage: BaseStage) -> dict[str, bytes]:
    """Returns the bytes of each file of the repository that the stage names."""
    files = {}
    for name in stage.repository_files():
        named_by = f"{variant.described_in}: the stage '{stage.name}'"
        path = variant.repository.file(name, named_by)
        if not path.is_file():
            raise BadInput(
                f"{named_by} names {name}, which is a folder", remedy="Name each file that it needs."
            )
        files[name] = path.read_bytes()
    return files


def _definition(variant: Variant, stage: BaseStage, version: int) -> str:
    config, proved = variant.config, proved_overlays(variant, stage)
    # Python reads either line end alike, so a checkout with CRLF must not void another machine's evidence.
    files = {
        name: sha256(data.replace(b"\r\n", b"\n") if name.endswith(".py") else data)
        for name, data in stage_files(variant, stage).items()
    }
    parts: dict[str, object] = {
        # Where it runs is no part of what it checks.
        "settings": structs.replace(stage, runs_on=None),
        "version": version,
        "python": config.python,
        "files": files,
        "proves": proved,
    }
    if by_files := [name for name in proved if variant.overlay_definitions[name].proves == "files"]:
        parts["proves_files"] = by_files
    if stage.needs and config.device:
        parts["gpus"] = config.device.count_with
    return fingerprint({**parts, **check_of(stage, variant).definition()})
