"""`standalone`."""

from collections.abc import Sequence

from imagegate.cli.command import ENABLE, VARIANT, Fields, command, listed


@command(
    example="invoke standalone --variant=bi100 --out=check_bi100.py",
    help={
        "variant": VARIANT,
        "out": "The file to write. Default: check_VARIANT.py.",
        "stage": "Take only this stage. May be repeated.",
        "enable": ENABLE,
    },
    repeated=["stage", "enable"],
)
def standalone(
    variant: str = "", out: str = "", stage: Sequence[str] = (), enable: Sequence[str] = (), dry: bool = False
) -> Fields:
    """Write the in-container stages as one file, which runs in a live container with nothing installed."""
    from pathlib import Path

    from imagegate import console
    from imagegate.config.repository import Repository
    from imagegate.errors import BadInput
    from imagegate.host import storage
    from imagegate.image.variant import Variant
    from imagegate.verify.runner import select_stages
    from imagegate.verify.standalone import bundle, is_bundle

    repository = Repository.find()
    target = Variant.load(repository, repository.choose_variant(variant), listed(enable))
    # The file is for the real image, whose operators would crash on the CPU that the stand-in's run on.
    stages = [each for each in select_stages(target, listed(stage)) if stage or not each.stand_in_only]
    made = bundle(target, stages)
    if target.pins.base.stand_in and (pinned := [each.name for each in stages if each.check == "files"]):
        console.warn(
            f"{target.name} is pinned to its stand-in, whose bytes the stage {pinned[0]} will expect"
        )
    path = Path(out or f"check_{target.name}.py")
    if path.exists() and not is_bundle(path):
        raise BadInput(f"{path} exists, and this command did not write it", remedy="Name another with --out.")
    if not dry:
        storage.write_atomically(path, made.text.encode(), 0o755)
    console.say(f"{'Would write' if dry else 'Wrote'} {path}, with the stages {', '.join(made.stages)}.")
    if made.left_out:
        console.say(f"Left out, because they need an engine: {', '.join(made.left_out)}.")
    console.say(f"In the container, run: {target.config.python} {path.name}")
    return {"variant": target.name, "file": str(path), "stages": made.stages, "left_out": made.left_out}
