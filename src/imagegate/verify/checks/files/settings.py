"""The keys of a `files` stage."""

from typing import Annotated, ClassVar

from imagegate.config.schema import doc
from imagegate.config.stages import BaseStage


class FilesStage(BaseStage, frozen=True, kw_only=True, tag="files"):
    """The files that Python imports have their pinned hashes, beat old bytecode, and import what exists."""

    version: ClassVar[int] = 2

    accepts: Annotated[
        tuple[str, ...],
        doc(
            "What is meant: a package that the variant breaks, or the path of a credential, an unpatched copy "
            "or an unused entry point."
        ),
    ] = ()
    optional_imports: Annotated[
        tuple[str, ...],
        doc("Modules or dotted names (with `*`) that patched files use, and that the image may lack."),
    ] = ()

    @property
    def accepted_paths(self) -> tuple[str, ...]:
        """Returns those of `accepts` that are paths."""
        return tuple(entry for entry in self.accepts if entry.startswith("/"))
