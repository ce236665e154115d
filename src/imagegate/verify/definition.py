"""The hash of a stage's whole definition. Evidence holds it, and goes stale when it changes."""

from msgspec import structs

from imagegate.config.overlay_pins import final_hashes, final_imports
from imagegate.config.stages import BaseStage
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint, sha256
from imagegate.image.proofs import check_proofs, proved_overlays
from imagegate.image.variant import Variant
from imagegate.kernels.plan import definition_hash as kernels_hash
from imagegate.verify.checks.files.settings import FilesStage
from imagegate.verify.checks.ptx.settings import PtxStage


def definitions(variant: Variant, version: int | None = None) -> dict[str, str]:
    """Returns each stage's hash, as of today's version of its check or of `version`. It needs no engine."""
    check_proofs(variant)
    return {stage.name: _definition(variant, stage, version or stage.version) for stage in variant.stages}


def stage_files(variant: Variant, stage: BaseStage) -> dict[str, bytes]:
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
    config, pins = variant.config, variant.pins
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
        "proves": proved_overlays(variant, stage),
    }
    proved = proved_overlays(variant, stage)
    if by_files := [name for name in proved if variant.overlay_definitions[name].proves == "files"]:
        parts["proves_files"] = by_files
    if stage.needs and config.device:
        parts["gpus"] = config.device.count_with
    if isinstance(stage, FilesStage):
        parts["expects"] = (
            final_hashes(pins.overlays, variant.enabled),
            final_imports(pins.overlays, variant.enabled),
            pins.locations,
        )
    if isinstance(stage, PtxStage):
        parts["expects"] = kernels_hash(variant.repository, config, pins.base.stand_in)
    return fingerprint(parts)
