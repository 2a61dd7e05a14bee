"""The manual's pages, and what is printed on them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "CHANGELOG.md", "docs/*.md", "configs/**/*.md")
    for path in ROOT.glob(pattern)
)
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [code for kind, code in FENCED.findall(read(page)) if kind == language]


def commands(page):
    """The arguments of each `karenina` command in the page's bash blocks."""
    script = "".join(blocks(page, "bash")).replace("\\\n", " ")
    lines = re.findall(r"(?:^|&& )(?:\.venv/bin/)?karenina (.+)", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]
