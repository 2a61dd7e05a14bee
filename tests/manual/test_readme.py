"""The README's commands, run as they are printed."""

import asyncio
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from tests.manual.pages import ROOT, blocks, commands
from tests.support.model_server import default_reply, text
from tests.support.runs import karenina, rows, start, wait_for

DEMO, *FROM_A_SHEET = commands("README.md")


@pytest.fixture(autouse=True)
def _in_the_checkout(folder):
    Path("configs").symlink_to(ROOT / "configs")


def test_the_demo_prints_what_the_readme_shows():
    assert commands("configs/demo/README.md") == [DEMO]
    assert [line.rstrip() for line in karenina(*DEMO).said.splitlines()] == blocks("README.md", "")[0].splitlines()


def test_the_sheet_that_is_shown_imports():
    [sheet] = blocks("README.md", "csv")
    Path("questions.csv").write_text(sheet)
    assert f"{len(sheet.splitlines()) - 1} questions" in karenina(*FROM_A_SHEET[0]).said


def test_a_sheet_is_run_interrupted_resumed_judged_again_and_corrected(server, monkeypatch):
    importing, verify, report, extend, report_judges, import_again, regrade = FROM_A_SHEET
    right = "Question;Answer\n" + "".join(f"What is {n} plus 1?;{n + 1}\n" for n in range(100))
    Path("questions.csv").write_text(right.replace(";51\n", ";15\n"))
    Path(".env").write_text("OPENAI_API_KEY=dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")

    def script(request):
        if request.schema:
            return default_reply(replace(request, body=request.body | {"model": "judge"}))
        return text("The sum is 0.") if "luna" in request.model and "7 plus" in request.prompt else None

    karenina(*importing)
    server.script = lambda request: script(request) if request.number < 20 else asyncio.sleep(600)
    with start(*verify) as run:
        wait_for(lambda: server.calls() > 20 and all(call.replied_at for call in server.requests[:20]))
        run.send_signal(signal.SIGINT)
        said = run.communicate()[0]
    assert (run.returncode, "Traceback" in said) == (130, False)
    assert "To resume: karenina verify --resume results.json.state" in said
    wait_for(lambda: not server.in_flight)
    abandoned = server.calls() - 20

    server.script = script
    karenina(*verify)
    assert "gpt-6.1-terra beats gpt-6-luna by 10.0 points" in karenina(*report).stdout
    assert "beats" in Path("report.html").read_text()

    karenina(*extend)
    assert re.search(r"gpt-6-luna +gpt-6.2-sol +100.0% +1.00 +200", karenina(*report_judges).stdout)

    Path("questions.csv").write_text(right)
    karenina(*import_again)
    karenina(*regrade)
    passes = [sum(row["template"]["verify_result"] for row in rows(path)) for path in ("results.json", "fixed.json")]
    assert passes == [188, 190]
    assert server.calls() - abandoned == 200 * 3
