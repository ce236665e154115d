"""The keys of a `flags` stage."""

from typing import Annotated

from imagegate.config.schema import VariableName, doc, shaped
from imagegate.verify.checks.native import ModuleStage


class FlagsStage(ModuleStage, frozen=True, kw_only=True, tag="flags"):
    """The server's own parser takes each flag's value, and each flag that is on has a module that loads."""

    parser: Annotated[
        str,
        shaped(r"^[\w.]+:[\w.]+$", "a function as module:name"),
        doc("`module:function`, which is called as `function(name, default)`."),
    ]
    flags: Annotated[
        dict[VariableName, bool], doc("Flags that belong to no module, with their defaults.")
    ] = {}

    def __post_init__(self) -> None:
        if not self.flags and not any(module.flag for module in self.native_modules):
            raise ValueError("this stage has no flag to read\nGive a module a `flag`, or list `flags`.")
