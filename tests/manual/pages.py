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
GUIDES = [
    f"docs/{name}.md"
    for name in ("compare-models", "test-your-app", "published-benchmarks", "check-the-judge", "spending", "clusters")
]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


# A command that holds one of these is only parsed.
NEEDS_MORE = {
    "s3://": "a bucket: tests/faults/test_storage.py",
    "head:": "a cluster: tests/cli/test_submit.py",
    "--interactive": "a person: tests/cli/test_wizard.py",
    "--batch": "a server that takes batches: tests/run/test_batches.py",
    "generate ": "a model that drafts: tests/cli/test_generate.py",
    "agentic.json": "agents: tests/run/test_workspaces.py",
}


def can_run(words):
    return not any(sign in " ".join(words) for sign in NEEDS_MORE)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [code for kind, code in FENCED.findall(read(page)) if kind == language]


def saved_files(page):
    """The blocks that a page tells its reader to save, by the names that it gives them."""
    return dict(re.findall(r"\bas\s`([\w.]+)`:\n\n```\w+\n(.*?)^```$", read(page), re.MULTILINE | re.DOTALL))


def commands(page):
    """The arguments of each `karenina` command in the page's bash blocks."""
    script = "".join(blocks(page, "bash")).replace("\\\n", " ")
    lines = re.findall(r"(?:^|&& )(?:\.venv/bin/)?karenina (.+)", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]
