"""Files against their pins, with the cause of each difference."""

from collections.abc import Collection, Sequence

from imagegate.config.overlay_pins import OverlayPin, base_hashes
from imagegate.errors import Drift
from imagegate.host.blobs import Data, hash_of, read_all
from imagegate.overlay.document import LARGEST_EDITED_FILE
from imagegate.overlay.file_types import Link
from imagegate.overlay.outcome import Files, Outcome, edit_fields, failure, failure_details
from imagegate.overlay.source import OverlaySource

_MOST_SHOWN = 50
_ONLY_LINE_ENDS = "line ends are the only difference (CRLF and LF)"


def pin_command(variant: str) -> str:
    """Returns the command that pins this variant, for a remedy."""
    return f"invoke pin --variant={variant}" if variant else "invoke pin"


def check_base(pins: Sequence[OverlayPin], base: Files, outcomes: Sequence[Outcome], variant: str) -> None:
    """Raises Drift if a file of the base is not the pinned one."""
    check_inputs({path: [digest] for path, digest in base_hashes(pins).items()}, base, outcomes, variant)


def check_inputs(
    allowed: dict[str, list[str | None]], base: Files, outcomes: Sequence[Outcome], variant: str
) -> None:
    """Raises Drift unless each file of `base` that `allowed` names has one of the hashes listed for it."""
    differences = {
        path: _difference(base[path], digests)
        for path, digests in allowed.items()
        if path in base and hash_of(base[path]) not in digests
    }
    if not differences:
        return
    only_line_ends = set(differences.values()) == {_ONLY_LINE_ENDS}
    undo = (
        "Restore the line ends (see git's core.autocrlf)" if only_line_ends else "Go back to the pinned base"
    )
    raise Drift(
        "the base's file changed" if len(differences) == 1 else "the base's files changed",
        details=[*(f"{path}: {text}" for path, text in differences.items()), *failure_details(outcomes)],
        remedy=f"Nothing was written. {undo}, or review the change and run: {pin_command(variant)}",
        fields=edit_fields([report for outcome in outcomes for report in outcome.reports]),
    )


def check_list(pins: Sequence[OverlayPin], sources: Sequence[OverlaySource], variant: str) -> None:
    """Raises Drift unless the overlays are the pinned ones, in the pinned order."""
    listed, known = [source.name for source in sources], [pin.name for pin in pins]
    if listed != known:
        raise Drift(
            "the overlays are not the pinned ones",
            details=[f"listed: {', '.join(listed) or 'none'}", f"pinned: {', '.join(known) or 'none'}"],
            remedy=f"Run: {pin_command(variant)}",
        )


def check_result(
    pin: OverlayPin, before: Files, outcome: Outcome, is_on: bool, variant: str, with_modes: Collection[str]
) -> None:
    """Raises Drift if the overlay's files, modes or switches differ from its pin.

    `with_modes` are the files whose modes earlier overlays pin.
    """
    source = outcome.source
    afters = {(file.path, file.before): file.after for file in pin.files}
    inputs = {path: (path, hash_of(data)) for path, data in before.items()}
    pinned_paths = {file.path for file in pin.files}
    details = [f"{path}: is not pinned" for path in before if path not in pinned_paths]
    details += [f"{path}: is pinned, and no longer edited" for path in sorted(pinned_paths - before.keys())]
    for switch in ("enabled", "diagnostic"):
        if getattr(pin, switch) != getattr(source.definition, switch):
            details.append(f"`{switch}` is pinned as {str(getattr(pin, switch)).lower()}")
    # One that is off may have no pin for what others, which it excludes, have made of a file.
    if is_on or all(key in afters for key in inputs.values()):
        if not outcome.ok:
            raise failure([outcome], pin_command(variant))
        for path, key in inputs.items():
            if key not in afters and path in pinned_paths:
                details.append(f"{path}: is not pinned for the file that the overlays before this one leave")
            elif key in afters and hash_of(outcome.contents[path]) != afters[key]:
                details.append(f"{path}: {_difference(outcome.contents[path], [afters[key]])}")
        modes, permissions = changed_modes(outcome, with_modes), written_permissions(outcome)
        pinned_modes = {(f.path, f.before): (f.executable, f.permissions) for f in pin.files}
        details += [
            f"{path}: its mode is not the pinned one"
            for path, key in inputs.items()
            if key in afters and (modes.get(path), permissions.get(path)) != pinned_modes[key]
        ]
    if not details:
        return
    remedy = f"Nothing was written. If the change is meant, run: {pin_command(variant)}"
    if all(detail.endswith(_ONLY_LINE_ENDS) for detail in details):
        remedy = "Nothing was written. Put `* text=auto eol=lf` into .gitattributes, and check out again."
    elif source.scripts:
        ids = " or ".join(script.id for script in source.scripts)
        remedy += (
            f"\nIf no file of the overlay changed, the script {ids} does not always give the same bytes."
        )
    if len(details) > _MOST_SHOWN:
        details[_MOST_SHOWN:] = [f"and {len(details) - _MOST_SHOWN} more"]
    raise Drift(
        f"the overlay {source.name} changed since it was pinned",
        details=details,
        remedy=remedy,
        fields=edit_fields(outcome.reports),
    )


def paths_with_modes(source: OverlaySource) -> set[str]:
    """Returns the files whose modes the overlay pins."""
    return {step.path for step in source.steps if step.is_scripted or (step.diff and step.diff.changes_mode)}


def changed_modes(outcome: Outcome, with_modes: Collection[str] = ()) -> dict[str, bool]:
    """Returns whether each file is executable, of those whose mode a diff changes or that are in `with_modes`."""
    own = paths_with_modes(outcome.source) if outcome.executable else set()
    return {path: bit for path, bit in outcome.executable.items() if path in own or path in with_modes}


def written_permissions(outcome: Outcome) -> dict[str, str]:
    """Returns the mode and owner of each file that a script left, as pins hold them. A link has no mode."""
    return {
        path: f"{mode:o} {uid}:{gid}"
        for path, (mode, uid, gid) in outcome.permissions.items()
        if not isinstance(outcome.contents[path], Link)
    }


def _difference(data: Data | None, pinned: Sequence[str | None]) -> str:
    if data is not None and len(data) <= LARGEST_EDITED_FILE:
        unix = read_all(data).replace(b"\r\n", b"\n")
        if hash_of(unix) in pinned or hash_of(unix.replace(b"\n", b"\r\n")) in pinned:
            return _ONLY_LINE_ENDS
    expected, found = ((digest or "no file")[:12] for digest in (pinned[0], hash_of(data)))
    return f"pinned {expected}, found {found}"
