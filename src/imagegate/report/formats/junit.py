"""A report as JUnit XML: one test case for each stage."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from imagegate.console import plain_log, printable
from imagegate.report.overview import Overview
from imagegate.report.stage_results import StageResult, State

# JUnit has no word for "no result, and no pass". CI systems show a skipped case, and do not count it as passed.
_ELEMENTS: dict[State, str] = {
    "failed": "failure",
    "untrusted": "error",
    "not-run": "skipped",
    "stale": "skipped",
    "waived": "skipped",
}


def render_junit(overview: Overview) -> str:
    """Returns the report as JUnit XML."""
    outcomes = [_ELEMENTS.get(stage.state) for stage in overview.stages]
    totals = {
        "tests": str(len(outcomes)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
        "skipped": str(outcomes.count("skipped")),
        "time": f"{sum(map(_seconds, overview.stages)):.3f}",
    }
    root = Element("testsuites", {"name": "imagegate", **{k: v for k, v in totals.items() if k != "skipped"}})
    timestamp = f"{overview.written:%Y-%m-%dT%H:%M:%S}"
    suite = SubElement(root, "testsuite", {"name": overview.variant, **totals, "timestamp": timestamp})
    properties = SubElement(suite, "properties")
    facts = {"digest": overview.digest, "tags": ",".join(overview.tags), "verdict": overview.verdict.code}
    for name, value in facts.items():
        SubElement(properties, "property", name=name, value=printable(value))
    for stage in overview.stages:
        _add_case(suite, overview.variant, stage)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add_case(suite: Element, variant: str, stage: StageResult) -> None:
    case = SubElement(suite, "testcase", classname=variant, name=printable(stage.name))
    case.set("time", f"{_seconds(stage):.3f}")
    account = plain_log("\n".join(filter(None, [stage.summary, stage.note, *map(str, stage.measurements)])))
    if element := _ELEMENTS.get(stage.state):
        message = plain_log(stage.note or stage.summary).partition("\n")[0]
        outcome = SubElement(case, element, message=f"{stage.state}: {message}")
        outcome.text = account
    output = "\n\n".join(filter(None, [account, plain_log(stage.log)]))
    # GitLab and Jenkins would publish the file that such a line names.
    SubElement(case, "system-out").text = output.replace("[[ATTACHMENT|", "[[ ATTACHMENT|")


def _seconds(stage: StageResult) -> float:
    return stage.evidence.seconds if stage.evidence else 0.0
