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
from tests.support.sheets import ADDER

DEMO, *FROM_A_SHEET = commands("README.md")


@pytest.fixture(autouse=True)
def _in_the_checkout(folder):
    Path("configs").symlink_to(ROOT / "configs")


def test_the_demo_prints_what_the_readme_shows():
    assert commands("configs/demo/README.md") == [DEMO]
    shown = re.escape(blocks("README.md", "")[0]).replace(re.escape("[...]"), ".+")
    assert re.fullmatch(shown, re.sub(r" +\n", "\n", karenina(*DEMO).said), re.DOTALL)


@pytest.fixture
def models(server, monkeypatch):
    """All that the commands name: two servers, which are the same one, and a function."""
    Path(".env").write_text("OPENAI_API_KEY=dummy")
    Path("app.py").write_text(ADDER)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OLLAMA_HOST", server.url)


def test_the_sheet_that_is_shown_is_read(models):
    [sheet] = blocks("README.md", "csv")
    Path("quiz.csv").write_text(sheet)
    assert f"{3 * (len(sheet.splitlines()) - 1)} calls ahead" in karenina(*FROM_A_SHEET[0], "--dry-run").said


def test_a_sheet_is_run_interrupted_resumed_corrected_and_judged(server, models):
    verify, report, regrade, extend = FROM_A_SHEET
    right = "Question;Answer\n" + "".join(f"What is {n} plus 1?;{n + 1}\n" for n in range(100))
    Path("quiz.csv").write_text(right.replace(";51\n", ";15\n"))

    def script(request):
        if request.schema:
            return default_reply(replace(request, body=request.body | {"model": "judge"}))
        return text("The sum is 0.") if "luna" in request.model and "7 plus" in request.prompt else None

    server.script = lambda request: script(request) if request.number < 20 else asyncio.sleep(600)
    with start(*verify) as run:
        wait_for(lambda: server.calls() > 20 and all(call.replied_at for call in server.requests[:20]))
        run.send_signal(signal.SIGINT)
        said = run.communicate()[0]
    assert (run.returncode, "Traceback" in said) == (130, False)
    assert "To resume: karenina verify --resume quiz-results.json.state" in said
    wait_for(lambda: not server.in_flight)
    abandoned = server.calls() - 20

    server.script = script
    assert "qwen3 beats gpt-6-luna by 10.0 points" in karenina(*verify).stdout
    assert "app.py:answer beats gpt-6-luna by 10.0 points" in karenina(*report).stdout
    assert "beats" in Path("report.html").read_text()

    Path("quiz.csv").write_text(right)
    karenina(*regrade)
    paths = ("quiz-results.json", "fixed.json")
    assert [sum(row["template"]["verify_result"] for row in rows(path)) for path in paths] == [287, 290]
    assert server.calls() - abandoned == 200

    karenina(*extend)
    assert re.search(r"code +gpt-6.2-sol +100.0% +1.00 +300", karenina("report", "judged.json").stdout)
    assert server.calls() - server.calls("gpt-6.2-sol") - abandoned == 200
