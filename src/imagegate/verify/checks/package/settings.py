"""The keys of a `package` stage."""

from typing import Annotated

from imagegate.config.schema import doc
from imagegate.config.stages import BaseStage
from imagegate.verify.checks.native import ModuleName, Text, TorchFirst


class PackageStage(BaseStage, frozen=True, kw_only=True, tag="package"):
    """A vendor's package imports. The log lists its version, submodules, operators and symbols."""

    package: Annotated[ModuleName, doc("Its name.")]
    torch_first: TorchFirst = True
    submodules: Annotated[tuple[ModuleName, ...], doc("Submodules that must import.")] = ()
    optional_submodules: Annotated[tuple[ModuleName, ...], doc("Those that some releases lack.")] = ()
    functions: Annotated[tuple[ModuleName, ...], doc("What it must have, as `submodule.function`.")] = ()
    groups: Annotated[
        dict[str, tuple[Text, ...]], doc("Titles, each with the words by which an operator falls under it.")
    ] = {}
    symbols: Annotated[tuple[Text, ...], doc("Patterns to look for in its libraries' exports.")] = ()
