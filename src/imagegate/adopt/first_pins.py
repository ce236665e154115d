"""The pins that a new repository starts with."""

from msgspec.structs import replace

from imagegate import console
from imagegate.adopt.scaffold import with_read_only
from imagegate.config.pins import BasePin, Pins
from imagegate.config.repository import Repository
from imagegate.config.stages import ImportsStage
from imagegate.config.variant import RecipeBase
from imagegate.config.yaml_file import NEWEST_FORMAT
from imagegate.engine.connect import connect
from imagegate.engine.containers import Gpus
from imagegate.engine.files import ImageFiles
from imagegate.errors import Unavailable
from imagegate.host import storage
from imagegate.image import bases, pinning
from imagegate.image.assembly import Assembly
from imagegate.image.recipes import load_recipe
from imagegate.overlay.source import load_overlay
from imagegate.overlay.stack import pin_stack
from imagegate.verify.checks import imports
from imagegate.verify.subject import Subject

# Where the Python of the example's recipe keeps packages. A build checks it, as it does any pin.
_SITE_PACKAGES = "/usr/local/lib/python3.11/dist-packages"


def pin_new(repository: Repository, name: str) -> None:
    """Pins a new variant, and gives its stage `imports` a read-only root if the image passes on one."""
    variant = repository.variant(name)
    if isinstance(variant.base, RecipeBase):
        pins = _example_pins(repository, name, variant.base.recipe)
    else:
        engine = connect(variant.runs_on)
        base = bases.pin_base(repository, engine, variant.base, refresh=False)
        assembly = pinning.assemble_on(repository, name, variant, base, engine)
        # With no overlay yet, nothing else would build the template, or look for the image's Python.
        assembly.surveyor.survey()
        pins = pinning.make_pins(assembly)
        if _passes_read_only(assembly):
            path = repository.variant_path(name)
            storage.write_atomically(path, with_read_only(path.read_bytes()))
        else:
            console.note("The stage imports does not pass on a read-only root, so `read_only` is not set.")
    storage.write_atomically(repository.pins_path(name), pins.to_yaml().encode())


def _passes_read_only(assembly: Assembly) -> bool:
    target, engine, image = assembly.target, assembly.engine, assembly.unpatched
    stage = next(stage for stage in target.variant.stages if isinstance(stage, ImportsStage))
    with ImageFiles(engine, image) as files:
        subject = Subject(target, engine, image, files, image.id, Gpus())
        try:
            finding = imports.run(replace(stage, read_only=True), subject)
        except Unavailable:
            return False
    # Python reports a write that fails as it starts, in a `sitecustomize` say, and carries on.
    return finding.result == "passed" and "Read-only file system" not in finding.log


def _example_pins(repository: Repository, name: str, recipe: str) -> Pins:
    """The example only adds a file, so these take no engine, and `init` can come before `doctor --fix`."""
    variant = repository.variant(name)
    overlays = [load_overlay(repository, overlay) for overlay in variant.overlays]
    added = sorted(path for overlay in overlays for path in overlay.paths())
    return Pins(
        format=NEWEST_FORMAT,
        variant=name,
        base=BasePin(recipe=recipe, hash=load_recipe(repository, recipe).hash),
        overlays=pin_stack(overlays, dict.fromkeys(added), name),
        locations={path: (f"{_SITE_PACKAGES}/{path}",) for path in added},
        stages=variant.stage_names,
    )
