"""The parts of `diff` that need no registry."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagegate.attest.records import Build
from imagegate.report import hunks, wording
from imagegate.report.comparison import file_changes, measurement_changes
from imagegate.report.recorded import recorded_packages
from imagegate.verify.evidence import BaseRecord, Measurement
from tests.support.reports import DIGEST, NOW, patch, stage

ORIGINAL = "".join(f"line {number}\n" for number in range(40))
EDITS = st.dictionaries(
    st.integers(0, 39), st.lists(st.sampled_from(["a", "-- b", "++ c", ""]), max_size=2), max_size=5
)


def edited(edits):
    return "".join(f"{line}\n" for number in range(40) for line in edits.get(number, [f"line {number}"]))


def applied(text, diff):
    """Strictly: each line that the diff removes or shows as context is where it says."""
    lines, changes = text.splitlines(), hunks.read_lines(diff)
    assert all(lines[line.old - 1] == line.text for line in changes if line.old)
    removed = {line.old for line in changes if line.sign == "-"}
    result = [line for number, line in enumerate(lines, 1) if number not in removed]
    for line in (line for line in changes if line.sign == "+"):
        result.insert(line.new - 1, line.text)
    return result


@settings(max_examples=150, deadline=None)
@given(EDITS, EDITS)
def test_two_patches_of_one_file_give_a_true_diff_between_their_results(one, other):
    first, second = edited(one), edited(other)
    diff = hunks.between(patch(ORIGINAL, first).diff, patch(ORIGINAL, second).diff)
    assert applied(first, diff) == second.splitlines()


def test_the_changed_part_of_a_line_is_marked_in_whole_words():
    lines = hunks.read_lines(patch("g.cumsum(3)\nkept\n", "g.clamp(0).cumsum(3)\nkept\nnew\n").diff)
    marked = [line.text[part] for line, part in hunks.with_changed_parts(lines)]
    assert marked == ["", "", "clamp(0).", "", ""]


def test_each_way_that_a_patched_file_can_differ():
    before = [
        patch("a\n", "b\n", "same"),
        patch("a\n", "b\n", "dropped"),
        patch("a\n", "b\n", "edited"),
        patch("a\nx\n", "b\nx\n", "rebased"),
        patch("a\nx\n", "b\nx\n", "both"),
        patch(None, "1", "binary", diff="", omitted="binary"),
    ]
    after = [
        patch("a\n", "b\n", "same"),
        patch(None, "n\n", "added"),
        patch("a\n", "c\n", "edited"),
        patch("a\ny\n", "b\ny\n", "rebased"),
        patch("a\ny\n", "c\ny\n", "both"),
        patch(None, "2", "binary", diff="", omitted="binary"),
    ]
    assert {f.path: (f.change, hunks.edited_lines(f.diff)) for f in file_changes(before, after)} == {
        "added": ("patched", [("+", "n")]),
        "dropped": ("unpatched", [("-", "b"), ("+", "a")]),
        "edited": ("edited", [("-", "b"), ("+", "c")]),
        "rebased": ("rebased", []),
        "both": ("edited", [("-", "a"), ("+", "c")]),
        "binary": ("edited", []),
    }


@pytest.mark.parametrize(
    ("now", "has_moved"),
    [
        ({"value": 95, "max": 102}, False),
        ({"value": 85, "max": 102}, True),
        ({"value": 103, "max": 102}, True),
        ({"value": 100, "max": 200}, True),
        ({"value": "nan", "max": 102}, True),
    ],
)
def test_a_speed_moves_by_a_tenth_or_across_its_limit_or_with_its_limit(now, has_moved):
    before = stage("gdn", measurements=(Measurement(name="error", value=100, max=102, unit="ms"),))
    after = stage("gdn", measurements=(Measurement(name="error", unit="ms", **now),))
    assert bool(list(measurement_changes([before], [after]))) == has_moved
    assert not list(measurement_changes([before], [stage("gdn", "not-run")]))


@pytest.mark.parametrize(
    ("limits", "direction"), [({"min": 0.8}, "worse"), ({"better": "lower"}, "better"), ({}, None)]
)
def test_any_change_of_what_is_no_speed_shows_with_its_direction(limits, direction):
    before, after = (
        stage("eval", measurements=(Measurement(name="accuracy", value=value, **limits),))
        for value in (0.945, 0.895)
    )
    assert [change.direction for change in measurement_changes([before], [after])] == [direction]


def test_a_wheel_that_an_overlay_brings_counts_as_a_package():
    base = BaseRecord(
        pinned="", id="", packages={"pypi/fla-core": "0.5", "pypi/torch": "2", "pypi/gone": "1"}
    )
    patches = (
        patch(None, "", "/site/fla_core-0.6.2.dist-info/METADATA"),
        patch("", None, "/site/fla_core-0.5.dist-info/METADATA"),
        patch("", None, "gone-1.dist-info/METADATA"),
    )
    build = Build(
        variant="mini", digest=DIGEST, at=NOW, by="", tag="v1", image="", base=base, patches=patches
    )
    assert recorded_packages(build) == {"pypi/fla-core": "0.6.2", "pypi/torch": "2"}


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (0, "0"),
        (1e-4, "1e-4"),
        (4.236e-7, "4.24e-7"),
        (0.0312, "0.0312"),
        (999.9, "1,000"),
        (32768, "32,768"),
    ],
)
def test_numbers_are_short(value, shown):
    assert wording.number(value) == shown
