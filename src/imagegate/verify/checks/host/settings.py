"""The keys of a `host` stage."""

from typing import Annotated, ClassVar

from msgspec import Meta

from imagegate.config.schema import doc
from imagegate.config.stages import BaseStage


class HostStage(BaseStage, frozen=True, kw_only=True, tag="host"):
    """A command of yours, such as a scanner, runs on the host and passes by exiting 0."""

    version: ClassVar[int] = 2

    command: Annotated[
        tuple[str, ...], Meta(min_length=1), doc("Its argv. `{image}` stands for the image, by digest or ID.")
    ]
    helpers: Annotated[tuple[str, ...], doc("Files whose change should void the signed result.")] = ()

    def repository_files(self) -> tuple[str, ...]:
        """Returns `helpers`."""
        return self.helpers

    @property
    def host_command(self) -> tuple[str, ...]:
        """Returns `command`."""
        return self.command
