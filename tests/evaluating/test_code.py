"""Replies that are code, run against their tests in the real sandbox."""

import json
import shutil
from pathlib import Path

import pytest

import karenina as package
from karenina import Benchmark
from karenina.exceptions import InputError
from karenina.importing import import_table
from tests.support.runs import karenina, rows
from tests.support.sheets import write_lines

pytestmark = pytest.mark.usefixtures("folder")
sandboxed = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")

RIGHT = "def add(a, b):\n    return a + b\n"
TESTS = "assert add(1, 2) == 3"
STUB = 'from operator import add as plus\n\n\ndef add(a, b):\n    """The sum."""\n'
CHECK = "def check(candidate):\n    assert candidate(1, 2) == 3\n"


def reasons(*replies, **columns):
    """Why each reply failed, or None."""
    usual = columns or {"question": "Write add(a, b).", "tests": TESTS}
    records = [usual | {"id": f"{n:02}", "reply": reply} for n, reply in enumerate(replies)]
    results = sorted(package.evaluate(records, response_columns="reply"), key=lambda row: row.metadata.question_id)
    assert {row.outcome for row in results} <= {"passed", "wrong"}
    return [row.metadata.failure and row.metadata.failure.reason for row in results]


@sandboxed
def test_human_eval_passes_with_its_own_solutions_and_fails_without(samples):
    source = samples / "published" / "HumanEval.jsonl.gz"
    karenina(
        "verify", source, "--response-column", "canonical_solution", "--response-column", "prompt", "-o", "out.json"
    )
    passes = [row["metadata"]["answering"]["model_name"] for row in rows() if row["template"]["verify_result"]]
    assert passes == ["canonical_solution"] * 164


@sandboxed
def test_code_is_found_however_it_is_wrapped():
    replies = [
        RIGHT,
        f"Here it is:\n```python\n{RIGHT}```\nUse it so:\n```python\nprint(add(int(input()), 2))\n```",
        f"1. The code:\n   ```\n   {RIGHT.replace('    ', '       ')}   ```",
        f"```python\nimport math\n```\nThen:\n```py\n{RIGHT.replace('a + b', 'math.fsum([a, b])')}```",
        f"```python\ndef add(a, b:\n```\nSorry:\n```python\n{RIGHT}```",
        f"Sure, this works:\n\n{RIGHT}\nIt returns the sum.",
        f"<think>```python\ndef add(a, b): return 0\n```\n</think>\n```python\n{RIGHT}",
        f"{RIGHT}\nif __name__ == '__main__':\n    print(add(*input()))",
        f"```python\r\n{RIGHT}\ndef test_add():\n    assert False\n```\n```bash\npytest\n```",
        f"from threading import Thread\nThread(target=__import__('time').sleep, args=[99]).start()\n{RIGHT}",
        f"```python\nZERO = 0\n```\n```python\n{RIGHT.replace('a + b', 'a + b + ZERO')}```\n```python\na = add(c)\n```",
        f"```python\n{RIGHT}```\n```python\nimport absent\ndef test_add():\n    pass\n```",
        f"```python\n{RIGHT}print(add(int(input()), 1))\n```",
        "Use `def add(a, b): return a + b` for that.",
    ]
    assert reasons(*replies) == [None] * len(replies)


@sandboxed
def test_a_function_may_be_completed_or_written_whole():
    replies = ["    return plus(a, b)", "c = a\nreturn c + b", "```python\n    if a:\n        return a + b\n```"]
    replies += ["def add(a, b): return plus(a, b)", "return a - b"]
    found = reasons(*replies, prompt=STUB, test=CHECK, entry_point="add")
    assert found == [None] * 4 + ["a test failed: assert candidate(1, 2) == 3"]


@sandboxed
def test_code_that_misbehaves_is_wrong_with_its_reason():
    expected = {
        "import os; os._exit(0)": "exited with code 0 before the tests had finished",
        "import sys; sys.exit(0)": "exited before the tests had finished",
        "x = bytearray(10 * 2**30)": "needed more than 2,048 MB",
        "while True: print('x' * 10**6)": "printed or wrote more than 16 MB",
        "import os\nwhile True: os.fork()": "PermissionError",
        "import ctypes; ctypes.string_at(0)": "before the tests had finished",
        "def add(a, b): return a / 0": "ZeroDivisionError: division by zero, in the test: assert add(1, 2) == 3",
        "def add(a, b:": "syntax error",
    }
    found = reasons(*(RIGHT + code for code in expected), "I cannot help with that.", RIGHT)
    for words, reason in zip([*expected.values(), "holds no code"], found, strict=False):
        assert words in reason
    assert found[-1] is None


@sandboxed
def test_code_that_hangs_is_stopped():
    benchmark = Benchmark.create("hangs")
    check = f"PassesTests(tests={TESTS!r}, seconds=1)"
    for reply in ("while True: pass", "import time; time.sleep(600)"):
        template = f"class Answer(BaseAnswer):\n    works: bool = VerifiedField('It works', True, {check})"
        benchmark.add_question(reply, "", template, custom_metadata={"reply": RIGHT + reply})
    results = package.evaluate(benchmark, response_columns="reply")
    assert [row.metadata.failure.reason for row in results] == ["the code ran for more than 1 s"] * 2


@sandboxed
def test_code_has_no_network_keys_or_files_and_leaves_nothing_for_the_next(server, folder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    Path("mine.txt").write_text("mine")
    tries = [
        f"import socket; socket.create_connection(('127.0.0.1', {server.url.rpartition(':')[2]}))",
        "import os; os.environ['OPENAI_API_KEY']",
        f"open({str(folder / 'mine.txt')!r})",
        f"open({package.__file__!r}.replace('karenina/__init__.py', 'README.md'))",
        "import os; open(os.__file__, 'a')",
        "open('/new', 'w')",
    ]
    assert all(reason.startswith("the code raised") for reason in reasons(*(RIGHT + code for code in tries)))
    assert reasons(*(f"{RIGHT}open('left', 'x')  # {n}" for n in range(6))) == [None] * 6


@sandboxed
@pytest.mark.parametrize(
    "tests",
    [
        f"def test_add():\n    {TESTS}",
        f"class TestAdd:\n    def test_it(self):\n        {TESTS}",
        f"async def test_add():\n    {TESTS}",
        f"def verify():\n    {TESTS}",
        f"if __name__ == '__main__':\n    {TESTS}",
        f"from solution import add\n{TESTS}",
        json.dumps(["assert add(0, 0) == 0", TESTS]),
        "import unittest\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual(add(1, 2), 3)\n"
        "unittest.main()",
        "import unittest\nclass T(unittest.TestCase):\n    @unittest.skip('later')\n    def test_a(self): assert 0\n"
        f"    def test_b(self):\n        with self.subTest():\n            {TESTS}",
        f"class Base:\n    def test_it(self):\n        {TESTS}\nclass TestAdd(Base): pass",
        "class AddTests:\n    def setup_method(s): s.n = 3\n    def test_it(s):\n        assert add(1, 2) == s.n",
        "def eq(a, b):\n    assert a == b\ndef check():\n    eq(add(1, 2), 3)",
        "def check():\n    if add(1, 2) != 3:\n        raise AssertionError",
    ],
)
def test_tests_in_any_style_really_run(tests):
    right, wrong = reasons(RIGHT, RIGHT.replace("+", "-"), question="Write add.", tests=tests)
    assert (right, wrong[:13]) == (None, "a test failed")


@sandboxed
def test_tests_that_reach_no_check_pass_nothing():
    record = {"question": "Write add.", "tests": f"class Cases:\n    def first(self):\n        {TESTS}", "reply": RIGHT}
    [row] = package.evaluate([record], response_columns="reply")
    assert (row.outcome, "ran no check" in row.metadata.failure.reason) == ("unscored", True)


@sandboxed
def test_mbpp_imports_as_it_is():
    task = {"text": "Write a function to sum two.", "code": RIGHT.replace("\n", "\r\n"), "task_id": 11}
    task |= {"test_setup_code": "one = add(0, 1)", "test_list": ["assert add(one, 2)==3", "assert add(2, 2)==4"]}
    [question] = import_table(write_lines("mbpp.jsonl", task | {"challenge_test_list": []}))
    assert (question["id"], question["custom_metadata"]) == ("11", None)
    assert question["question"].endswith("such as:\nassert add(one, 2)==3")
    assert package.evaluate("mbpp.jsonl", lambda question: RIGHT)[0].outcome == "passed"


@pytest.mark.parametrize("tests", [CHECK, "def test_add(tmp_path):\n    assert 0", "assert (", "print(add(1, 2))"])
def test_tests_that_would_check_nothing_are_refused(tests):
    with pytest.raises(InputError, match="line 1: its tests"):
        import_table(write_lines("q.jsonl", {"question": "Write add.", "tests": tests}), tests_column="tests")


def test_without_a_sandbox_nothing_is_called(server, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    sheet = write_lines("q.jsonl", {"question": "Write add.", "tests": TESTS})
    assert "apt install bubblewrap" in karenina("verify", sheet, "--model", f"m@{server.url}", code=1).stderr
    assert server.calls() == 0
