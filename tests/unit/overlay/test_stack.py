"""Overlays one after another, and against their pins."""

from itertools import combinations

import pytest
from msgspec.structs import replace

from imagegate.config.overlay_pins import final_hashes, final_imports
from imagegate.errors import BadInput, Drift
from imagegate.hashing import sha256
from imagegate.overlay import memo
from imagegate.overlay.stack import apply_stack, pin_stack, try_stack
from tests.support.overlays import FILE, complaint, overlay

CORE = b"import os\n\nLIMIT = 1\nSIZE = 1\nDEPTH = 1\n\ndef run(g):\n    return exchange_topk(g)\n"
BASE = {FILE: CORE}


def setting(variable, old, new, name, **keys):
    return overlay({"find": f"{variable} = {old}", "replace": f"{variable} = {new}"}, name=name, **keys)


def build(sources, base=BASE, pins=None, enable=(), **keys):
    on = [source.name for source in sources if source.definition.enabled or source.name in enable]
    pins = pin_stack(sources, BASE) if pins is None else pins
    return apply_stack(sources, base, on=on, pins=pins, variant="mini", **keys)


def drift(function, *arguments, **keys):
    with pytest.raises(Drift) as raised:
        function(*arguments, **keys)
    return str(raised.value)


FIRST = setting("LIMIT", 1, 2, "first")


def test_a_later_overlay_is_pinned_against_the_output_of_the_earlier():
    sources = [FIRST, setting("LIMIT", 2, 3, "second")]
    first, second = pin_stack(sources, BASE)
    assert (first.files[0].before, first.files[0].after) == (sha256(CORE), second.files[0].before)
    assert build(sources).files == {FILE: CORE.replace(b"LIMIT = 1", b"LIMIT = 3")}


def test_every_combination_of_overlays_that_are_off_by_default_is_pinned():
    sources = [setting("SIZE", 1, 2, "a", enabled=False), FIRST, setting("DEPTH", 1, 2, "b", enabled=False)]
    pins = pin_stack(sources, BASE)
    results = set()
    for enable in (names for size in range(3) for names in combinations("ab", size)):
        results.add(data := build(sources, pins=pins, enable=enable).files[FILE])
        assert final_hashes(pins, enable) == {FILE: sha256(data)}
    assert len(results) == 4


def test_overlays_that_are_off_may_exclude_or_need_each_other():
    a, b = (setting("SIZE", 1, size, name, enabled=False) for size, name in ((2, "a"), (3, "b")))
    sources = [a, b, setting("SIZE", 2, 4, "needs-a", enabled=False)]
    assert b"SIZE = 3" in build(sources, enable=["b"]).files[FILE]
    assert b"SIZE = 4" in build(sources, enable=["a", "needs-a"]).files[FILE]
    assert "overlay b, edit e1" in drift(build, sources, enable=["a", "b"])


def test_too_many_combinations_are_refused():
    with pytest.raises(BadInput, match="more than 8 overlays"):
        pin_stack([setting("SIZE", 1, 2, f"o{number}", enabled=False) for number in range(9)], BASE)


def test_an_overlay_that_is_off_changes_nothing_and_is_still_held_to_its_pins():
    sources = [setting("SIZE", 1, 2, "trace", enabled=False)]
    pins = pin_stack(sources, BASE)
    assert build(sources).files == {}
    assert "the base's file changed" in drift(build, sources, {FILE: CORE + b"#"}, pins)
    assert "trace changed since" in drift(build, [setting("SIZE", 1, 3, "trace", enabled=False)], pins=pins)
    assert "overlay trace" in drift(pin_stack, sources, {FILE: b""})


def test_an_overlay_of_optional_edits_may_lack_its_whole_package_until_that_appears():
    sources = [overlay({"find": "a", "replace": "b", "optional": True})]
    pins = pin_stack(sources, {FILE: None})
    assert build(sources, {FILE: None}, pins).files == {}
    assert "pinned no file" in drift(build, sources, {FILE: b"a"}, pins)


def test_a_control_leaves_an_overlay_out_and_checks_no_hash():
    patched = apply_stack([FIRST, setting("SIZE", 1, 2, "b")], BASE, on=["b"], pins=None, variant="mini")
    assert patched.files == {FILE: CORE.replace(b"SIZE = 1", b"SIZE = 2")}


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([setting("LIMIT", 1, 5, "first")], "first changed since it was pinned"),
        ([setting("LIMIT", 1, 2, "first", diagnostic=True)], "`diagnostic` is pinned as false"),
        ([setting("LIMIT", 1, 2, "first", enabled=False)], "`enabled` is pinned as true"),
        ([overlay({"file": "b.py", "delete": True}, name="first")], "b.py: is not pinned"),
        ([FIRST, setting("SIZE", 1, 2, "new")], "listed: first, new"),
        ([], "listed: none"),
    ],
)
def test_a_changed_overlay_asks_for_a_pin(sources, message):
    text = drift(build, sources, pins=pin_stack([FIRST], BASE))
    assert message in text
    assert "invoke pin --variant=mini" in text


def test_fault_01_one_run_lists_every_failed_edit_with_its_nearest_candidate():
    one = overlay(
        {"id": "calls", "wrap_calls": "exchange_top_k", "with": "id"},
        {"id": "fine", "find": "SIZE = 1", "replace": "SIZE = 2"},
        {"id": "scope", "match": "f()", "rewrite": "g()", "inside": "runs"},
        {"id": "gone", "file": "demo/gone.py", "add_import": "import re"},
    )
    with pytest.raises(Drift) as raised:
        pin_stack([one, setting("LIMIT", 7, 8, "two")], BASE, "mini")
    for expected in (
        "overlay fix, edits calls, scope, gone; overlay two, edit e1",
        "demo/core.py: expected at least 1 call of exchange_top_k, found 0",
        "nearest: line 8, return exchange_topk(g)",
        "nearest: line 7, def run(g):",
        "demo/gone.py: the file does not exist",
        "nearest: line 3, LIMIT = 1",
        "invoke pin --variant=mini",
    ):
        assert expected in str(raised.value)
    assert [edit["state"] for edit in raised.value.fields["edits"]] == [
        "missing",
        "applied",
        *["missing"] * 3,
    ]


def test_fault_01_twin_edits_that_match_are_pinned_with_their_counts():
    [pin] = pin_stack([overlay({"wrap_calls": "exchange_topk", "with": "id"})], BASE)
    assert [(edit.id, edit.state, edit.matches) for edit in pin.edits] == [("e1", "applied", 1)]


def test_fault_06_a_changed_file_is_drift_even_though_the_edit_still_applies():
    text = drift(build, [FIRST], {FILE: CORE + b"# new\n"})
    assert "the base's file changed" in text
    assert "line ends" not in text


def helper(data):
    return overlay({"file": "demo/helper.py", "copy": "helper.py"}, beside={"helper.py": data})


def test_fault_07_line_ends_are_named_as_the_only_difference():
    assert "line ends are the only difference" in drift(build, [FIRST], {FILE: CORE.replace(b"\n", b"\r\n")})
    pins = pin_stack([helper(b"a = 1\n")], {})
    text = drift(build, [helper(b"a = 1\r\n")], {}, pins)
    assert "demo/helper.py: line ends are the only difference" in text
    assert ".gitattributes" in text


def test_fault_07_twin_other_changes_are_not_blamed_on_line_ends():
    pins = pin_stack([helper(b"a = 1\n")], {})
    assert build([helper(b"a = 1\n")], {}, pins).files == {"demo/helper.py": b"a = 1\n"}
    assert "line ends" not in drift(build, [helper(b"a = 2\r\n")], {}, pins)


def tracing(*edits, wrapper="trace.span"):
    copy = {"file": "demo/trace.py", "copy": "trace.py"}
    calls = {"wrap_calls": "exchange_topk", "with": wrapper}
    return [overlay(copy, calls, *edits, beside={"trace.py": "def span(f):\n    return f\n"})]


USES = {"add_import": "from demo import trace"}


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (tracing(), "the name 'trace', which nothing in it defines"),
        (tracing(USES, wrapper="trace.spam"), "demo.trace.spam, which demo/trace.py does not define"),
        ([overlay({"find": "LIMIT = 1", "replace": "LIMIT = g"})], "the name 'g'"),
        ([overlay({"find": "run(g)", "replace": "run(gate)"})], "the name 'g'"),
        ([overlay({"file": "demo/trace.py", "delete": True}, USES)], "demo/trace.py, which does not exist"),
    ],
)
def test_fault_25_a_name_that_the_base_lacks_is_drift(sources, message):
    assert message in drift(pin_stack, sources, BASE)


def test_fault_25_twin_what_only_the_image_can_show_is_listed():
    edits = [
        {"find": "LIMIT = 1", "replace": "LIMIT = os.sched.limit  # os.not_code"},
        {"add_import": "from .sizes import page"},
        {"insert_after": "DEPTH = 1", "code": "try:\n    import maybe\nexcept ImportError:\n    pass"},
    ]
    needs = final_imports(pin_stack(tracing(USES, *edits), BASE), ())
    assert needs == {FILE: ("demo:trace", "demo:trace.span", "demo.sizes:page", "os:sched.limit")}


ERASERS = {
    "copy": {"copy": "core.py"},
    "delete": {"delete": True},
    "revert": {"find": "LIMIT = 2", "replace": "LIMIT = 1"},
    "broad": {"match": "LIMIT = $N", "rewrite": "LIMIT = 9"},
}


@pytest.mark.parametrize("eraser", ERASERS)
def test_fault_26_a_later_overlay_may_not_erase_an_earlier_edit(eraser):
    later = overlay(ERASERS[eraser], name="later", beside={"core.py": CORE})
    assert "later erases the edit e1 of the overlay first" in drift(pin_stack, [FIRST, later], BASE)
    assert not try_stack([FIRST, later], BASE, ["first", "later"])[1].ok


def test_fault_26_holds_for_an_overlay_that_is_off_and_for_kept_names():
    off = overlay(ERASERS["revert"], name="later", enabled=False)
    assert "later erases" in drift(pin_stack, [FIRST, off], BASE)
    keeping = setting("LIMIT", 1, 2, "first", keeps=["DEPTH"])
    assert "the kept name 'DEPTH'" in drift(
        pin_stack, [keeping, overlay({"find": "DEPTH", "replace": "D"})], BASE
    )


def test_fault_26_a_copied_file_may_be_edited_and_not_replaced():
    kit = overlay({"copy": "core.py"}, name="kit", beside={"core.py": CORE + b"# site\n"})
    assert build([kit, FIRST]).files[FILE].endswith(b"# site\n")
    assert "erases" in drift(pin_stack, [kit, overlay(ERASERS["copy"], beside={"core.py": CORE})], BASE)


@pytest.mark.parametrize(
    "keys",
    [{"overrides": ["first"], "beside": {"core.py": "LIMIT = 1\n"}}, {"beside": {"core.py": "LIMIT = 2\n"}}],
)
def test_fault_26_twin_a_later_overlay_keeps_the_edit_or_says_that_it_overrides_it(keys):
    assert build([FIRST, overlay(ERASERS["copy"], **keys)]).files[FILE] == keys["beside"]["core.py"].encode()


def test_a_remembered_result_is_the_same_and_follows_every_input(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEGATE_CACHE", str(tmp_path))
    sources = tracing(USES)
    fresh = build(sources)
    assert not list(tmp_path.iterdir())
    assert build(sources, remember=True) == fresh
    [entry] = (tmp_path / "overlays").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"LIMIT = 1", b"LIMIT = 7"))
    assert build(sources, remember=True) == fresh

    computed, patch_file = [], memo.patch_file
    monkeypatch.setattr(
        memo, "patch_file", lambda *given: computed.append(given[1][0].path) or patch_file(*given)
    )
    assert build(sources, remember=True) == fresh
    assert FILE not in computed
    assert pin_stack(sources, {FILE: CORE + b"#"}, remember=True) == pin_stack(sources, {FILE: CORE + b"#"})
    other = tracing(USES, wrapper="id")
    assert build(other, remember=True) == build(other)


def test_fault_26_building_on_one_edit_does_not_excuse_erasing_another():
    first = overlay(
        {"id": "limit", "find": "LIMIT = 1", "replace": "LIMIT = 2"},
        {"id": "size", "find": "SIZE = 1", "replace": "SIZE = 2"},
        name="first",
    )
    later = overlay({"find": "SIZE = 2", "replace": "SIZE = 3"}, ERASERS["broad"])
    text = drift(pin_stack, [first, later], BASE)
    assert "erases the edit limit" in text
    assert "erases the edit size" not in text


def test_fault_26_a_copy_that_is_edited_too_still_replaces_the_earlier_copy():
    kit = overlay({"copy": "core.py"}, name="kit", beside={"core.py": CORE + b"# site\n"})
    later = overlay(ERASERS["copy"], ERASERS["broad"], beside={"core.py": CORE})
    assert "erases" in drift(pin_stack, [kit, later], BASE)


def test_fault_26_a_deleted_file_loses_its_kept_names():
    deleting = overlay({"delete": True}, keeps=["DEPTH"])
    assert "loses 'DEPTH'" in complaint(deleting, CORE)


def test_fault_26_holds_where_no_pin_would_notice():
    sources = [FIRST, overlay(ERASERS["revert"], name="later")]
    assert "later erases" in drift(apply_stack, sources, BASE, on=["first", "later"], pins=None, variant="v")


def test_overlays_that_are_off_are_pinned_together_if_they_share_just_one_file():
    def off(name, variable):
        own = {"file": f"{name}.py", "delete": True}
        return overlay(
            own, {"find": f"{variable} = 1", "replace": f"{variable} = 2"}, name=name, enabled=False
        )

    assert build([off("a", "SIZE"), off("b", "DEPTH")], enable=["a", "b"]).files[FILE].count(b"= 2") == 2


def test_an_overlay_that_is_off_and_breaks_a_later_one_stops_pin():
    sources = [setting("SIZE", 1, 2, "a", enabled=False), setting("SIZE", 1, 3, "b")]
    assert "overlay b" in drift(pin_stack, sources, BASE)


def test_an_input_that_was_never_pinned_is_drift():
    sources = [setting("SIZE", 1, 2, "a", enabled=False), FIRST]
    a, first = pin_stack(sources, BASE)
    pins = [a, replace(first, files=first.files[:1])]
    assert build(sources, pins=pins).files
    assert "is not pinned for the file that" in drift(build, sources, pins=pins, enable=["a"])


def test_a_pinned_file_that_is_no_longer_edited_is_drift():
    edits = {"find": "LIMIT = 1", "replace": "LIMIT = 2"}, {"file": "b.py", "delete": True}
    pins = pin_stack([overlay(*edits, name="first")], BASE)
    assert "b.py: is pinned, and no longer edited" in drift(build, [FIRST], pins=pins)


def test_an_overlay_that_is_off_and_no_longer_applies_is_drift():
    pins = pin_stack([setting("LIMIT", 1, 1.0, "first", enabled=False)], BASE)
    assert "found 0" in drift(build, [setting("LIMIT", 7, 8, "first", enabled=False)], pins=pins)


def test_fault_07_holds_for_a_pin_of_crlf_and_only_line_ends_get_that_remedy():
    pins = pin_stack([helper(b"a = 1\r\n")], {})
    assert "line ends are the only difference" in drift(build, [helper(b"a = 1\n")], {}, pins)
    pins = [replace(pins[0], diagnostic=True)]
    assert ".gitattributes" not in drift(build, [helper(b"a = 1\n")], {}, pins)
