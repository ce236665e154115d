"""The settings of the library checks."""

import re

import pytest

from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.verify.checks.libraries.settings import version_range
from tests.support.workspace import PROJECT


def load(workspace, text):
    workspace.write({"imagegate.yaml": "channels: {}", "images/v/image.yaml": f"base: example/llm:1\n{text}"})
    return Repository(workspace.root).variant("v")


def test_the_example_in_the_manual_is_valid(workspace):
    page = (PROJECT / "docs/how-to/check-native-libraries.md").read_text()
    (example,) = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    checks = [stage.check for stage in load(workspace, example).stages]
    assert checks == ["libraries", "modules", "flags", "package"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("check: modules, libraries: [{path: /lib/a.so, optional: true}]", "this stage could never fail"),
        ("check: flags, parser: 'a:b', modules: [kit.alpha]", "this stage has no flag to read"),
        ("check: flags, parser: a.b, flags: {FAST: on}", "a function as module:name"),
        ("check: libraries, versions: {torch: '>>2'}", "'>>2' is no version of torch"),
        ("check: libraries, modules: [{name: kit/alpha.so}]", "a module's dotted name"),
    ],
)
def test_a_stage_that_could_judge_nothing_is_refused_with_its_line(workspace, settings, words):
    with pytest.raises(BadInput, match=r"image\.yaml:2") as refused:
        load(workspace, f"stages: [{{name: s, {settings}}}]")
    assert words in str(refused.value)


@pytest.mark.parametrize(
    ("declared", "takes"), [("2.1.0", False), ("2.1.0+cpu", True), ("==2.1.0", True), (">=2.2", False)]
)
def test_a_bare_version_names_one_build(declared, takes):
    assert ("2.1.0+cpu" in version_range(declared)) == takes
