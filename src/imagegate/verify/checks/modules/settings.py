"""The keys of a `modules` stage."""

from typing import Annotated

from imagegate.config.schema import doc
from imagegate.verify.checks.native import LibraryStage


class ModulesStage(LibraryStage, frozen=True, kw_only=True, tag="modules"):
    """Each module and library loads, in a process of its own, and has its functions and operators.

    The variant's torch extensions need not be listed.
    """

    smoke: Annotated[bool, doc("Whether this stage makes the modules' smoke calls.")] = True

    def __post_init__(self) -> None:
        # With no key at all, the stage is for the variant's extensions, which only its check knows.
        if self.libraries and self.names_nothing:
            raise ValueError(
                "this stage could never fail\nList `modules`, or `libraries` that are not optional."
            )

    @property
    def names_nothing(self) -> bool:
        """Returns whether the stage names nothing that could fail it."""
        required = [library for library in self.native_libraries if not library.optional]
        return not (self.modules or self.modules_from or required)
