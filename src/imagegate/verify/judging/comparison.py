"""A stage's verdict, given what the same check found on the image and on its controls. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from imagegate.verify.evidence import Finding

_SHOWN = 200


@dataclass(frozen=True)
class _Problem:
    text: str
    conclusive: bool = True


def compare(own: Finding, unpatched: Finding | None, without: Mapping[str, Finding]) -> Finding:
    """Returns `own`, failed if `unpatched` disagrees or if one of `without` (by overlay) is no proof.

    Short of that, a control that was not run leaves the stage `not-run`.
    """
    if own.result != "passed":
        return own
    absent = [
        control for control in (unpatched, *without.values()) if control and control.result == "not-run"
    ]
    without = {name: control for name, control in without.items() if control.result != "not-run"}
    unpatched = None if unpatched and unpatched.result == "not-run" else unpatched
    problems = [problem for name, control in without.items() if (problem := _unproved(name, control))]
    if unpatched and (problem := _disagreement(own, unpatched)):
        problems.append(problem)
    if problems:
        logs = [f"--- without {name}\n{control.log}" for name, control in without.items()]
        logs += [f"--- on the unpatched base\n{unpatched.log}"] if unpatched else []
        return replace(
            own,
            result="failed",
            summary="\n".join(problem.text for problem in problems),
            log="\n".join([own.log, *logs]),
            conclusive=any(problem.conclusive for problem in problems),
        )
    if absent:
        return replace(
            own, result="not-run", summary=f"its control was not run: {absent[0].summary}", conclusive=False
        )
    notes = ["the same outputs as the unpatched base"] if unpatched else []
    notes += [f"fails without {name}" for name in without]
    return replace(own, summary="; ".join([own.summary, *notes]))


def _unproved(overlay: str, control: Finding) -> _Problem | None:
    if control.result == "passed":
        return _Problem(
            f"it also passes without the overlay {overlay}: "
            "that patch is no longer needed, or this check is too weak to prove it\n"
            "An overlay that edits files is proved by those edits, so its new files stay in the control. "
            "If they are what the stage proves, give the overlay `proves: files`."
        )
    if control.is_proof:
        return None
    return _Problem(
        f"without the overlay {overlay} it could not be run, which proves nothing: {control.summary}",
        conclusive=False,
    )


def _disagreement(own: Finding, unpatched: Finding) -> _Problem | None:
    if unpatched.result != "passed":
        return _Problem(
            f"it did not pass on the unpatched base, so there is nothing to compare with: {unpatched.summary}",
            conclusive=False,
        )
    found, expected = own.outputs, unpatched.outputs
    if found in (None, "", [], {}):
        return _Problem("`same_as_base` compares the `outputs` of its results, and it wrote none")
    if found != expected:
        return _Problem(f"its outputs differ from the unpatched base's{_difference(found, expected)}")
    return None


def _difference(found: Any, expected: Any) -> str:
    """Long outputs often start alike, so this goes down to the first part that differs and is short."""
    path = ""
    while len(repr(found)) > _SHOWN and (keys := _keys(found)) and keys == _keys(expected):
        key = next(key for key in keys if found[key] != expected[key])
        path, found, expected = f"{path}[{key!r}]", found[key], expected[key]
    return f"{path and ' at '}{path}: {found!r:.{_SHOWN}} against {expected!r:.{_SHOWN}}"


def _keys(value: object) -> list[Any]:
    if isinstance(value, dict):
        return sorted(value)
    return list(range(len(value))) if isinstance(value, list) else []
