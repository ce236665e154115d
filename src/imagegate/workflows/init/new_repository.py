"""`init`: writing a release repository, and pinning its first variant."""

import shlex
from dataclasses import replace
from pathlib import Path

from msgspec import UNSET, UnsetType

from imagegate import console
from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, ImagegateError
from imagegate.workflows.init import dockerfiles, first_pins, installation, scaffold
from imagegate.workflows.results import Result, terminal_only


class NewRepository(Result):
    """The files that `init` added, and those of the team's own that it kept in place of its own."""

    directory: Path
    variant: str
    files: list[str]
    kept: list[str]
    shown_as: str = terminal_only()
    pinned: bool | UnsetType = UNSET
    # The commands that lead from here to a first release.
    steps: tuple[str, ...] = terminal_only(default=())


def create(
    directory: str, variant: str, base: str, from_dockerfile: str, install_from: str, pin: bool, dry: bool
) -> NewRepository:
    """Adds the files that `directory` lacks, and replaces none. A variant that cannot be pinned is a warning."""
    if base and from_dockerfile:
        raise BadInput("--base and --from-dockerfile both name a base", remedy="Give one of the two.")
    root = Path(directory).expanduser().absolute()
    source = installation.chosen(install_from) if install_from else installation.current()
    dockerfile = Path(from_dockerfile).expanduser().absolute() if from_dockerfile else None
    planned = scaffold.plan(root, variant, source, base, dockerfile)
    new, kept = scaffold.unwritten(root, planned)
    yours = [f"{name} is yours, and stays. {advice}" for name, advice in kept.items()]
    for warning in [*planned.warnings, *yours]:
        console.warn(warning.strip())
    if dockerfile and dockerfiles.read_needs(dockerfile).runs_commands:
        console.note(
            f"The Dockerfile runs commands, so images/{variant}/image.yaml gets `network: true`, and its build can "
            "reach the network. Remove that line if it downloads nothing."
        )
    made = NewRepository(root, variant, sorted(new), sorted(kept), shown(root))
    if dry:
        return made
    scaffold.write(root, new)
    pins = Repository(root).pins_path(variant)
    if pin and not pins.exists():
        try:
            first_pins.pin_new(Repository(root), variant)
        except ImagegateError as error:
            # The files stay: mending the cause may well mean editing one of them.
            console.warn(f"{variant} is not pinned yet.\n{error}")
    enter = [] if root.samefile(".") else [f"cd {shlex.quote(shown(root))}"]
    pin_later = [] if pins.exists() else ["imagegate pin"]
    steps = (*enter, "imagegate doctor --fix", *pin_later, "imagegate release --to=stable")
    return replace(made, pinned=pins.exists(), steps=steps)
