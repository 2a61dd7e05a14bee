"""The manual's examples, and the tutorial of biocypher/karenina, run as they are printed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.runs import karenina, preset, sums

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.usefixtures("folder")


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [code for kind, code in fenced if kind == language]


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def tutorial_cells(reference):
    """The page prints each cell twice in a row."""
    [page] = reference.glob("*/000_*.txt")
    cells = page.read_text().split("Copied!")[1:]
    return [re.match(r"\s*(.{40,}?\n)\1", cell, re.DOTALL)[1] for cell in cells]


def test_the_demo_prints_what_the_readme_shows():
    Path("configs").symlink_to(ROOT / "configs")
    done = karenina(*shlex.split(blocks("README.md", "bash")[0].rpartition("bin/karenina ")[2]))
    assert [line.rstrip() for line in done.said.splitlines()] == blocks("README.md", "")[0].splitlines()


def test_the_python_examples(server):
    python(blocks("README.md", "python")[0])
    assert Path("capitals.jsonld").exists()
    sums(2, "bench.jsonld")
    preset(server)
    assert python(blocks("docs/running.md", "python")[0]) == "2 of 2\n"


def test_the_tutorial(reference):
    assert python("\n".join(tutorial_cells(reference)[:3])).splitlines() == [
        "Phase A configured.",
        "Phase A rows: 2",
        "Final export exists: True",
        "Sidecars cleaned up: True",
        "Reloaded rows: 2",
        "Run name: extend-tutorial",
    ]
