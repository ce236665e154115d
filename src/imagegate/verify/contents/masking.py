"""Taking secrets out of what a stage reports, before it is shown, stored or signed."""

from collections.abc import Callable

from msgspec.structs import replace

from imagegate.host.mask import Mask
from imagegate.image.variant import Variant
from imagegate.verify.evidence import Finding


def mask_for(variant: Variant) -> Mask:
    """Returns the mask for the variant's `secrets`, and for the credentials of this machine and its environment."""
    return Mask(variant.config.secrets.values())


def masked(finding: Finding, variant: Variant) -> Finding:
    """Returns the finding with stars for each secret in its summary, log, measurements and outputs."""
    mask = mask_for(variant)
    return replace(
        finding,
        summary=mask(finding.summary),
        log=mask(finding.log),
        measurements=tuple(
            replace(
                measurement,
                name=mask(measurement.name),
                unit=mask(measurement.unit),
                value=mask(measurement.value) if isinstance(measurement.value, str) else measurement.value,
            )
            for measurement in finding.measurements
        ),
        # Outputs are compared, so two that merely look like tokens must stay different.
        outputs=_with_each_text(finding.outputs, mask.known_values),
    )


def _with_each_text(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {_with_each_text(key, change): _with_each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
