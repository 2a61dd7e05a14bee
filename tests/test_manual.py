"""The manual's examples, and the tutorial of biocypher/karenina, run as they are printed."""

import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.faults import on_ray
from tests.support.model_server import default_reply, text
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


def test_the_readme_takes_a_sheet_to_a_comparison(server, monkeypatch):
    Path("configs").symlink_to(ROOT / "configs")
    Path("questions.csv").write_text(
        "Question;Answer\n" + "".join(f"What is {n} plus 1?;{n + 1}\n" for n in range(100))
    )
    Path(".env").write_text("OPENAI_API_KEY=dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")

    def script(request):
        if request.schema:
            return default_reply(replace(request, body=request.body | {"model": "judge"}))
        return text("The sum is 0.") if "nano" in request.model and "7 plus" in request.prompt else None

    server.script = script
    commands = [shlex.split(line)[1:] for block in blocks("README.md", "bash")[2:] for line in block.splitlines()]
    *_, report, _, judged = (
        karenina(*words, *(on_ray(8) if words[0] == "verify" else ())).stdout for words in commands
    )
    assert "gpt-4.1-mini beats gpt-4.1-nano by 10.0 points" in report
    assert "beats" in Path("report.html").read_text()
    assert re.search(r"gpt-4.1-mini +gpt-4.1 \(parsing-1\) +100.0% +1.00 +200", judged)
    assert server.calls() == 200 * 3


def test_the_python_examples(server):
    sums(2, "bench.jsonld")
    preset(server)
    assert python(blocks("docs/running.md", "python")[0]) == "2 of 2\n"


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
    assert said.endswith("[(True, 2), (True, 2), (False, 2), (False, 2)] 4\n")
    assert (server.calls(), server.calls("gpt-other")) == (4, 4)
