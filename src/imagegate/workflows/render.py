"""`render`: writing a variant's build context into a folder of the user's."""

from collections.abc import Collection
from pathlib import Path

from imagegate import console
from imagegate.channels.images import base_facts
from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.host import storage
from imagegate.image.base.recipes import load_recipe
from imagegate.image.build.context import Context
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.dockerfile.render import render_context
from imagegate.image.build.dockerfile.template import render_template
from imagegate.image.build.image import announce, plan_image
from imagegate.image.variant import Variant
from imagegate.workflows.build import plan_if_at_hand
from imagegate.workflows.results import Result, terminal_only

_MARKER = ".imagegate-context"


class RenderResult(Result):
    """The folder that `render` wrote, or would write."""

    variant: str
    context: Path
    pinned: bool
    summary: str = terminal_only()


def render(name: str, out: str, enabled: Collection[str], platform: str, dry: bool) -> RenderResult:
    """Replaces the folder `out` with the variant's build context. It may hold nothing but an earlier context."""
    repository = Repository.find()
    name = repository.choose_variant(name)
    folder = Path(out).absolute() if out else repository.root / "build/context" / name
    if folder.exists() and not (
        folder.is_dir() and ((folder / _MARKER).exists() or not any(folder.iterdir()))
    ):
        raise BadInput(
            f"{shown(folder)} exists, and is not a context that imagegate rendered",
            remedy="Give --out a new or empty folder.",
        )
    variant = Variant.load(repository, name, enabled) if repository.pins_path(name).exists() else None
    context = (
        _pinned_context(variant.per_platform(platform)[0], dry)
        if variant
        else _unpinned_context(repository, name)
    )
    if context is None:
        summary = f"Would prepare the base ({variant and variant.pins.base}), and write {shown(folder)}."
    elif dry:
        summary = f"{context.dockerfile}\nWould write {shown(folder)}."
    else:
        with storage.staged_directory(folder.resolve()) as draft:
            context.write(draft)
            (draft / _MARKER).write_text("`invoke render` replaces this folder whole.\n")
        summary = f"Wrote {shown(folder / 'Dockerfile')} and {len(context.files)} files beside it."
    return RenderResult(name, folder, variant is not None, summary)


def _pinned_context(variant: Variant, dry: bool) -> Context | None:
    """None if `dry`, and an engine would first have to be started, or an image pulled or built."""
    if dry:
        return render_context(plan) if (plan := plan_if_at_hand(variant)) else None
    announce(variant)
    base_facts.fetch(variant)
    return render_context(plan_image(variant))


def _unpinned_context(repository: Repository, name: str) -> Context:
    """For reading only. It fails when built, as an image without its patches must not come of it."""
    config = repository.variant(name)
    base = (
        config.base if isinstance(config.base, str) else load_recipe(repository, config.base.recipe).reference
    )
    skeleton = render_template(repository, name, config, str(base))
    how_to_pin = (
        f"The variant {name} is not pinned, so this Dockerfile has no overlays or kernels, and does not build. "
        f"Pin its base with `invoke pin --variant={name}`, or another image with "
        f"`invoke pin --variant={name} --base=REF`, and render again."
    )
    console.warn(how_to_pin)
    stop = instructions.exec_form(
        "RUN", [config.python, "-c", "import sys; sys.exit(sys.argv[1])", how_to_pin]
    )
    return Context(skeleton.completed(instructions.env(config.environment({})), [stop]), {})
