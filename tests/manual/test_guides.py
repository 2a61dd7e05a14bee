"""Each guide is followed from top to bottom in one folder, by a reader who has only a local server."""

import asyncio
import csv
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from tests.manual.pages import can_run, commands, saved_files
from tests.support.model_server import default_reply, text
from tests.support.runs import karenina, preset, rows, start, wait_for
from tests.support.sheets import ADDER, outcomes

pytestmark = pytest.mark.usefixtures("folder")

LOCAL = "http://localhost:8000"


def sheet(count):
    return "Question;Answer\n" + "".join(f"What is {n} plus 1?;{n + 1}\n" for n in range(count))


def as_judge(request):
    return default_reply(replace(request, body=request.body | {"model": "judge"})) if request.schema else None


def steps(name, server):
    """The guide's commands, with the server's address in place of the one that is printed."""
    runnable = filter(can_run, commands(f"docs/{name}.md"))
    return [[word.replace(LOCAL, server.url) for word in words] for words in runnable]


def save(name, file, server):
    Path(file).write_text(saved_files(f"docs/{name}.md")[file].replace(LOCAL, server.url))


def test_comparing_models(server):
    server.script = as_judge
    save("compare-models", "quiz.csv", server)
    verify, *rest = steps("compare-models", server)
    questions = len(Path("quiz.csv").read_text().splitlines()) - 1
    assert f"{2 * questions} calls ahead" in karenina(*verify, "--dry-run").said
    for words in (verify, *rest):
        karenina(*words)
    counts = [len(rows(f"{name}.json")) / questions for name in ("quiz-results", "fixed", "judged", "prompts")]
    assert counts == [2, 2, 4, 2]


def test_a_comparison_is_run_interrupted_resumed_corrected_and_judged(server, monkeypatch):
    """With the other kinds of model that the guide names in place of its own."""
    Path(".env").write_text("OPENAI_API_KEY=dummy")
    Path("app.py").write_text(ADDER)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    others = {
        "--judge qwen3": "--judge openai:gpt-6.2-sol",
        "--model qwen3": "--model openai:gpt-6-luna",
        "--model llama3": "--model ollama:qwen3 --model app.py:answer",
    }
    verify, report, _, regrade, extend, _ = (
        re.sub(r"(--\w+ \w+)@\S+", lambda named: others[named[1]], " ".join(words)).split()
        for words in steps("compare-models", server)
    )
    right = sheet(100)
    Path("quiz.csv").write_text(right.replace(";51\n", ";15\n"))

    def script(request):
        is_missed = "luna" in request.model and "7 plus" in request.prompt
        return text("The sum is 0.") if is_missed else as_judge(request)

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


def test_testing_an_app(server):
    init, baseline, verify, report = steps("test-your-app", server)
    for words in (init, baseline, verify):
        karenina(*words)
    assert "The gate passes" in karenina(*report).stdout

    Path("app.py").write_text(Path("app.py").read_text().replace("Lima", "Cusco"))
    karenina(*verify)
    assert "capital of Peru" in karenina(*report, code=3).stdout

    Path("app.py").write_text("def answer(question):\n    raise SystemError\n")
    karenina(*verify, "--preset", preset(server, answering_models=[], parsing_models=[]), code=1, shows_tracebacks=True)
    assert "is of an earlier run" in karenina(*report, code=1).stderr

    save("test-your-app", "app.py", server)
    server.script = lambda request: text("Lima")
    karenina(*verify)
    assert (server.calls("qwen3"), outcomes("now.json")["app.py:answer"].count(True)) == (4, 1)


def test_running_a_published_benchmark(server):
    server.script = lambda request: as_judge(request) or text("12")
    save("published-benchmarks", "gsm8k.jsonl", server)
    calls = []
    for words in steps("published-benchmarks", server):
        karenina(*words)
        calls.append(server.calls())
    assert calls == [2, 2, 3, 3, 3]
    assert outcomes("gsm8k-results.json") == {"qwen3": [True, False, False]}


def test_checking_the_judge(server):
    server.script = as_judge
    Path("quiz.csv").write_text(sheet(10))
    verify, review, report, extend, report_on_both, show = steps("check-the-judge", server)
    karenina(*verify)
    karenina(*review)
    lines = list(csv.DictReader(Path("labels.csv").read_text(encoding="utf-8-sig").splitlines()))
    with Path("labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, lines[0])
        writer.writeheader()
        writer.writerows(line | {"correct": "yes" if number else "no"} for number, line in enumerate(lines))
    assert "corrected" in karenina(*report).stdout.lower()
    karenina(*extend)
    assert re.search(r"(qwen3 +llama3|llama3 +qwen3) +100.0%", karenina(*report_on_both).stdout)
    karenina(*show)


def test_spending_less(server):
    server.script = lambda request: text("0") if request.model == "llama3" else None
    Path("quiz.csv").write_text(sheet(100))
    save("spending", "priced.json", server)
    estimate, stop_early, within_budget = steps("spending", server)
    said = karenina(*estimate).said
    assert ("200 calls ahead" in said, "at least $" in said, server.calls()) == (True, True, 0)

    karenina(*stop_early)
    assert server.calls() < 100
    karenina(*stop_early[:-1])
    assert server.calls() == 200

    karenina(*within_budget)
    assert all(row["cost"]["answer_usd"] for row in rows("budgeted.json"))


def test_running_on_ray(server):
    Path("quiz.csv").write_text(sheet(4))
    [verify] = steps("clusters", server)
    assert "4 to run on Ray" in karenina(*verify).said
    assert outcomes() == {"qwen3": [True] * 4}
