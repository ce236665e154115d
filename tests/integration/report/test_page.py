"""The HTML report, in Chromium."""

import pytest

from imagegate.report.formats.page import render_page
from tests.support.browser import chromium
from tests.support.reports import MARKUP, troubled_release

UNFOLD = "document.querySelectorAll('details').forEach(details => details.open = true)"
# Each run of text, as its colour, the nearest background behind it, and whether its box or the page cuts it off.
TEXTS = """() => {
    const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const background = element => channels(getComputedStyle(element).backgroundColor);
    while (walker.nextNode()) {
        const node = walker.currentNode, range = document.createRange();
        range.selectNodeContents(node);
        const box = range.getBoundingClientRect();
        if (!node.data.trim() || !box.width) continue;
        let behind = node.parentElement;
        while (background(behind)[3] === 0) behind = behind.parentElement;
        const frame = (node.parentElement.closest('.panel, .verdict') || document.body).getBoundingClientRect();
        found.push({
            text: node.data.trim(),
            colours: [channels(getComputedStyle(node.parentElement).color), background(behind)],
            cut: box.left < frame.left || box.right > frame.right,
        });
    }
    return found;
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report from a file. It may ask for nothing else, and the browser may have no complaint."""
    path, requests, complaints = tmp_path / "report.html", set(), []
    page = browser.new_page()
    page.on("request", lambda request: requests.add(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def show(text="x", width=1280, scheme="light"):
        path.write_text(render_page(troubled_release(text)), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert (requests, complaints) == ({path.as_uri()}, [])


def luminance(colour):
    red, green, blue = (
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in (n / 255 for n in colour)
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def contrast(colours):
    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [1280, 760, 340])
def test_the_verdict_is_on_the_first_screen_and_all_text_fits_and_can_be_read(show, width, scheme):
    page = show("long" * 20, width, scheme)
    verdict = page.locator("h1")
    assert verdict.inner_text() == "Failed gdn, and still in dev"
    assert verdict.bounding_box()["y"] < 150

    page.evaluate(UNFOLD)
    texts = page.evaluate(TEXTS)
    assert len(texts) > 100
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert [text["text"] for text in texts if text["cut"]] == []
    # WCAG's level AA.
    assert [text["text"] for text in texts if contrast(text["colours"]) < 4.5] == []
    assert (luminance(texts[0]["colours"][1]) < 0.1) == (scheme == "dark")


def test_the_sections_stand_in_order_and_each_link_leads_to_one(show):
    page = show()
    sections = ["channels", "history", "stages", "patches", "measurements", "kernels"]
    assert page.eval_on_selector_all("section", "all => all.map(section => section.id)") == sections
    assert page.eval_on_selector_all("nav a", "all => all.map(link => link.hash.slice(1))") == sections


def test_logs_and_names_stay_text(show):
    tags = "[...document.querySelectorAll('*')].map(e => [e.tagName, ...e.getAttributeNames()].join(' '))"
    plain = show().evaluate(tags)
    page = show(MARKUP)
    assert page.evaluate(tags) == plain
    assert page.locator("script, img").count() == 0
    assert page.title() == "mini v2: Failed gdn, and still in dev"
    assert page.locator(".log").inner_text().endswith(f"red \\x00\\u202e\\uffff\n{MARKUP}")
    assert page.locator(".stages tbody th").last.inner_text() == f"odd {MARKUP}"
    assert page.locator(".file summary code").first.inner_text() == f"demo/{MARKUP}.py"


def test_a_failure_starts_open_at_the_end_of_its_log_and_the_rest_opens_on_a_click(show):
    page = show()
    log, text = page.locator(".log").bounding_box(), page.locator(".log pre").bounding_box()
    assert text["y"] < log["y"]
    assert text["y"] + text["height"] < log["y"] + log["height"]
    added = page.locator(".file", has_text="demo/new.py")
    assert not added.locator(".added").is_visible()
    added.locator("summary").click()
    assert added.locator(".added td").inner_text() == "+ new"
    assert page.locator(".removed mark").all_inner_texts() == ["1"]


@pytest.mark.parametrize("width", [1280, 340])
def test_errors_and_bars_are_drawn_to_scale(show, width):
    page = show(width=width)

    def box(row, part):
        return page.locator(".row", has_text=row).locator(part).bounding_box()

    def middle(row, part):
        return box(row, part)["x"] + box(row, part)["width"] / 2

    limit = box("large error", ".beyond")["x"]
    assert middle("no error", ".dot") < middle("error x", ".dot") < limit < middle("large error", ".dot")
    assert middle("repeated keys", ".dot") > limit
    assert middle("error x", ".dot") == pytest.approx(middle("limit", ".plot span:text-is('1/100')"), abs=1)

    fast, slow = box("1 x 256", ".bar"), box("4096 x 160", ".bar")
    assert fast["width"] == pytest.approx(4 * slow["width"], abs=1)
    assert middle("1 x 256", ".limit") == pytest.approx(fast["x"] + 2 * slow["width"], abs=1)
    assert page.locator(".missed .name").all_inner_texts() == [
        "large error",
        "error on repeated keys",
        "speed-up at 4096 x 160",
    ]
