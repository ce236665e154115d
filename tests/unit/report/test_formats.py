"""JUnit XML and Markdown, read back by real parsers."""

from dataclasses import replace
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from imagegate.console import plain_log
from imagegate.report.formats.junit import render_junit
from imagegate.report.formats.markdown import render_markdown
from imagegate.report.formats.page import render_page
from tests.support.reports import DIGEST, MARKUP, patch, stage, troubled_release

ODD_TEXT = st.text(
    st.characters(exclude_categories=()) | st.sampled_from("<>&|`*_[]()\\\n\r\x1b#!~:"), min_size=1
)


def markdown_tokens(overview):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render_markdown(overview))
    return [token for block in blocks for token in block.children or [block]]


def markup_of(overview):
    return [token.type for token in markdown_tokens(overview) if token.type not in ("text", "inline")]


def test_junit_has_a_case_for_each_stage_and_only_a_pass_is_bare():
    [suite] = ElementTree.fromstring(render_junit(troubled_release()))
    cases = {
        case.get("name"): [c.tag for c in case if c.tag != "system-out"] for case in suite.iter("testcase")
    }
    assert cases == {
        "files": [],
        "gdn": ["failure"],
        "moe": ["skipped"],
        "imports": ["skipped"],
        "gpu": ["skipped"],
        "odd x": ["error"],
    }
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["6", "1", "1", "3"]
    assert {p.get("name"): p.get("value") for p in suite.iter("property")} == {
        "digest": DIGEST,
        "tags": "v2",
        "verdict": "failed",
    }
    assert "large error = 3.3 (at most 0.0001)" in suite.find(".//failure").text


def test_logs_and_names_stay_text_in_junit():
    root = ElementTree.fromstring(render_junit(troubled_release(MARKUP)).encode())
    plain = ElementTree.fromstring(render_junit(troubled_release()))
    assert [element.tag for element in root.iter()] == [element.tag for element in plain.iter()]
    assert root.find(".//failure").get("message") == f"failed: wrong {MARKUP}"
    assert root.find(".//testcase[@name='gdn']/system-out").text.endswith(
        f"red \\x00\\u202e\\uffff\n{MARKUP}\n"
    )
    assert root.findall(".//testcase")[-1].get("name") == f"odd {MARKUP}"


def test_markdown_has_the_verdict_first_and_the_end_of_a_failed_log():
    text = render_markdown(troubled_release())
    assert text.startswith("# mini v2: Failed gdn, and still in dev\n")
    assert "| gpu | not-run |" in text
    assert "line 59\n" in text
    assert "line 1\n" not in text
    assert "| gdn | large error | 3.3 | ≤ 1e-4 (missed) |" in text


def test_logs_and_names_stay_text_in_markdown():
    hostile = troubled_release(MARKUP)
    assert markup_of(hostile) == markup_of(troubled_release())
    tokens = markdown_tokens(hostile)
    assert {f"odd {MARKUP}", f"demo/{MARKUP}.py"} <= {t.content for t in tokens if t.type == "text"}
    assert any(token.type == "fence" and token.content.endswith(f"\n{MARKUP}\n") for token in tokens)


@settings(max_examples=30, deadline=None)
@given(ODD_TEXT)
def test_no_text_changes_the_structure_of_a_report(text):
    def showing(text):
        failed = stage(f"a{text}", "failed", summary=f"a{text}", log=f"a{text}")
        return replace(troubled_release(), stages=(failed,), cautions=(text,))

    root = ElementTree.fromstring(render_junit(showing(text)).encode())
    assert root.find(".//failure").text == plain_log(f"a{text}")
    assert markup_of(showing(text)) == markup_of(showing("x"))
    assert render_page(showing(text)).encode().count(b"<") == render_page(showing("x")).count("<")


def test_markdown_stays_short_when_a_wheel_brings_thousands_of_files():
    patches = tuple(patch(None, "x\n", f"wheel/{number}.py") for number in range(2000))
    text = render_markdown(replace(troubled_release(), patches=patches))
    assert len(text) < 10_000
    assert "The HTML report has 1960 more." in text
