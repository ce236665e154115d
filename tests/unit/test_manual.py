import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.workspace import PROJECT

PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")])


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """Returns the anchor of each heading as GitHub makes it, which numbers those that repeat."""
    seen, found = Counter(), set()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchor = re.sub(r"[^\w-]", "", text.lower().replace(" ", "-"))
            found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return found


def links(page):
    """Yields the file and the anchor of each relative link or image."""
    for part in (part for token in tokens(page) for part in token.children or ()):
        url = urlsplit(part.attrs.get("href") or part.attrs.get("src") or "")
        if not url.scheme and (url.path or url.fragment):
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def broken_links(page):
    return [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`\n\n[fine](#a-b) [gone](gone.md) [no heading](page.md#comment)\n```\n# comment\n```\n"
    )
    assert broken_links(page) == ["gone.md#", "page.md#comment"]


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {file for file, _ in links(PROJECT / "README.md")} == {PROJECT / "README.md"}


def test_the_overlay_in_the_readme_patches_a_file(workspace):
    examples = re.findall(r"(?s)```yaml\n# (\S+)\n(.*?)```", (PROJECT / "README.md").read_text())
    workspace.write({**dict(examples), "site/llm/model.py": "def gate(self):\n    return self.A_log.exp()\n"})
    diff = workspace.run("overlay", "--name=overlays/cap-decay", "--source-root=site", "--dry").stdout
    assert "+    return self.A_log.clamp(max=80).exp()" in diff
