"""`check: modules`."""

from dataclasses import dataclass

from msgspec import structs

from imagegate.errors import BadInput
from imagegate.verify.checks.modules.settings import ModulesStage
from imagegate.verify.checks.protocol import ProbeCheck


@dataclass(frozen=True)
class ModulesCheck(ProbeCheck[ModulesStage]):
    """Loads each module and library in the image."""

    def __post_init__(self) -> None:
        if self.stage.names_nothing:
            raise BadInput(
                f"{self.variant.described_in}: the stage '{self.stage.name}' could never fail",
                remedy="List `modules`, or `libraries` that are not optional, or give a kernel `binding: torch`.",
            )

    def request(self) -> dict[str, object]:
        """Returns the stage's keys, with each module and library in its long form."""
        return super().request() | {
            "modules": [module.declared(self.stage.smoke) for module in self.stage.native_modules],
            "libraries": [structs.asdict(library) for library in self.stage.native_libraries],
        }
