"""Every link to a page of the manual, or to one of its sections, leads somewhere."""

import re
from pathlib import Path

import pytest

from tests.commands import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FOLDERS = ("benchmarks", "clmodels", "examples", "search_spaces", "sweep", "tests")
SUFFIXES = (".html", ".ipynb", ".js", ".py", ".toml", ".yaml")


def prose(page: Path) -> str:
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    """The headings, as GitHub spells them in a link."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page).lower())
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def resolves(link: str, source: Path) -> bool:
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_resolve(page):
    links = re.findall(r'(?:\]\(|<img src=")(?!https?:)([^)"]+)', prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_pages_that_the_code_names_exist():
    files = [*ROOT.iterdir(), *(file for name in FOLDERS for file in (ROOT / name).rglob("*"))]
    named = {
        (link, file)
        for file in files
        if file.suffix in SUFFIXES
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8"))
    }
    assert named
    assert {(link, file) for link, file in named if not resolves(link, ROOT / "README.md")} == set()


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[\w-]+\.md)\)", prose(ROOT / "README.md")))
    assert listed == {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
