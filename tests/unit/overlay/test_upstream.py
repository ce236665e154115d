"""What a new base does to each edit, from the two files' bytes alone."""

import pytest

from imagegate.overlay.stack import pin_stack
from imagegate.overlay.upstream import edit_moves, try_all
from imagegate.report.hunks import read_lines
from tests.support.overlays import FILE, overlay

LIMIT = {"find": "LIMIT = 1", "replace": "LIMIT = 2"}


def lines(prefix, count=30):
    return "".join(f"{prefix}_{number} = 0\n" for number in range(count))


def moves(source, old, new):
    before, after = {FILE: old.encode()}, {FILE: new.encode()}
    return list(edit_moves(try_all([source], after), pin_stack([source], before, "mini"), before, after))


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize(
    ("new", "fate"),
    [
        ("LIMIT = 1\nMORE = 1\n", "applies"),
        ("LIMIT = 2\n", "merged"),
        ("BOUND = 1\n", "drifted"),
        ("LIMIT = 1\nLIMIT = 1\n", "drifted"),
    ],
)
def test_the_fate_of_an_edit_whether_its_overlay_is_on_or_off(new, fate, enabled):
    [move] = moves(overlay(LIMIT, enabled=enabled), "LIMIT = 1\n", new)
    assert (move.fate, move.file_changed) == (fate, True)


def test_an_optional_edit_that_lost_its_place_is_told():
    source = overlay(LIMIT, {"find": "OLD = 1", "replace": "OLD = 2", "optional": True})
    _, lapsed = moves(source, "LIMIT = 1\nOLD = 1\n", "LIMIT = 1\n")
    assert (lapsed.fate, lapsed.notes) == ("lapsed", ("it is optional, so the image will go without it",))
    assert "-OLD = 1" in lapsed.upstream


def test_an_edit_that_finds_more_places_says_so():
    [move] = moves(overlay({"wrap_calls": "abs", "with": "print"}), "abs(1)\n", "abs(1)\nabs(2)\n")
    assert move.notes == ("it found 1 place before, and finds 2 now",)


def test_a_copy_over_a_file_that_upstream_changed_warns_that_the_change_is_lost():
    source = overlay({"copy": "core.py"}, beside={"core.py": "OURS = 1\n"})
    [move] = moves(source, "A = 1\n", "A = 2\n")
    assert "will not have upstream's change" in move.notes[0]
    assert move.upstream == "@@ -1,1 +1,1 @@\n-A = 1\n+A = 2"


def test_of_a_long_rewrite_only_the_part_around_the_edit_is_shown_with_true_line_numbers():
    old, new = f"{lines('a')}LIMIT = 1\n{lines('b')}", f"{lines('c')}BOUND = 1\n{lines('d', 50)}"
    [move] = moves(overlay(LIMIT), old, new)
    shown = read_lines(move.upstream)
    assert {"LIMIT = 1", "BOUND = 1"} <= {line.text for line in shown}
    assert len(shown) < 60
    assert all(old.splitlines()[line.old - 1] == line.text for line in shown if line.old)
    assert all(new.splitlines()[line.new - 1] == line.text for line in shown if line.new)


def test_a_change_far_from_an_edit_or_beside_an_added_import_is_not_shown():
    old = f"import os\n{lines('a')}LIMIT = 1\n"
    found = moves(overlay(LIMIT, {"add_import": "import json"}), old, f"import io\n{old}")
    assert [(move.file_changed, move.upstream) for move in found] == [(True, "")] * 2
