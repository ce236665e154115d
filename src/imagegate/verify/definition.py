"""The hash of a stage's whole definition. Evidence holds it, and goes stale when it changes."""

from msgspec import structs

from imagegate.config.kernel import PtxStage
from imagegate.config.overlay_pins import final_hashes, final_imports
from imagegate.config.stages import BaseStage, FilesStage
from imagegate.errors import BadInput
from imagegate.hashing import fingerprint, sha256
from imagegate.image.proofs import check_proofs, proved_overlays
from imagegate.image.target import Target
from imagegate.kernels.plan import definition_hash as kernels_hash


def definitions(target: Target, version: int | None = None) -> dict[str, str]:
    """Returns each stage's hash, as of today's version of its check or of `version`. It needs no engine."""
    check_proofs(target)
    return {stage.name: _definition(target, stage, version or stage.version) for stage in target.stages}


def stage_files(target: Target, stage: BaseStage) -> dict[str, bytes]:
    files = {}
    for name in stage.repository_files():
        named_by = f"{target.described_in}: the stage '{stage.name}'"
        path = target.repository.file(name, named_by)
        if not path.is_file():
            raise BadInput(
                f"{named_by} names {name}, which is a folder", remedy="Name each file that it needs."
            )
        files[name] = path.read_bytes()
    return files


def _definition(target: Target, stage: BaseStage, version: int) -> str:
    variant, pins = target.variant, target.pins
    # Python reads either line end alike, so a checkout with CRLF must not void another machine's evidence.
    files = {
        name: sha256(data.replace(b"\r\n", b"\n") if name.endswith(".py") else data)
        for name, data in stage_files(target, stage).items()
    }
    parts: dict[str, object] = {
        # Where it runs is no part of what it checks.
        "settings": structs.replace(stage, runs_on=None),
        "version": version,
        "python": variant.python,
        "files": files,
        "proves": proved_overlays(target, stage),
    }
    proved = proved_overlays(target, stage)
    if by_files := [name for name in proved if target.overlay_definitions[name].proves == "files"]:
        parts["proves_files"] = by_files
    if stage.needs and variant.device:
        parts["gpus"] = variant.device.count_with
    if isinstance(stage, FilesStage):
        parts["expects"] = (
            final_hashes(pins.overlays, target.enabled),
            final_imports(pins.overlays, target.enabled),
            pins.locations,
        )
    if isinstance(stage, PtxStage):
        parts["expects"] = kernels_hash(target.repository, variant, pins.base.stand_in)
    return fingerprint(parts)
