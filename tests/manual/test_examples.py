"""Every example in the manual is run, or at least read, by the real thing.

The README's commands run in test_readme.py, and the guides' in test_guides.py.
"""

import json
import os
import re
import runpy
import shlex
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import duckdb
import openpyxl
import pytest

from karenina.cli.app import app
from karenina.cli.submit import Command
from karenina.replay import ReplayStore
from karenina.schemas import ModelConfig, RegexRubricTrait, Rubric, VerificationConfig
from karenina.schemas.verification.config import DeepJudgmentRubricCustomConfig
from tests.manual.pages import GUIDES, PAGES, blocks, can_run, commands
from tests.support.model_server import default_reply, status
from tests.support.runs import preset, sums
from tests.support.sheets import ADDER

pytestmark = pytest.mark.usefixtures("folder")

COMMANDS = [
    pytest.param(page, words, id=f"{page} {' '.join(words)}"[:80]) for page in PAGES for words in commands(page)
]


def having(language):
    return [page for page in PAGES if blocks(page, language)]


def run(*words):
    with mock.patch.dict(os.environ):
        return app(list(words), standalone_mode=False) or 0


def provide(server, example):
    """The files that the example takes for granted: two sums, presets for them, and the results that it reads."""
    benchmark = sums(2)
    benchmark.set_global_rubric(Rubric.from_traits([RegexRubricTrait(name="says_sum", pattern="sum")]))
    benchmark.save("bench.jsonld")
    for path in ("preset.json", "p.json", "same.json", "configs/openai.json", "presets/NAME.json"):
        Path(path).parent.mkdir(exist_ok=True)
        preset(server, path=path)
    preset(server, judges=("judge", "judge-2"), path="two-judges.json")
    provide_sheets(server, example)
    verify = ["verify", "bench.jsonld", "--preset", "preset.json", "--progressive-save", "--output"]
    if "results.json.state" in example:
        server.script = lambda request: status(401) if request.model == "judge" else None
        assert run(*verify, "results.json") == 1
        server.script = None
        return
    for name in ("june.json", "now.json", "last.json", "results.json", "results.parquet"):
        is_written = re.search(rf'(--output |FileSink\("|^export \S+ ){name}', example)
        if name in example and not is_written:
            assert run(*verify, name) == 0
    if re.search(r'labels[ (]"?labels.csv', example):
        Path("labels.csv").write_text("question_id,correct,picked\nq0,yes,random\n")


def provide_sheets(server, example):
    if re.search("quiz.csv|tickets.csv", example):
        Path("tickets.csv").write_text("question,reply\nWhere is my parcel?,On its way.\n")
        for name in ("terse", "chatty"):
            Path(f"{name}.txt").write_text(f"Be {name}.")
        Path("quiz.csv").write_text("question,answer,topic,old\nWhat is 1 plus 1?,2,sums,2\n")
        Path("app.py").write_text(ADDER)
        Path(".env").write_text(f"OPENAI_API_KEY=dummy\nOPENAI_BASE_URL={server.url}/v1\nOLLAMA_HOST={server.url}")
        server.script = lambda seen: (
            default_reply(replace(seen, body=seen.body | {"model": "judge"})) if seen.schema else None
        )
    if "talks" in example:
        Path("talks.csv").write_text(blocks("docs/conversations.md", "csv")[0])
        Path(".env").write_text(f"OLLAMA_HOST={server.url}")
        if "talks-results.json" in example:
            assert run("verify", "talks.csv", "--model", "ollama:qwen3") == 0
    if "questions.xlsx" in example:
        book = openpyxl.Workbook()
        for row in [("question", "answer"), ("What is 1 plus 1?", 2)]:
            book.active.append(row)
        book.save("questions.xlsx")


def execute(page):
    """A page's blocks are one script. It is a file, so that a template class has a source."""
    Path("example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("page", having("python"))
def test_python_runs_and_prints_what_its_comments_say(page, server, capsys):
    code = "\n".join(blocks(page, "python"))
    provide(server, code)
    capsys.readouterr()
    execute(page)
    printed = capsys.readouterr().out.splitlines()
    assert [line for line in re.findall(r"^print\(.*\)  # (.+)", code, re.MULTILINE) if line not in printed] == []


def test_the_job_that_gates_a_build():
    [job] = blocks("docs/test-your-app.md", "yaml")
    verify, report = (shlex.split(line) for line in re.findall(r"run: karenina (.+)", job))
    Path("evals").mkdir()
    Path("evals/quiz.csv").write_text("question,answer\n" + "".join(f"What is {n} plus 1?,{n + 1}\n" for n in range(9)))
    for source, code in ((ADDER, 0), ("def answer(question): return '1'", 3)):
        Path("app.py").write_text(source)
        assert run(*verify) == 0
        if not code:
            Path("now.json").replace("evals/baseline.json")
            assert run(*verify) == 0
        assert run(*report) == code
    assert "The gate fails" in Path("$GITHUB_STEP_SUMMARY").read_text()


def test_the_query_of_a_database(server):
    provide(server, "results.parquet")
    execute("docs/exports.md")
    _, query = blocks("docs/exports.md", "sql")
    with closing(sqlite3.connect("results.db")) as database:
        assert [row[2:] for row in database.execute(query)] == [(1.0, 2)]


def test_the_query_of_parquet(server):
    provide(server, "")
    benchmark = sums(2)
    benchmark.update_question_metadata("q0", keywords=["easy"])
    benchmark.save("bench.jsonld")
    assert run("verify", "bench.jsonld", "--preset", "preset.json", "--output", "results.parquet") == 0
    query, _ = blocks("docs/exports.md", "sql")
    assert duckdb.sql(query).fetchall() == [("easy", 1.0)]


@pytest.mark.parametrize(("page", "words"), COMMANDS)
def test_a_command_parses_and_runs(page, words, server):
    if not words[0].startswith("-"):
        command = Command.parse(app, words)
        assert command.names[0] == words[0]
        if words[0] == "submit":
            Command.parse(app, command.values["arguments"])
    if not page.endswith("README.md") and page not in GUIDES and can_run(words):
        provide(server, " ".join(words))
        assert run(*words) == 0


@pytest.mark.parametrize("block", [block for page in PAGES for block in blocks(page, "json")], ids=lambda _: "json")
def test_json_is_valid(block):
    """A block may be a whole file, or some of the settings of a run or a model."""
    data = json.loads(block)
    model = {"id": "m", "model_name": "m", "model_provider": "openai"}
    Path("block.json").write_text(block)
    if "entries" in data:
        assert ReplayStore.load("block.json").entries
    elif "config" in data:
        VerificationConfig.from_preset("block.json")
    elif "question_specific" in data:
        DeepJudgmentRubricCustomConfig.model_validate(data)
    elif data.keys() <= ModelConfig.model_fields.keys():
        ModelConfig.model_validate(model | data)
    else:
        VerificationConfig.model_validate({"answering_models": [model], "parsing_models": [model]} | data)
