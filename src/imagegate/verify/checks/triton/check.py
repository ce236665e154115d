"""`check: triton`."""

from imagegate.verify.checks.protocol import ProbeCheck
from imagegate.verify.checks.triton.settings import TritonStage


class TritonCheck(ProbeCheck[TritonStage]):
    """Compiles each kernel to machine code in the image."""
