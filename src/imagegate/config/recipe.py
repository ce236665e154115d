"""`images/recipes/<name>/recipe.yaml`: a base that is built here, and the wheels that it pins."""

from typing import Annotated, Literal

import msgspec

from imagegate.config.schema import Format, Name, Settings, VariableName, doc, shaped

_DebianName = Annotated[str, shaped(r"^[a-z0-9][a-z0-9+.-]*(=[A-Za-z0-9.+:~-]+)?$", "a Debian name")]


class Debian(Settings, frozen=True, kw_only=True):
    """A minimal Debian system."""

    suite: Annotated[_DebianName, doc("A release's code name, such as `bookworm`.")]
    architecture: Annotated[Literal["amd64", "arm64"], doc("As Debian names it.")]
    packages: Annotated[tuple[_DebianName, ...], doc("Installed beside the essential ones.")] = ()


class Setup(Settings, frozen=True, kw_only=True):
    """A Python script that runs as root with no network, and writes files to `/out` for the base to get."""

    script: Annotated[str, doc("A file of the recipe's folder, which it sees as `/recipe`.")]
    runs_in: Annotated[Name | None, doc("A recipe to run it in, such as one with a compiler.")] = None
    wheels: Annotated[str | None, doc("A list of pinned wheels, which it finds in `/recipe/wheels`.")] = None


class Recipe(Settings, frozen=True, kw_only=True):
    """A base image, made from Debian's packages and pinned wheels."""

    format: Format = 1
    debian: Annotated[Debian | None, doc("Start from nothing.")] = None
    parent: Annotated[Name | None, doc("Start from this recipe, and share its layers.")] = msgspec.field(
        default=None, name="from"
    )
    requirements: Annotated[
        str | None, doc("A requirements file with hashes, as pip-compile or uv writes it.")
    ] = None
    fallback_index: Annotated[str | None, doc("An index to ask for what pip's own sources lack.")] = None
    omit: Annotated[tuple[str, ...], doc("Patterns of files in those wheels to leave out.")] = ()
    setup: Annotated[Setup | None, doc("A last step of your own.")] = None
    env: Annotated[dict[VariableName, str], doc("Environment variables of the base.")] = {}

    def __post_init__(self) -> None:
        if (self.debian is None) == (self.parent is None):
            raise ValueError("a recipe starts from either `debian` or `from`\nGive exactly one of the two.")
