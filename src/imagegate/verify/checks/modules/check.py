"""`check: modules`."""

from msgspec import structs

from imagegate.verify.checks.modules.settings import ModulesStage
from imagegate.verify.checks.protocol import ProbeCheck


class ModulesCheck(ProbeCheck[ModulesStage]):
    """Loads each module and library in the image."""

    def request(self) -> dict[str, object]:
        """Returns the stage's keys, with each module and library in its long form."""
        return super().request() | {
            "modules": [module.declared(self.stage.smoke) for module in self.stage.native_modules],
            "libraries": [structs.asdict(library) for library in self.stage.native_libraries],
        }
