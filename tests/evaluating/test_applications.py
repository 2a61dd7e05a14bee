"""A user's own function or endpoint as an answerer."""

import json
import pickle
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

import karenina as package
from karenina.exceptions import InputError
from karenina.models import applications
from karenina.schemas.config.functions import LiveFunction
from tests.support.model_server import raw, status
from tests.support.runs import QUICK_RETRIES, karenina, preset, rows, start, wait_for
from tests.support.sheets import ADDER, outcomes

ASKED = "def note(question):\n    with open('asked', 'a') as file:\n        print(question, file=file)\n"


@pytest.fixture(autouse=True)
def _quick_retries(folder):
    Path("quick.json").write_text(json.dumps({"config": {"retry_policy": QUICK_RETRIES}}))


def verify(*flags, code=0):
    return karenina("verify", "quiz.csv", "--preset", "quick.json", *flags, code=code, shows_tracebacks=True)


def answers():
    return sorted(row["template"]["trace_messages"][0]["content"] for row in rows("quiz-results.json"))


def asked():
    return Path("asked").read_text().splitlines() if Path("asked").exists() else []


def test_a_function_gets_what_it_asks_for_and_never_the_truth():
    Path("quiz.csv").write_text(
        "id,question,answer,solution,Wrong answers,goldLabel,answer_idx,user,old\n7,1+1?,2,1+1=2,3,2,1,ann,2\n"
    )
    Path("app.py").write_text("import json\nasync def f(text, metadata, *, messages): return json.dumps(locals())")
    verify("--model", "app.py:f", "--system-prompt", "Add.", "--response-column", "old")
    assert json.loads(answers()[1]) == {
        "text": "1+1?",
        "messages": [{"role": "system", "content": "Add."}, {"role": "user", "content": "1+1?"}],
        "metadata": {"id": "7", "keywords": [], "user": "ann"},
    }


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_function_that_blocks_does_not_stall_the_other_answerers(quiz, server, kind):
    Path("app.py").write_text(
        f"import os, time\n{kind} f(q):\n    while not os.path.exists('go'): time.sleep(0.01)\n    return 1"
    )
    server.script = lambda request: Path("go").touch() if request.number == 3 else None
    verify("--model", "app.py:f", "--model", f"m@{server.url}", "--async-workers", 8)
    assert outcomes()["m"] == [True] * 4


def test_two_versions_keep_their_own_modules(quiz):
    for version in ("1", "2"):
        Path(f"v{version}/lib").mkdir(parents=True)
        Path(f"v{version}/lib/__init__.py").write_text("from .value import VALUE")
        Path(f"v{version}/lib/value.py").write_text(f"VALUE = {version}")
        Path(f"v{version}/my-app.py").write_text("def answer(question):\n    import lib\n    return lib.VALUE")
    verify("--model", "v1/my-app.py:answer", "--model", "v2/my-app.py:answer")
    assert answers() == ["1"] * 4 + ["2"] * 4


def test_a_node_that_lacks_the_files_gets_them(quiz, monkeypatch):
    Path("shop").mkdir()
    Path("shop/__init__.py").touch()
    Path("shop/sums.py").write_text(ADDER)
    Path("shop/bot.py").write_text(
        "from . import sums\ndef answer(q): return 'The answer is ' + sums.answer(q) + '. ' + __file__"
    )
    monkeypatch.setattr(applications, "_is_here", lambda _: False)
    verify("--model", "shop.bot:answer")
    assert all("karenina-function-" in answer for answer in answers())


def test_an_exception_is_shown_once_and_leaves_its_rows_pending(quiz, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2hunter2")
    fails = "    if os.path.exists('down') and '0' not in q: raise KeyError(q + os.environ['SHOP_TOKEN'])\n"
    Path("app.py").write_text(f"import os\n{ASKED}{ADDER}\ndef f(q):\n    note(q)\n{fails}    return answer(q)")
    Path("down").touch()
    said = verify("--model", "app.py:f", code=1).said
    assert said.count("Traceback") == 1
    assert 'app.py", line 13, in f' in said
    assert "3 still pending" in said
    assert "hunter2" not in said + Path("quiz-results.json.results.jsonl").read_text()
    assert len(asked()) == 1 + 3 * 3
    Path("down").unlink()
    verify("--model", "app.py:f")
    assert (outcomes(), len(asked())) == ({"app.py:f": [True] * 4}, 13)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("import no_such_package\ndef f(q): ...", "No module named 'no_such_package'"),
        ("def f(q, context): ...", 'it has the parameter "context"'),
        ("def f(q): ...", "it returned None. Return the answer as text."),
        ("import os\ndef f(q): os._exit(3)", "its process exited with code 3"),
        ("import sys\nasync def f(q): sys.exit(3)", "SystemExit: 3"),
    ],
)
def test_mending_a_function_that_never_worked_keeps_the_other_answers(quiz, server, body, message):
    Path("app.py").write_text(body)
    flags = ["--model", "app.py:f", "--model", f"m@{server.url}"]
    assert message in verify(*flags, code=1).said
    Path("app.py").write_text(f"{ADDER}\nf = answer")
    verify(*flags)
    assert (outcomes(), server.calls()) == ({"app.py:f": [True] * 4, "m": [True] * 4}, 4)


@pytest.mark.parametrize("edited", ["app.py", "helper.py"])
def test_an_edit_refuses_a_resume_unless_the_function_is_asked_again(quiz, server, edited):
    Path("helper.py").write_text("VALUE = 1\n")
    Path("app.py").write_text("from helper import VALUE\ndef f(q): return VALUE / ('3' not in q)\n")
    flags = ["--model", "app.py:f", "--model", f"m@{server.url}"]
    verify(*flags, code=1)
    Path(edited).write_text("VALUE = 2\ndef f(q): return VALUE\n")
    assert "its code was edited" in verify(*flags, code=1).stderr
    assert "--rerun-edited" in karenina("verify", "--resume", "quiz-results.json.state", code=1).stderr
    for value in (2, 3):
        Path("app.py").write_text(f"def f(q): return {value}")
        verify(*flags, "--rerun-edited")
        assert outcomes()["app.py:f"] == [n + 1 == value for n in range(4)]
    assert server.calls() == 4
    assert len(list(Path().glob("quiz-results*.json"))) == 2


def test_a_finished_run_asks_its_function_again_and_keeps_the_models_rows(quiz, server):
    Path("app.py").write_text("def f(question): return open('reply').read()")
    for reply, flags in (("1", []), ("2", ["--rerun-edited"]), ("3", ["--questions", "1-3"])):
        Path("reply").write_text(reply)
        verify("--model", "app.py:f", "--model", f"m@{server.url}", *flags)
        said = {
            row["template"]["raw_llm_response"][-1]
            for row in rows("quiz-results.json")
            if "app" in str(row["metadata"])
        }
        assert (said, server.calls()) == ({reply}, 4)


def test_a_callable_counts_as_edited_when_what_it_uses_is():
    def digest(source):
        names = {"__name__": "__main__", "partial": partial}
        exec(source, names)
        before = LiveFunction(names["bot"]).digest
        names["bot"]("A question?")
        assert LiveFunction(names["bot"]).digest == before
        return before

    for source in (
        "def helper(q): return 'old'\ndef bot(q): return helper(q)",
        "PROMPT, calls, seen = 'old', 0, []\ndef bot(q):\n    global calls\n    calls += 1\n    seen.append(PROMPT)",
        "bot = (lambda reply: lambda q: reply)('old')",
        "bot = partial(lambda q, reply: reply, reply='old')",
        "class Bot:\n    def __init__(self, text): self.text = text\n    def ask(self, q): pass\nbot = Bot('old').ask",
    ):
        assert digest(source) == digest(f"unused = 1\n{source}") != digest(source.replace("old", "new"))


def test_a_dry_run_does_not_run_the_function(quiz):
    Path("app.py").write_text(f"open('ran', 'w')\n{ADDER}")
    assert "4 calls ahead" in verify("--model", "app.py:answer", "--dry-run").stdout
    assert not Path("ran").exists()


def test_a_budget_holds_beside_a_function(quiz):
    Path("app.py").write_text(ADDER)
    assert "not counted towards max_cost" in verify("--model", "app.py:answer", "--max-cost", 1).stderr


def test_a_callable_keeps_its_limit_and_is_resumed(quiz):
    lock, calls, outages = threading.Lock(), [], ["3"]

    def answer(question):
        assert lock.acquire(blocking=False)
        calls.append(question)
        lock.release()
        return 1 / (question[8] not in outages)

    settings = {"output": "out.json", "async_max_workers": 1, "retry_policy": {"server_error": {"max_attempts": 0}}}
    assert len(package.evaluate(quiz, answer, **settings).errors) == 1
    assert "Resume from Python" in karenina("verify", "--resume", "out.json.state", code=1).stderr
    with pytest.raises(InputError, match="cannot be sent to Ray"):
        package.evaluate(quiz, answer, engine="ray", **settings)
    outages.clear()
    assert (package.evaluate(quiz, answer, **settings).errors, len(calls)) == (None, 5)


def test_a_callable_takes_its_module_along(folder, monkeypatch):
    Path("own_bot.py").write_text(ADDER)
    monkeypatch.syspath_prepend(folder)
    model = package.benchmark.ModelConfig(interface="function", function=__import__("own_bot").answer)
    packed = pickle.dumps(model)
    Path("own_bot.py").unlink()
    del sys.modules["own_bot"]
    assert pickle.loads(packed).function.call("1 and 2") == "3"


def endpoint(server, **settings):
    own = {"id": "shop", "interface": "http", "endpoint_base_url": f"{server.url}/ask"}
    own |= {"http_body": {"q": "{question}"}, "http_reply_path": "data.replies[0].text"}
    return ["--preset", preset(server, [own | settings], [])]


def adding(request):
    total = sum(int(word.strip("?")) for word in request.body["q"].split() if word[0].isdigit())
    return raw(json.dumps({"data": {"replies": [{"text": f"It is {total}."}]}}))


def test_an_endpoint_gets_values_and_its_key(server, monkeypatch):
    question = 'Say "hi", \\n {topic} ${HOME}\nWhat is 1 plus 1?'
    Path("quiz.json").write_text(json.dumps([{"question": question, "answer": 2, "user": 5}]))
    body = {"q": "{question}", "more": [{"user": "{user}", "chat": "{messages}", "k": 3, "style": "in {full} words"}]}
    flags = endpoint(server, http_body=body, http_headers={"Authorization": "Bearer ${SHOP_KEY}"})
    assert "needs the environment variable SHOP_KEY" in karenina("verify", "quiz.json", *flags, code=1).stderr
    monkeypatch.setenv("SHOP_KEY", "hunter2hunter2")
    server.script = lambda request: status(503, "bad key hunter2hunter2")
    said = karenina("verify", "quiz.json", *flags, "--progressive-save", code=1).said
    assert "hunter2" not in said + "".join(path.read_text() for path in Path().glob("quiz-results*"))
    server.script = adding
    karenina("verify", "--resume", "quiz-results.json.state")
    last, chat = server.requests[-1], [{"role": "user", "content": question}]
    assert last.body == {"q": question, "more": [{"user": 5, "chat": chat, "k": 3, "style": "in {full} words"}]}
    assert (last.path, last.headers["authorization"]) == ("/ask", "Bearer hunter2hunter2")
    assert outcomes() == {"shop": [True]}


def test_a_wrong_reply_path_names_the_right_one(quiz, server):
    server.script = adding
    said = karenina("verify", quiz, *endpoint(server, http_reply_path="answer"), "--no-async", code=1).said
    assert said.count('no text at "answer". Set "http_reply_path" to one of "data.replies[0].text".') == 1
    assert server.calls() == 1


@pytest.mark.parametrize(
    ("reply", "code", "said"),
    [
        ({"answer": None}, 0, "gave no answer 4 times"),
        ({"answer": None, "error": "overloaded"}, 1, "4 still pending"),
    ],
)
def test_an_empty_answer_is_wrong_and_an_outage_is_not(quiz, server, reply, code, said):
    server.script = lambda request: raw(json.dumps(reply))
    assert said in karenina("verify", quiz, *endpoint(server, http_reply_path="answer"), code=code).stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"http_body": {"q": "Please: {question}"}}, 'Make "{question}" its whole value'),
        ({"http_body": {"q": "hello"}}, 'needs an "http_body" with the question'),
        ({"http_body": {"q": "{question}", "api_key": "abc"}}, 'Send it in "http_headers"'),
        ({"http_body": {"q": "{qestion}"}}, 'Did you mean "question"?'),
        ({"http_headers": {"X-Key": "$SHOP_KEY"}}, "Write ${SHOP_KEY}"),
        ({"http_reply_path": "$.a["}, "should be a JMESPath"),
    ],
)
def test_a_slip_in_an_endpoint(quiz, server, settings, message):
    assert message in karenina("verify", quiz, *endpoint(server, **settings), code=1).stderr
    assert server.calls() == 0


def test_every_kind_of_answerer_survives_a_kill(server):
    Path("quiz.csv").write_text(
        "question,answer,old\n" + "".join(f"What is {n} plus 1?,{n + 1},1\n" for n in range(30))
    )
    waits = "    while os.path.exists('hold') and len(open('asked').readlines()) > 10: time.sleep(0.01)\n"
    Path("app.py").write_text(f"import os, time\n{ASKED}{ADDER}\ndef f(q):\n    note(q)\n{waits}    return answer(q)")
    Path("hold").touch()
    server.script = lambda request: None if request.model else adding(request)
    server.holds = lambda request: server.calls(request.model) > 10
    kinds = ["--model", "app.py:f", "--model", "shop", "--model", f"m@{server.url}", "--response-column", "old"]
    command = ["verify", "quiz.csv", *endpoint(server), *kinds, "--async-workers", 6]
    journal = Path("quiz-results.json.answers.jsonl")

    def saved(interface):
        lines = map(json.loads, journal.read_text().split("\n")[:-1]) if journal.exists() else ()
        return sum(line["unit"][1].startswith(interface) for line in lines)

    interfaces = ("function", "http", "openai_endpoint")
    with start(*command) as run:
        wait_for(lambda: all(map(saved, interfaces)) or run.poll() is not None)
        run.kill()
    wait_for(lambda: not server.in_flight)
    kept, server.holds, server.requests = list(map(saved, interfaces)), None, []
    Path("hold").unlink()
    Path("asked").unlink()
    karenina(*command)
    assert [len(asked()), server.calls(""), server.calls("m")] == [30 - count for count in kept]
    assert [sum(outcomes()[name]) for name in ("app.py:f", "shop", "m", "old")] == [30, 30, 30, 1]
