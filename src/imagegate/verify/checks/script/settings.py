"""The keys of a `script` stage."""

from typing import Annotated, ClassVar

from imagegate.config.schema import doc
from imagegate.config.stages import BaseStage


class ScriptStage(BaseStage, frozen=True, kw_only=True, tag="script"):
    """A script of yours runs under the image's Python with no network, and passes by exiting 0."""

    version: ClassVar[int] = 2

    script: Annotated[str, doc("Its path in the release repository.")]
    args: Annotated[tuple[str, ...], doc("Its arguments.")] = ()
    helpers: Annotated[tuple[str, ...], doc("Files that it imports or reads, placed beside it.")] = ()
    same_as_base: Annotated[
        bool, doc("Also run it on the image without overlays, and require equal `outputs` in its results.")
    ] = False

    def repository_files(self) -> tuple[str, ...]:
        """Returns the script, and then its helpers."""
        return (self.script, *self.helpers)

    @property
    def compares_with_base(self) -> bool:
        """Returns `same_as_base`."""
        return self.same_as_base
