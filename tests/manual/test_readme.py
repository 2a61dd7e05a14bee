"""The README's commands, run as they are printed."""

import re
from pathlib import Path

import pytest

from tests.manual.pages import ROOT, blocks, commands
from tests.support.runs import karenina
from tests.support.sheets import outcomes

pytestmark = pytest.mark.usefixtures("folder")

DEMO, INIT, FIRST_RESULT = commands("README.md")


def test_the_demo_prints_what_the_readme_shows():
    Path("configs").symlink_to(ROOT / "configs")
    assert commands("configs/demo/README.md") == [DEMO]
    shown = re.escape(blocks("README.md", "")[0]).replace(re.escape("[...]"), ".+")
    assert re.fullmatch(shown, re.sub(r" +\n", "\n", karenina(*DEMO).said), re.DOTALL)


def test_the_first_result_needs_no_key():
    karenina(*INIT)
    assert 'read "Sydney", expected "Canberra"' in karenina(*FIRST_RESULT).said
    assert sorted(outcomes()["app.py:answer"]) == [False, True, True, True]
