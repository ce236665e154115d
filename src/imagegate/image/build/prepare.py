"""The image that overlays meet: the base, then the template's own steps, then the variant's wheels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from imagegate.config.overlay import Run
from imagegate.engine.client import Engine, Image
from imagegate.errors import BadInput
from imagegate.host import wheels
from imagegate.image.base.resolve import Base, find_base
from imagegate.image.build import wheel_install
from imagegate.image.build.context import FOLDER, Context, File, Steps, content_name, repository_files
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.dockerfile.template import Skeleton, render_template
from imagegate.image.build.store import build_context
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.native.source_wheels import build_source_wheels
from imagegate.image.variant import Variant

_INSTALL_SCRIPT = Path(__file__).parent / "add_wheels.py"
# A folder that images have and do not use: an older BuildKit leaves a new mount point behind.
_MOUNT = "/media"


@dataclass(frozen=True)
class PreparedImage:
    """A variant's image as it is before kernels and overlays, with the parts that it was made from."""

    variant: Variant
    engine: Engine
    base: Base
    # The base's own image, if the variant has neither template steps nor `requirements`.
    image: Image
    surveyor: Surveyor
    skeleton: Skeleton
    # The variables that the variant sets.
    environment: Mapping[str, str]
    wheels: tuple[Path, ...]
    # The lines that install those wheels, and every file that they and the template read.
    setup: Steps


def check_kit(variant: Variant) -> None:
    """Raises BadInput if the variant's base needs the site's kit, and the variant names none."""
    if variant.config.kit_required and variant.config.kit is None and not variant.pins.base.stand_in:
        raise BadInput(
            f"{variant.described_in}: this base needs the site's kit, and `kit` is not set",
            remedy="Set `kit:` to the folder that holds it, or rehearse: "
            f"invoke pin --variant={variant.name} --stand-in",
        )


def is_prepared(variant: Variant, engine: Engine) -> bool:
    """Returns whether the base is in the engine and serves as it is, so that `--dry` may look into it."""
    if (base := find_base(variant.repository, engine, variant.pins.base, variant.name)) is None:
        return False
    if variant.config.source_wheels:
        return False
    check_kit(variant)
    skeleton = render_template(variant.repository, variant.name, variant.config, base.name)
    edits = [edit for overlay in variant.overlay_definitions.values() for edit in overlay.edits]
    # A script that follows other edits needs an image that has those.
    has_late_script = any(isinstance(edit, Run) for edit in edits[1:])
    return not (skeleton.has_steps or has_late_script) and variant.config.requirements is None


def prepare_image(variant: Variant, engine: Engine, base: Base) -> PreparedImage:
    """Returns the prepared image. It builds the template's steps and installs `requirements`, each if there are any."""
    config, image = variant.config, base.image
    files = repository_files(variant.repository, config.context, variant.described_in)
    skeleton = render_template(variant.repository, variant.name, config, base.name)
    environment = config.environment(image.env)
    if has_steps := skeleton.has_steps:
        context = Context(skeleton.up_to_additions(instructions.env(environment)), files)
        image = build_context(engine, variant, context, base.image, role="setup")
    if not skeleton.sets_environment:
        environment = config.environment(image.env)
    surveyor = Surveyor(
        engine, image, config.python, {} if has_steps and skeleton.sets_environment else environment
    )
    prepared = PreparedImage(
        variant, engine, base, image, surveyor, skeleton, environment, (), Steps([], files)
    )
    if variant.requirements:
        wanted = wheels.fetch(variant.requirements, wheel_install.platform_of(surveyor))
        prepared = _with_wheels(prepared, wanted, f"The packages of {config.requirements}")
    if config.source_wheels:
        built = build_source_wheels(variant, prepared.surveyor)
        prepared = _with_wheels(prepared, built, f"Built from source: {', '.join(config.source_wheels)}")
    return prepared


def _with_wheels(prepared: PreparedImage, wanted: Sequence[Path], title: str) -> PreparedImage:
    install = _install_step(prepared.surveyor, wanted, title)
    setup = Steps([*prepared.setup.lines, *install.lines], {**prepared.setup.files, **install.files})
    dockerfile = replace(prepared.skeleton, tail="").completed(
        instructions.env(prepared.environment), setup.lines
    )
    context = Context(dockerfile, setup.files)
    image = build_context(prepared.engine, prepared.variant, context, prepared.base.image, role="setup")
    surveyor = replace(prepared.surveyor, image=image)
    return replace(prepared, image=image, surveyor=surveyor, wheels=(*prepared.wheels, *wanted), setup=setup)


def _install_step(surveyor: Surveyor, wanted: Sequence[Path], title: str) -> Steps:
    platform = wheel_install.platform_of(surveyor)
    files = {
        n: File(path) for n, path in wheel_install.install_files(_INSTALL_SCRIPT, wanted, platform).items()
    }
    folder = f"{FOLDER}/wheels-{content_name({name: file.hash for name, file in files.items()})}"
    run = wheel_install.install_step(surveyor.python, _INSTALL_SCRIPT, folder, _MOUNT)
    lines = [f"# {title}", *instructions.as_root(run, surveyor.image.user)]
    return Steps(lines, {f"{folder}/{name}": file for name, file in files.items()})
