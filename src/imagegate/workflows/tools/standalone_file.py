"""`standalone`: a variant's in-container stages, written as one Python file."""

from collections.abc import Sequence
from pathlib import Path

from imagegate import console
from imagegate.errors import BadInput
from imagegate.host import storage
from imagegate.image.variant import Variant
from imagegate.verify.runner import select_stages
from imagegate.verify.standalone import bundle, is_bundle
from imagegate.workflows.results import Result, terminal_only


class StandaloneFile(Result):
    """The file, the stages that it runs, and those that it lacks because they need an engine."""

    variant: str
    file: Path
    stages: tuple[str, ...]
    left_out: tuple[str, ...]
    python: str = terminal_only()


def write(name: str, out: str, only: Sequence[str], enable: Sequence[str], dry: bool) -> StandaloneFile:
    """Writes the stages named in `only`, or else all. It replaces no file but one that it wrote itself."""
    variant = Variant.find(name, enable)
    # The file is for the real image, whose operators would crash on the CPU that the stand-in's run on.
    stages = [stage for stage in select_stages(variant, only) if only or not stage.stand_in_only]
    script = bundle(variant, stages)
    if variant.pins.base.stand_in and (files := [stage.name for stage in stages if stage.check == "files"]):
        console.warn(
            f"{variant.name} is pinned to its stand-in, whose bytes the stage {files[0]} will expect"
        )
    path = Path(out or f"check_{variant.name}.py")
    if path.exists() and not is_bundle(path):
        raise BadInput(f"{path} exists, and this command did not write it", remedy="Name another with --out.")
    if not dry:
        storage.write_atomically(path, script.text.encode(), 0o755)
    return StandaloneFile(variant.name, path, script.stages, script.left_out, variant.config.python)
