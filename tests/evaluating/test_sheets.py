"""Running a table in one command: models in short, variants, answers that are there already, chats and criteria."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

import karenina as package
from karenina import Benchmark
from karenina.evaluating import Lineup
from karenina.exceptions import InputError
from tests.support.model_server import status, text
from tests.support.runs import karenina, preset, rows
from tests.support.sheets import ADDER, outcomes, write_lines


def at(server, *names, flag="--model"):
    return [word for name in names for word in (flag, f"{name}@{server.url}")]


def test_one_command_shows_the_reading_and_the_comparison(quiz, server, monkeypatch):
    Path("app.py").write_text(ADDER)
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    said = karenina("verify", quiz, "--model", "ollama:wrong:8b", "--model", "app.py:answer").stdout
    assert 'Answer     "answer"' in said
    assert "workers as the models allow" in said
    assert "app.py:answer and wrong:8b" in said
    assert outcomes() == {"wrong:8b": [False] * 4, "app.py:answer": [True] * 4}
    assert sorted(os.listdir()) == ["app.py", "quiz-results.json", "quiz.csv"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("openai:gpt", {"model_name": "gpt", "model_provider": "openai"}),
        ("Google-GenAI:g", {"model_name": "g", "model_provider": "google_genai"}),
        ("google_vertexai:claude@2025", {"model_name": "claude@2025", "model_provider": "google_vertexai"}),
        ("openrouter:a/b:free", {"model_name": "a/b:free", "interface": "openrouter"}),
        ("vllm:Qwen/Q", {"model_name": "Qwen/Q", "endpoint_base_url": "http://127.0.0.1:8000"}),
        ("ollama:qwen3:8b", {"model_name": "qwen3:8b", "endpoint_base_url": "http://127.0.0.1:11434"}),
        ("qwen3:8b@http://u:p@gpu/v1", {"model_name": "qwen3:8b", "endpoint_base_url": "http://u:p@gpu/v1"}),
        ("anthropic:c@https://proxy", {"model_provider": "anthropic", "endpoint_base_url": "https://proxy"}),
        ("./app.py:answer", {"model_name": "app.py:answer", "interface": "function"}),
        ("my.package:answer", {"interface": "function"}),
    ],
)
def test_a_model_in_short(name, settings):
    [model] = Lineup(models=[name]).with_models({})["answering_models"]
    assert settings.items() <= model.items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "opnai:gpt"], '"opnai" is not a provider, nor a Python module here. Did you mean "openai"?'),
        (["--model", "gpt-6-luna"], "Write PROVIDER:NAME"),
        (["--model", "m@localhost:8000/v1"], "should begin with http://"),
        (["--model", "app.py"], "as in app.py:answer"),
        (["--model", "app.py:anwser"], 'there is no function "anwser". Did you mean "answer"?'),
        (["--model", "ap.py:answer"], "there is no such file"),
        (["--model", "vllm:m", "--model", "vllm:m"], "use --replicate-count"),
        (["--model", "vllm:m", "--judge", "app.py:answer"], "cannot judge"),
        (["--model", "vllm:m", "--answering-model", "m"], "cannot be combined with --answering-model"),
        (["--judge", "vllm:m"], "name what answers"),
        (
            ["--model", "vllm:m", "--prompt", "{topc}: {question}"],
            'the sheet lacks or uses for grading. Did you mean "topic"?',
        ),
        (["--model", "vllm:m", "--prompt", "{question} {answer}"], "never shown the ground truth"),
        (["--model", "vllm:m", "--prompt", "Think hard."], "Put {question} where the question goes"),
        (["--model", "vllm:m", "--system-prompt", "terse.txt"], "terse.txt: there is no such file"),
        (["--response-column", "reply"], 'the sheet has no column "reply"'),
        (["--model", "vllm:m", "--criteria", "Is polite"], "Name one with --judge"),
    ],
)
def test_a_slip_gets_one_message_with_its_fix(quiz, flags, message):
    Path("app.py").write_text(ADDER)
    said = karenina("verify", quiz, *flags, code=1).stderr
    assert (said.count("Error:"), said.count(message)) == (1, 1), said
    assert sorted(os.listdir()) == ["app.py", "quiz.csv"]


def test_variants_are_answerers_with_readable_names(quiz, server):
    Path("app.py").write_text(ADDER)
    Path("terse.txt").write_bytes(b"\xef\xbb\xbfBe terse.\r\nVery.\r\n")
    variants = ["--system-prompt", "terse.txt", "--system-prompt", "Be kind.", "--temperature", 0, "--temperature", 1]
    done = karenina("verify", quiz, *at(server, "m"), "--model", "app.py:answer", *variants)
    names = [f"{system}, temperature {t}" for system in ("terse.txt", "Be kind.") for t in (0, 1)]
    assert set(outcomes()) == {*names, "app.py:answer"}
    assert "--system-prompt will have no effect on a function" in done.stderr
    sent = {(call.body["messages"][0]["content"], call.body["temperature"]) for call in server.requests}
    assert sent == {(system, t) for system in ("Be terse.\nVery.", "Be kind.") for t in (0, 1)}
    assert server.calls() == 16


def test_max_tokens_limits_the_answers_and_is_no_variant(quiz, server):
    karenina("verify", quiz, *at(server, "m"), "--max-tokens", 77)
    assert {call.body["max_tokens"] for call in server.requests} == {77}
    assert set(outcomes()) == {"m"}


def test_a_prompt_takes_cells_as_text(folder, server):
    Path("quiz.csv").write_text(
        'text,Language,answer\n"{language} {0.__class__}",French,x\nsame,German,y\nsame,Dutch,z\n'
    )
    karenina("verify", "quiz.csv", *at(server, "m"), "--prompt", "{{text}} in {{ language }}, in \\boxed{words}")
    asked = {call.body["messages"][-1]["content"].removesuffix(", in \\boxed{words}") for call in server.requests}
    assert asked == {"{language} {0.__class__} in French", "same in German", "same in Dutch"}


def test_one_name_at_two_servers_is_told_apart(quiz, server):
    other = server.url.replace("127.0.0.1", "localhost")
    karenina("verify", quiz, *at(server, "m"), "--model", f"m@{other}")
    assert set(outcomes()) == {url.removeprefix("http://") for url in (server.url, other)}


def test_a_sheet_is_resumed_extended_and_corrected(folder, server):
    sheet = "Frage;Antwort\n" + "".join(f"What is {n} plus 1?;{n + 1}\n" for n in range(4))
    Path("quiz.csv").write_text(sheet.replace(";3\n", ";30\n"))
    os.utime("quiz.csv", (1e9, 1e9))
    table = ["quiz.csv", "--question-column", "Frage", "--answer-column", "Antwort", *at(server, "m")]
    server.script = lambda request: status(401) if request.number else None
    karenina("verify", *table, "--questions", "0-2", "--no-async", code=1)
    server.script, refused = None, server.calls() - 1
    karenina("verify", "--resume", "quiz-results.json.state")
    assert outcomes() == {"m": [True, True, False]}

    karenina("extend", "template", "quiz-results.json", *table, *at(server, "n"), "-o", "more.json")
    Path("quiz.csv").write_text(sheet)
    assert "2 verdicts flipped" in karenina("regrade", "more.json", *table, *at(server, "n"), "-o", "fixed.json").stdout
    assert outcomes("fixed.json") == {"m": [True] * 3, "n": [True] * 3}
    assert server.calls() - refused == 6


def test_a_finished_run_keeps_the_answers_that_an_edit_does_not_touch(quiz, server):
    sheet, both = Path(quiz).read_text(), at(server, "m", "n")
    wrong = sheet.replace("?,3,", "?,30,")
    for table, flags, bought, passes in (
        (wrong, at(server, "m"), 4, [True, True, False, True]),
        (wrong, both, 4, [True, True, False, True]),
        (sheet, both, 0, [True] * 4),
        (
            sheet.replace("What is 0 plus 1?,1,t0\n", "").replace("What is 3", "Now: What is 3"),
            both,
            2,
            [True] * 3,
        ),
        (None, [*both, "--replicate-count", 2], 6, [True] * 6),
        (None, [*at(server, "m"), "--temperature", 1], 3, [True] * 3),
    ):
        Path(quiz).write_text(table or Path(quiz).read_text())
        before = server.calls()
        karenina("verify", quiz, *flags)
        assert (server.calls() - before, outcomes()["m"]) == (bought, passes)


def test_a_kept_row_gets_its_new_keywords_and_a_replayed_answer_is_not_kept(quiz, server):
    entry = {"key": {"question_id": "q"}, "entry": {"raw_trace": "It is 99."}}
    Path("replay.json").write_text(json.dumps({"version": 1, "miss_policy": "fall_through", "entries": [entry]}))
    sheet, flags = (
        "id,question,answer,topic,old\nq,What is 1 plus 1?,2,easy,2\nr,What is 2 plus 1?,3,easy,3\n",
        at(server, "m"),
    )
    Path(quiz).write_text(sheet)
    karenina("verify", quiz, *flags, "--replay", "replay.json")
    Path(quiz).write_text(sheet.replace("easy", "hard"))
    karenina("verify", quiz, *flags, "--response-column", "old")
    assert (outcomes()["m"], server.calls()) == ([True, True], 2)
    karenina("verify", quiz, *flags, "--response-column", "old", "--model", f"n@{server.url}")
    assert ({row["metadata"]["keywords"][0] for row in rows("quiz-results.json")}, server.calls()) == ({"hard"}, 4)


def test_a_changed_cell_of_a_prompt_is_not_mixed_with_old_answers(quiz, server):
    flags = [quiz, *at(server, "m"), "--prompt", "{topic}: {question}"]
    karenina("verify", *flags)
    Path(quiz).write_text(Path(quiz).read_text().replace("t2", "other"))
    said = karenina("regrade", "quiz-results.json", *flags, "-o", "again.json", code=1).stderr
    assert "the messages, files or cells of" in said


def test_a_key_in_a_models_address_is_not_stored_and_can_be_given_again(quiz, server):
    name = f"m@{server.url}/v1?key=hunter2hunter2"
    server.script = lambda request: status(401) if request.number else None
    said = karenina("verify", quiz, "--model", name, "--no-async", code=1).said
    assert "hunter2" not in said + "".join(path.read_text() for path in Path().glob("quiz-results*"))
    server.script = None
    karenina("verify", "--resume", "quiz-results.json.state", "--model", name)
    assert server.requests[-1].path.endswith("key=hunter2hunter2")


def test_a_shipped_preset_is_found_anywhere_and_kept(quiz):
    assert "gpt-6-luna" in karenina("verify", quiz, "--preset", "openai", "--dry-run").stdout
    assert "comes with karenina" in karenina("preset", "delete", "openai", "-y", code=1).stderr


def test_a_model_may_be_one_of_the_presets(quiz, server):
    karenina("verify", quiz, "--preset", preset(server, ["a", "b"], []), "--model", "b", *at(server, "c"))
    assert set(outcomes()) == {"b", "c"}


def test_columns_of_answers_are_graded_and_a_blank_is_wrong(folder):
    Path("quiz.csv").write_text("question,expected,answer,old\nA: 1+1?,2,It is 2.,3\nB: 2+2?,4,,4\nB: 2+2?,4,4,4\n")
    said = karenina("verify", "quiz.csv", "--response-column", "answer", "--response-column", "old").stdout
    assert "answer gave no answer 1 time" in said
    assert {name: sorted(found) for name, found in outcomes().items()} == {
        "answer": [False, True, True],
        "old": [False, True, True],
    }


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "jsonld"])
def test_a_chat_is_sent_turn_by_turn(folder, server, suffix):
    def chat(first):
        turns = [("system", "Numbers only."), ("user", first), ("assistant", "Fine."), ("user", "What is 1 plus 1?")]
        return [{"role": role, "content": content} for role, content in turns]

    records = [{"input": chat("Add."), "ideal": "2"}, {"input": chat("Add, in binary."), "ideal": "10"}]
    write_lines("quiz.jsonl", *records)
    pd.DataFrame(records).to_csv("quiz.csv", index=False)
    karenina("import", "quiz.jsonl", "-o", "quiz.jsonld")
    karenina("verify", f"quiz.{suffix}", *at(server, "m"))
    assert sorted((call.body["messages"] for call in server.requests), key=str) == sorted(
        (record["input"] for record in records), key=str
    )
    assert sorted(outcomes()["m"]) == [False, True]


def test_a_chat_that_ends_with_its_answer_is_refused(folder):
    turns = [{"role": "user", "content": "1+1?"}, {"role": "assistant", "content": "2"}]
    said = karenina("import", write_lines("q.jsonl", {"input": turns, "ideal": 2}), "-o", "q.jsonld", code=1).stderr
    assert "line 1: the messages should end with the user's question" in said


def test_criteria_need_no_answer(folder, server):
    Path("quiz.csv").write_text("question\nSay hello; be brief\nSay goodbye; be brief\n")
    flags = [*at(server, "m"), *at(server, "judge", flag="--judge"), "--criteria", "Is polite. Cites a source"]
    said = karenina("verify", "quiz.csv", *flags).stdout
    assert "Is polite Cites a source" in said
    assert [row["rubric"]["llm_trait_scores"] for row in rows("quiz-results.json")] == [
        {"Is polite Cites a source": True}
    ] * 2
    assert "Is polite. Cites a source" in server.requests[-1].prompt


@pytest.mark.parametrize("source", ["quiz.csv", "quiz.jsonld"])
def test_rows_with_only_criteria_stay_out_of_the_pass_rate(folder, server, source):
    Path("quiz.csv").write_text('question,answer,criteria\nWhat is 1 plus 1?,3,\nSay hello,,"- Is warm\n- Is short"\n')
    karenina("import", "quiz.csv", "-o", "quiz.jsonld")
    said = karenina("verify", source, *at(server, "m"), *at(server, "judge", flag="--judge")).stdout
    assert "Not in the pass rates: 1 row" in said
    report = json.loads(karenina("report", "quiz-results.json", "--json").stdout)
    assert [(score["passed"], score["scored"], score["unscored"]) for score in report["scores"]] == [(0, 1, 0)]
    assert [(trait["trait"], trait["mean"]) for trait in report["traits"]] == [("criterion 1", 1), ("criterion 2", 1)]


def test_criteria_are_added_to_a_finished_run(quiz, server):
    flags = [quiz, *at(server, "m"), *at(server, "judge", flag="--judge")]
    karenina("verify", *flags)
    karenina("extend", "rubric", "quiz-results.json", *flags, "--criteria", "Is polite", "-o", "more.json")
    assert [row["rubric"]["llm_trait_scores"] for row in rows("more.json")] == [{"Is polite": True}] * 4
    assert server.calls("m") == 4


def test_one_call_in_python(folder, server):
    server.script = lambda request: text("<think>Hm.</think><b>3</b>")
    asked = pd.DataFrame({"question": ["What is 1 plus 1?", "What is 2 plus 1?"], "answer": [2, 3]})
    results = package.evaluate(asked, [f"m@{server.url}", lambda question: "2"], output="out.json")
    frame = results.to_dataframe().sort_values(["answerer", "question"])
    assert frame[["answerer", "answer", "expected", "passed"]].to_numpy().tolist() == [
        ["lambda", "2", "2", True],
        ["lambda", "2", "3", False],
        ["m", "<b>3</b>", "2", False],
        ["m", "<b>3</b>", "3", True],
    ]
    for shown in (results._repr_html_(), results.report()._repr_html_()):
        assert "<td>50.0%</td>" in shown
    assert "&lt;b&gt;3" in results._repr_html_()


def test_python_takes_a_benchmark_with_messages_and_names_a_wrong_setting(folder, server):
    benchmark = Benchmark.create("chats")
    turns = [{"role": "system", "content": "Add."}, {"role": "user", "content": "What is 1 plus 1?"}]
    template = "class Answer(BaseAnswer):\n    a: bool = VerifiedField('2', True, TraceContains(substring='is 2'))"
    benchmark.add_question(turns, "2", template)
    assert package.evaluate(benchmark, f"m@{server.url}")[0].template.verify_result
    assert server.requests[0].body["messages"] == turns
    with pytest.raises(InputError, match='Did you mean "replicate_count"'):
        package.evaluate(benchmark, f"m@{server.url}", replicates_count=2)
