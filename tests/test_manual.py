import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    found = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page))
    local = [(path, anchor) for path, anchor in found if "://" not in path]
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in local]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    dead = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert dead == []


def test_the_readme_leads_to_each_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "scripts/reference_pages.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert stale == [], "Run .venv/bin/python scripts/reference_pages.py"


@pytest.mark.parametrize("name", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_each_path_in_a_page_for_contributors_exists(name):
    page = (ROOT / name).read_text()
    paths = re.findall(r"`([a-z_/]+\.py)`", page)
    folders = (ROOT, ROOT / "src/llamalift")
    assert [path for path in paths if not any((each / path).exists() for each in folders)] == []
