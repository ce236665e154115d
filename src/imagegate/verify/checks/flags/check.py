"""`check: flags`."""

from imagegate.verify.checks.flags.settings import FlagsStage
from imagegate.verify.checks.protocol import ProbeCheck


class FlagsCheck(ProbeCheck[FlagsStage]):
    """Reads each flag with the server's own parser, and loads the modules that are switched on."""

    def request(self) -> dict[str, object]:
        """Returns the stage's keys, with every flag's default and the modules that have a flag."""
        switched = [module for module in self.stage.native_modules if module.flag]
        return super().request() | {
            "flags": {**{str(module.flag): module.default for module in switched}, **self.stage.flags},
            "modules": [module.declared(smoke=False) for module in switched],
        }
