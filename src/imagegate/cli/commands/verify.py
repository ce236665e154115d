"""`verify`."""

from collections.abc import Sequence

from imagegate.cli.command import ENABLE, VARIANT, Fields, command, listed


@command(
    example="invoke verify --variant=cpu --stage=gdn",
    help={
        "variant": VARIANT,
        "stage": "Run only this stage. May be repeated.",
        "image": "Verify this image, and build none. A registry's image gets the signed results attached.",
        "enable": ENABLE,
        "force": "Run stages that have passed already on this image, check and device.",
    },
    repeated=["stage", "enable"],
)
def verify(
    variant: str = "",
    stage: Sequence[str] = (),
    image: str = "",
    enable: Sequence[str] = (),
    force: bool = False,
    dry: bool = False,
) -> Fields:
    """Run the variant's stages in containers, building the image first if need be."""
    from imagegate import console
    from imagegate.channels.images.local import known_here
    from imagegate.config.repository import Repository
    from imagegate.engine.connect import connect
    from imagegate.gate.reasons import failure_reason
    from imagegate.image.build.image import build_image
    from imagegate.image.variant import Variant
    from imagegate.report.stages import print_stages, require_passes, stage_fields
    from imagegate.verify import runner
    from imagegate.verify.definition import definitions

    repository = Repository.find()
    target = Variant.load(repository, repository.choose_variant(variant), listed(enable))
    definitions(target)
    if dry:
        names = [chosen.name for chosen in runner.select_stages(target, listed(stage))]
        console.say(f"Would run {', '.join(names)} on {image or f'the image of {target.name}'}.")
        return {"variant": target.name, "would_run": names}

    if image:
        from imagegate.workflows.verify import verify_existing

        target, name, runs = verify_existing(
            target, connect(target.config.runs_on), image, listed(stage), force
        )
        flags = f"--variant={target.name} --image={image}"
    else:
        runner.select_stages(target, listed(stage))
        engine = connect(target.config.runs_on)
        built = build_image(target, engine)
        runs = runner.verify(target, engine, runner.ImageToVerify.of(built), listed(stage), force)
        name, flags = str(built.reference), target.flags
        passed = {run.evidence.stage for run in runs if run.evidence.result == "passed"}
        for status in known_here(built).stages:
            if status.is_standing and status.stage in passed:
                console.warn(
                    f"no pass undoes an earlier failure of this image.\n{failure_reason(status, flags)}"
                )
    print_stages(runs)
    fields: dict[str, object] = {"variant": target.name, "image": name, "stages": stage_fields(runs)}
    require_passes(runs, flags, fields)
    return fields
