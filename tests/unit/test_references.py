import re
import subprocess
import sys

import pytest

from tests.support.workspace import PROJECT

PAGES = ["commands.md", "configuration.md"]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    subprocess.run([sys.executable, PROJECT / "docs/generate.py", folder], check=True)
    return {page: (folder / page).read_text() for page in PAGES}


@pytest.mark.parametrize("page", PAGES)
def test_the_page_is_current(fresh, page):
    assert (PROJECT / "docs/reference" / page).read_text() == fresh[page], "run: python docs/generate.py"


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_to_one_heading(fresh, page):
    headings = re.findall(r"(?m)^#+ (.*)", fresh[page])
    anchors = [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
    links = set(re.findall(r"\]\(#(.*?)\)", fresh[page]))
    assert links
    assert {link for link in links if anchors.count(link) != 1} == set()


@pytest.mark.parametrize("page", PAGES)
def test_every_key_and_flag_is_explained(fresh, page):
    assert [line for line in fresh[page].splitlines() if re.search(r"\| +\|$", line)] == []
