"""`check: imports`."""

from imagegate.verify.checks.imports.settings import ImportsStage
from imagegate.verify.checks.protocol import ProbeCheck


class ImportsCheck(ProbeCheck[ImportsStage]):
    """Imports each module in the image."""
