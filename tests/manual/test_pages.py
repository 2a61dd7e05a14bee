"""The manual holds together: its links lead somewhere, and its generated pages are fresh."""

import os
import re

import pytest

from tests.manual.pages import FENCED, GUIDES, PAGES, ROOT, can_run, commands, read
from tests.manual.reference import GENERATED, MEANINGS


def prose(page):
    return FENCED.sub("", read(page))


def links(page):
    """Each link within the repository, as a path from its root and an anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = target.partition("#")
        if "://" not in path:
            yield os.path.relpath((ROOT / page).parent / path, ROOT) if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert [path for path, _ in links(page) if not (ROOT / path).exists()] == []
    assert [(path, anchor) for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_readme_links_every_page():
    assert set(PAGES) - {path for path, _ in links("README.md")} == {"README.md"}


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_opens_with_a_command_that_is_run(page):
    assert read(page).index("```bash") < read(page).index("\n## ")
    assert can_run(commands(page)[0])


def test_every_kind_of_block_is_one_that_is_tested_or_only_shown():
    kinds = {kind for page in PAGES for kind, _ in FENCED.findall(read(page))}
    assert kinds <= {"python", "json", "bash", "sql", "yaml", "csv", "text", ""}


@pytest.mark.parametrize("page", GENERATED)
def test_a_generated_page_is_fresh(page):
    assert read(page) == GENERATED[page](), "Run: python -m tests.manual"


def test_every_variable_of_our_own_is_listed():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "karenina").rglob("*.py"))
    listed = " ".join(MEANINGS["env"]).split()
    assert set(re.findall(r'"(KARENINA_[A-Z_]+)"', source)) == {name for name in listed if name.startswith("KARENINA_")}


def test_the_architecture_names_every_package_and_only_files_that_exist():
    package, named = ROOT / "karenina", re.findall(r"`([\w/.]+)`", read("docs/architecture.md"))
    assert [name for name in named if name.endswith(".py") and not (package / name).exists()] == []
    assert {path.parent.name for path in package.glob("*/__init__.py")} <= set(named)


def test_the_readme_lists_every_extra():
    extras = re.search(r"optional-dependencies]\n(.*?)\n\n", read("pyproject.toml"), re.DOTALL)[1]
    listed = re.findall(r"^\| `(\w+)` \|", read("README.md"), re.MULTILINE)
    assert {*listed, "dev"} == set(re.findall(r"^(\w+) = ", extras, re.MULTILINE))
