"""The manual's pages are all listed, and point only at what exists."""

import re

import pytest
from conftest import ROOT

PAGES = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").glob("*.md"))
FOLDERS = "backend|bench|cli|docs|examples|explain|frontend|golden|ir|kernels|passes|python|runtime|scripts|tests"


def anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_readme_lists_every_page():
    assert sorted(re.findall(r"^\| \[.*\]\((docs/.*\.md)\)", (ROOT / "README.md").read_text(), re.MULTILINE)) == PAGES


@pytest.mark.parametrize("name", ["README.md", *PAGES])
def test_links_and_paths_resolve(name):
    text = (ROOT / name).read_text()
    prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
    assert [link for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose) if not resolves(ROOT / name, link)] == []
    paths = re.findall(rf"(?<![\w/.-])(?:{FOLDERS})/[\w/]+(?:\.\w+)+", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
