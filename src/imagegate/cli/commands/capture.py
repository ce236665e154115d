"""`shell` and `capture`: edit files in the image, and keep the edits as an overlay."""

from collections.abc import Sequence

from imagegate.cli.command import ENABLE, VARIANT, Fields, command, listed, required


@command(
    example="invoke shell --variant=cpu --user=0",
    help={
        "variant": VARIANT,
        "run": "Run this shell command, and exit 4 if it fails.",
        "user": "UID[:GID] in place of the image's user. To edit its files, 0.",
        "gpus": "How many GPUs it must get. Default: as many as the variant's stages use, if there are any.",
        "network": "Give it the network, which stages do not have.",
        "stage": "Take this stage's variables, user, mounts, memory and GPUs.",
        "enable": ENABLE,
    },
    repeated=["enable"],
)
def shell(
    variant: str = "",
    run: str = "",
    user: str = "",
    gpus: str = "",
    network: bool = False,
    stage: str = "",
    enable: Sequence[str] = (),
    dry: bool = False,
) -> Fields:
    """Open a shell in the built image, with its devices.

    A container in which files were changed is kept, for `capture`. Any other is removed.
    """
    from imagegate import console
    from imagegate.config.repository import Repository
    from imagegate.engine.connect import connect
    from imagegate.errors import BadInput, Reason, Refused
    from imagegate.image.build.image import build_image
    from imagegate.image.variant import Variant
    from imagegate.verify.runner import select_stages
    from imagegate.workflows.capture.shell import ShellOverrides, visit

    if gpus and not gpus.isdecimal():
        raise BadInput(f"--gpus: expected a number, found {gpus!r}", remedy="Say how many, such as --gpus=1.")
    repository = Repository.find()
    target = Variant.load(repository, repository.choose_variant(variant), listed(enable))
    like = select_stages(target, [stage])[0] if stage else None
    if dry:
        console.say(f"Would build {target.name}, and run {run or 'a shell'} in it.")
        return {"variant": target.name}
    engine = connect(target.config.runs_on)
    built = build_image(target, engine)
    done = visit(
        target, engine, built.image, ShellOverrides(run, user, int(gpus) if gpus else None, network, like)
    )
    fields = {
        "variant": target.name,
        "image": str(built.reference),
        "exit": done.status,
        "container": done.kept,
    }
    if run and done.status:
        reason = Reason("command-failed", None, f"it exited {done.status}")
        raise Refused(f"the command failed in {target.name}", [reason], fields=fields)
    return fields


@command(
    example="invoke capture --variant=cpu --name=my-fix",
    help={
        "variant": VARIANT,
        "name": "The new folder of overlays/.",
        "container": "Its name or ID. Default: the variant's only running one, or else the last that `shell` kept.",
        "package": "An edited copy of a package, in a folder named as it is imported, in place of a container.",
        "only": "Take only this file or folder: an absolute path, or the end of one. May be repeated.",
    },
    repeated=["only"],
)
def capture(
    variant: str = "",
    name: str = "",
    container: str = "",
    package: str = "",
    only: Sequence[str] = (),
    dry: bool = False,
) -> Fields:
    """Turn the changes in a container, or in a copy of a package, into an overlay of the variant.

    Bytecode, logs and temporary files are passed over. With --dry, print the diff.
    """
    from pathlib import Path

    from imagegate import console
    from imagegate.config.reading.text import shown
    from imagegate.config.repository import Repository
    from imagegate.engine import interactive
    from imagegate.engine.connect import connect, find_running
    from imagegate.errors import BadInput
    from imagegate.image.base.resolve import find_base
    from imagegate.image.build.assembly import assemble
    from imagegate.image.variant import Variant
    from imagegate.overlay.diffs.unified import unified_diff
    from imagegate.workflows.capture import edits as finding
    from imagegate.workflows.capture import overlay as capturing

    if container and package:
        raise BadInput(
            "--container and --package both say where the edits are", remedy="Give one of the two."
        )
    repository = Repository.find()
    variant = repository.choose_variant(variant)
    folder = capturing.check_name(repository, variant, required("name", name))
    target = Variant.load(repository, variant)
    engine = find_running(target.config.runs_on) if dry else connect(target.config.runs_on)
    if engine is None or (dry and not find_base(repository, engine, target.pins.base, target.name)):
        console.say(
            f"Would fetch or build the base of {target.name}, and compare with it. Nothing was changed."
        )
        return {"variant": target.name}
    assembly = assemble(target, engine)
    source = None if package else finding.choose_container(engine, repository, target.name, container)
    if source:
        edits = finding.of_container(assembly, source, only)
    else:
        edits = finding.of_package(assembly, Path(package).expanduser().resolve(), only)
    where = f"the container {source.name}" if source else package
    for path, reason in list(edits.left_out.items())[:20]:
        console.warn(f"left out {path}: {reason}")
    if len(edits.left_out) > 20:
        console.warn(f"left out {len(edits.left_out) - 20} more, which --json lists")
    fields: dict[str, object] = {
        "variant": target.name,
        "files": sorted(edits.files),
        "left_out": edits.left_out,
    }
    if not edits.files:
        remedy = "Edit a file there first. One in a mount or in /tmp is not seen."
        raise BadInput(f"{where} has no change to capture", remedy=remedy, fields=fields)

    overlay = capturing.draft(assembly, name, edits.files)
    capturing.check_folder(folder, overlay)
    if overlay.overrides:
        console.warn(f"{name} undoes edits of {', '.join(overlay.overrides)}, and says so under `overrides`")
    definition, relisted = (
        repository.variant_path(target.name),
        capturing.with_overlay(repository, target.name, name),
    )
    diff = unified_diff(
        *({p: getattr(e, side) for p, e in edits.files.items()} for side in ("before", "after"))
    )
    fields |= {"overlay": folder, "overrides": overlay.overrides, "diff": diff}
    if dry:
        console.say(f"{diff}Would write {shown(folder)}, from {where}.")
        return fields
    capturing.write(folder, overlay, definition, relisted)
    # A shell's container has done its work, unless something in it was not taken.
    if source and finding.SHELL_LABEL in source.labels and not (source.running or edits.left_out):
        interactive.remove(engine, source.id)
    for path, edit in sorted(edits.files.items()):
        console.say(
            f"{'deleted' if edit.after is None else 'added' if edit.before is None else 'changed':<8} {path}"
        )
    console.say(f"Wrote {shown(folder)} from {where}, and listed it in {shown(definition)}.")
    console.say(f"Next: invoke pin --variant={target.name}")
    return fields
