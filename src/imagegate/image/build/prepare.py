"""The image that overlays meet: the base, then the template's own steps, then the variant's wheels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imagegate.config.overlay import Run
from imagegate.engine.client import Engine, Image
from imagegate.errors import BadInput
from imagegate.host import wheels
from imagegate.image.base.resolve import find_base
from imagegate.image.build.context import FOLDER, Context, File, Steps, content_name, repository_files
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.dockerfile.parser import parse
from imagegate.image.build.dockerfile.settings import configured
from imagegate.image.build.dockerfile.template import Skeleton, render_template
from imagegate.image.build.store import SETUP, build_context, name_of
from imagegate.image.build.wheels import install as wheel_install
from imagegate.image.build.wheels.layer import wheel_layer
from imagegate.image.inspect.survey import Surveyor
from imagegate.image.native.source_wheels import build_source_wheels
from imagegate.image.oci.image import OciImage
from imagegate.image.oci.stacked import StackedImage
from imagegate.image.variant import Variant

_INSTALL_SCRIPT = Path(__file__).parent / "wheels/add_wheels.py"
# A folder that images have and do not use: an older BuildKit leaves a new mount point behind.
_MOUNT = "/media"


@dataclass(frozen=True)
class PreparedImage:
    """A variant's image as it is before kernels and overlays, with the parts that it was made from."""

    variant: Variant
    base: OciImage
    # After the template's steps. It is the base itself if there are none.
    stepped: OciImage
    # Of the image after those and the wheels.
    surveyor: Surveyor
    skeleton: Skeleton
    # The variables that the variant sets.
    environment: Mapping[str, str]
    wheels: tuple[Path, ...]
    # The lines that install those wheels, and every file that they and the template read.
    setup: Steps

    @property
    def summary(self) -> Image:
        """Returns its ID and settings, which take no engine."""
        return self.surveyor.subject.summary

    @property
    def engine(self) -> Engine:
        """Returns the engine in which it runs."""
        return self.surveyor.engine

    @property
    def image(self) -> Image:
        """Returns it in that engine, which may take a pull."""
        return self.surveyor.image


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
    if (
        base := find_base(variant.repository, engine, variant.pins.base, variant.name, variant.architecture)
    ) is None:
        return False
    if variant.config.source_wheels:
        return False
    check_kit(variant)
    skeleton = render_template(variant.repository, variant.name, variant.config, base.name)
    edits = [edit for overlay in variant.overlay_definitions.values() for edit in overlay.edits]
    # A script that follows other edits needs an image that has those.
    has_late_script = any(isinstance(edit, Run) for edit in edits[1:])
    return not (skeleton.has_steps or has_late_script) and variant.config.requirements is None


def prepare_image(variant: Variant, base: OciImage, afresh: bool = False) -> PreparedImage:
    """Returns the prepared image. It builds the template's steps and installs `requirements`, each if there are any.

    With `afresh`, it does both again, with no cache.
    """
    config, image = variant.config, base
    files = repository_files(variant.repository, config.context, variant.described_in)
    skeleton = render_template(variant.repository, variant.name, config, base.name)
    environment = config.environment(base.summary.env)
    # A base's ONBUILD steps run at its FROM.
    if has_steps := skeleton.has_steps or not skeleton.starts_from(base.name) or _has_triggers(base):
        context = Context(skeleton.up_to_additions(instructions.env(environment)), files)
        image = build_context(variant, context, base, afresh)
    if not skeleton.sets_environment:
        environment = config.environment(image.summary.env)
    surveyor = Surveyor(image, config.python, {} if has_steps and skeleton.sets_environment else environment)
    prepared = PreparedImage(variant, base, image, surveyor, skeleton, environment, (), Steps([], files))
    if variant.requirements:
        wanted = wheels.fetch(variant.requirements, wheel_install.platform_of(surveyor))
        prepared = _with_wheels(prepared, wanted, f"The packages of {config.requirements}", afresh)
    if config.source_wheels:
        built = build_source_wheels(variant, prepared.surveyor)
        prepared = _with_wheels(
            prepared, built, f"Built from source: {', '.join(config.source_wheels)}", afresh
        )
    return prepared


def _has_triggers(base: OciImage) -> bool:
    return bool((base.config.get("config") or {}).get("OnBuild"))


def _with_wheels(prepared: PreparedImage, wanted: Sequence[Path], title: str, afresh: bool) -> PreparedImage:
    surveyor, start = prepared.surveyor, prepared.surveyor.subject
    paths = wheel_install.install_files(_INSTALL_SCRIPT, wanted, wheel_install.platform_of(surveyor))
    files = {name: File(path) for name, path in paths.items()}
    layer = wheel_layer(surveyor, files, _INSTALL_SCRIPT.name, afresh)
    variables = parse("\n".join(instructions.env(surveyor.env)))
    settings = configured(start.config.get("config") or {}, variables, False, lambda _: False)
    image = StackedImage(start, [("wheels", layer)], settings, partial(name_of, prepared.variant, role=SETUP))

    folder = f"{FOLDER}/wheels-{content_name({name: file.hash for name, file in files.items()})}"
    run = wheel_install.install_step(surveyor.python, _INSTALL_SCRIPT, folder, _MOUNT)
    setup = Steps(
        [*prepared.setup.lines, f"# {title}", *instructions.as_root(run, start.summary.user)],
        {**prepared.setup.files, **{f"{folder}/{name}": file for name, file in files.items()}},
    )
    wheels_so_far = (*prepared.wheels, *wanted)
    return replace(prepared, surveyor=replace(surveyor, subject=image), wheels=wheels_so_far, setup=setup)
