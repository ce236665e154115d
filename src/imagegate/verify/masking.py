"""Taking secrets out of what a stage reports, before it is shown, stored or signed."""

import os

from msgspec.structs import replace

from imagegate.image.target import Target
from imagegate.verify.evidence import Finding


def masked(finding: Finding, target: Target) -> Finding:
    """Returns the finding with the value of each of the variant's `secrets` replaced by stars."""
    summary, log = finding.summary, finding.log
    for value in filter(None, map(os.environ.get, target.variant.secrets.values())):
        summary, log = summary.replace(value, "***"), log.replace(value, "***")
    return replace(finding, summary=summary, log=log)
