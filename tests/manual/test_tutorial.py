"""The tutorial of biocypher/karenina runs as it is printed."""

import re
import subprocess
import sys

import pytest

from tests.support.model_server import text

pytestmark = pytest.mark.usefixtures("folder")


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def tutorial_cells(reference):
    """The page prints each cell twice in a row."""
    [page] = reference.glob("*/000_*.txt")
    cells = page.read_text().split("Copied!")[1:]
    return [re.match(r"\s*(.{40,}?\n)\1", cell, re.DOTALL)[1] for cell in cells]


def test_the_tutorial(reference):
    assert python("\n".join(tutorial_cells(reference))).splitlines() == [
        "Phase A configured.",
        "Phase A rows: 2",
        "Final export exists: True",
        "Sidecars cleaned up: True",
        "Reloaded rows: 2",
        "Run name: extend-tutorial",
        "Phase C pattern shown in comments above (requires a live parsing model).",
        "Phase D rows: 2",
        "Sidecars cleaned up: True",
        *(
            line
            for country in ("France", "Italy")
            for line in (
                "---",
                f"question: What is the capital of {country}?",
                "verify  : True",
                "rubric  : {'mentions_capital': True, 'cites_country': True}",
            )
        ),
        "Sequential composition pattern shown in comments above",
    ]


def test_the_tutorials_commented_calls(reference, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    server.script = lambda call: text({"city": "Oslo"})
    code = re.sub(r"^# (\w+ = .*| {4}.*|\))$", r"\1", "\n".join(tutorial_cells(reference)), flags=re.MULTILINE)
    code, _, chained = code.rpartition("fully_extended = ")
    code += f"""
try:
    {chained.partition("print")[0].strip()}
except ValueError as error:
    print(error)
fully_extended = {chained.replace("phase_d_config", "phase_c_config")}
scored = [(row.template.verify_result, len(row.rubric.regex_trait_scores)) for row in fully_extended]
print(scored, len(merged_template))
"""
    said = python(code)
    assert 'parsing_models lacks "langchain:gpt-other (par-2)"' in said
    # The new judge makes up its city. That is no verdict on the answer that plainly names the right one.
    assert said.endswith("[(True, 2), (True, 2), (None, 2), (False, 2)] 4\n")
    assert (server.calls(), server.calls("gpt-other")) == (4, 4)
