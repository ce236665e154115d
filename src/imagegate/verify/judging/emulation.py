"""A finding from under an emulator, whose speed says nothing of the image's. Pure."""

from msgspec.structs import replace

from imagegate.verify.evidence import Finding, missed_speed

_UNJUDGED = "speed is not judged under emulation"


def without_speed(finding: Finding, is_control: bool) -> Finding:
    """Returns the finding with no measurement of speed, and no failure that rests on one alone.

    A control that is only too slow proves nothing, and neither does it show that its overlay is not needed.
    """
    kept = replace(finding, measurements=tuple(m for m in finding.measurements if not m.is_speed))
    speeds = {str(m) for m in finding.measurements if m.is_speed}
    is_only_slow = (
        finding.result == "failed"
        and not finding.conclusive
        and missed_speed(finding.measurements)
        and all(line in speeds or line.startswith("speed: ") for line in finding.summary.splitlines())
    )
    if not is_only_slow:
        return kept
    if is_control:
        return replace(
            kept, result="not-run", summary=f"it differs only in speed, and {_UNJUDGED}", proof=None
        )
    against = finding.against and replace(finding.against, differs=False)
    summary = f"passed, and {_UNJUDGED}"
    return replace(kept, result="passed", summary=summary, conclusive=True, proof=None, against=against)
