"""The pins that a new repository starts with."""

from msgspec.structs import replace

from imagegate import console
from imagegate.config.pins import BasePin, Pins
from imagegate.config.reading.yaml_file import NEWEST_FORMAT
from imagegate.config.repository import Repository
from imagegate.config.variant import RecipeBase
from imagegate.engine.connect import connect
from imagegate.errors import Unavailable
from imagegate.host import storage
from imagegate.image import pinning
from imagegate.image.base import resolve
from imagegate.image.base.recipes import load_recipe
from imagegate.image.build.image import survey_variant
from imagegate.image.build.prepare import PreparedImage
from imagegate.overlay.source import load_overlay
from imagegate.overlay.stack import pin_stack
from imagegate.verify.runner import try_stage
from imagegate.workflows.init.scaffold import with_read_only, with_serving_offer

# Where the Python of the example's recipe keeps packages. A build checks it, as it does any pin.
_SITE_PACKAGES = "/usr/local/lib/python3.11/dist-packages"


def pin_new(repository: Repository, name: str) -> None:
    """Pins a new variant, and gives its stage `imports` a read-only root if the image passes on one."""
    config = repository.variant(name)
    if isinstance(config.base, RecipeBase):
        pins = _example_pins(repository, name, config.base.recipe)
    else:
        base = resolve.pin_base(repository, lambda: connect(config.runs_on), config.base)
        variant = pinning.variant_on(repository, name, base)
        surveyed = survey_variant(variant)
        # With no overlay yet, nothing else would look for the image's Python.
        surveyed.prepared.surveyor.survey()
        pins = pinning.make_pins(surveyed)
        path, image = repository.variant_path(name), surveyed.prepared.image
        if _passes_read_only(surveyed.prepared):
            storage.write_atomically(path, with_read_only(path.read_bytes()))
        else:
            console.note("The stage imports does not pass on a read-only root, so `read_only` is not set.")
        offered = with_serving_offer(path.read_bytes(), [*image.entrypoint, *image.command])
        if offered != path.read_bytes():
            storage.write_atomically(path, offered)
            console.note(
                f"It starts a known server, so images/{name}/image.yaml ends with a serving stage to switch on."
            )
    if pins.template:
        count = f"{len(pins.template):,} Python file{'s' * (len(pins.template) > 1)}"
        console.note(
            f"The Dockerfile changes {count} of the base's packages. The pins hold that, and `files` checks it."
        )
    storage.write_atomically(repository.pins_path(name), pins.to_yaml().encode())


def _passes_read_only(prepared: PreparedImage) -> bool:
    variant, engine, image = prepared.variant, prepared.engine, prepared.image
    stage = next(stage for stage in variant.config.stages if stage.check == "imports")
    try:
        finding = try_stage(variant, engine, image, replace(stage, read_only=True))
    except Unavailable:
        return False
    # Python reports a write that fails as it starts, in a `sitecustomize` say, and carries on.
    return finding.result == "passed" and "Read-only file system" not in finding.log


def _example_pins(repository: Repository, name: str, recipe: str) -> Pins:
    """The example only adds a file, so these take no engine, and `init` can come before `doctor --fix`."""
    config = repository.variant(name)
    overlays = [load_overlay(repository, overlay) for overlay in config.overlays]
    added = sorted(path for overlay in overlays for path in overlay.paths())
    return Pins(
        format=NEWEST_FORMAT,
        variant=name,
        base=BasePin(recipe=recipe, hash=load_recipe(repository, recipe).hash),
        overlays=pin_stack(overlays, dict.fromkeys(added), name),
        locations={path: (f"{_SITE_PACKAGES}/{path}",) for path in added},
        stages=config.stage_names,
    )
