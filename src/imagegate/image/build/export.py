"""A rendered context in a folder of the user's, and the Dockerfile of a variant that has no pins yet."""

from pathlib import Path

from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.host import storage
from imagegate.image.base.recipes import load_recipe
from imagegate.image.build.context import Context
from imagegate.image.build.dockerfile import instructions
from imagegate.image.build.dockerfile.template import render_template

_MARKER = ".imagegate-context"


def check_destination(folder: Path) -> None:
    """Rendering replaces the folder, so it must hold nothing but an earlier rendering."""
    if folder.exists() and not (
        folder.is_dir() and ((folder / _MARKER).exists() or not any(folder.iterdir()))
    ):
        raise BadInput(
            f"{shown(folder)} exists, and is not a context that imagegate rendered",
            remedy="Give --out a new or empty folder.",
        )


def write_context(context: Context, folder: Path) -> None:
    with storage.staged_directory(folder.resolve()) as draft:
        context.write(draft)
        (draft / _MARKER).write_text("`invoke render` replaces this folder whole.\n")


def how_to_pin(name: str) -> str:
    return (
        f"The variant {name} is not pinned, so this Dockerfile has no overlays or kernels, and does not build. "
        f"Pin its base with `invoke pin --variant={name}`, or another image with "
        f"`invoke pin --variant={name} --base=REF`, and render again."
    )


def unpinned_context(repository: Repository, name: str) -> Context:
    """For reading only. It fails when built, as an image without its patches must not come of it."""
    config = repository.variant(name)
    base = (
        config.base
        if isinstance(config.base, str)
        else str(load_recipe(repository, config.base.recipe).reference)
    )
    stop = instructions.exec_form(
        "RUN", [config.python, "-c", "import sys; sys.exit(sys.argv[1])", how_to_pin(name)]
    )
    skeleton = render_template(repository, name, config, base)
    return Context(skeleton.completed(instructions.env(config.environment({})), [stop]), {})
