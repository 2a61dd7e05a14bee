"""A small real model on a real server. It needs llama.cpp, and SmolLM2-360M-Instruct in the file JUDGE_GGUF."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from karenina.importing import import_table
from tests.support.model_server import text
from tests.support.runs import config, model, wait_for

QUIZ = [
    ("What port does HTTPS use?", "443", "HTTPS uses port 443 by default.", "passed"),
    ("Who wrote Emma?", "Austen", "The novel was written by Jane Austen.", "passed"),
    ("What is the capital of Peru?", "Lima", "The capital of Peru is Cusco.", "wrong"),
    ("How many legs has a spider?", "eight", "A spider has 6 legs.", "wrong"),
]
BY_HAND = (
    "class Answer(BaseAnswer):\n"
    '    city: str = VerifiedField(description="The city", ground_truth="Oslo", '
    'verify_with=ContainsAny(substrings=["Oslo"]))\n'
)


@contextmanager
def llama_server(*options):
    if not (os.environ.get("JUDGE_GGUF") and shutil.which("llama-server")):
        pytest.skip("llama-server or JUDGE_GGUF is missing")
    log = Path("llama.log")
    # One thread, since llama.cpp's spin while they wait for each other, and other tests share the cores.
    command = ["llama-server", "-m", os.environ["JUDGE_GGUF"], "--host", "127.0.0.1", "--port", "0", "-t", "1"]
    with log.open("w") as output, subprocess.Popen([*command, *options], stdout=output, stderr=output) as process:
        try:
            yield SimpleNamespace(url=wait_for(lambda: re.search(r"listening on (http://[\d.:]+)", log.read_text()))[1])
        finally:
            process.kill()


@pytest.fixture
def llama(folder):
    with llama_server("-c", "1024") as running:
        yield running


def test_a_real_judge_reads_sentences(folder, server, llama):
    Path("quiz.csv").write_text("id,question,answer\n" + "".join(f"{n},{q},{a}\n" for n, (q, a, *_) in enumerate(QUIZ)))
    benchmark = import_table("quiz.csv")
    benchmark.add_question("What is the capital of Norway?", "Oslo", BY_HAND, question_id="hand")
    replies = {question: reply for question, _, reply, _ in QUIZ}
    server.script = lambda request: text(replies.get(request.body["messages"][-1]["content"], "The capital is Oslo."))

    rows = benchmark.run_verification(config(server, judges=[model(llama, "smol", temperature=0)], async_enabled=False))
    # This judge may well make up a city, which must not count against the answer.
    by_hand = "passed" if "Oslo" in str(rows[-1].template.parsed_llm_response) else "unscored"
    assert [row.outcome for row in rows] == [*(outcome for *_, outcome in QUIZ), by_hand]
    assert sum(row.decided_by == "reading" for row in rows) >= 2


@pytest.mark.slow
def test_slots_that_overflow_their_shared_cache_are_an_overload(folder):
    # Each call fits alone, and no three of them together.
    Path("t.csv").write_text("question,answer\n" + "".join(f"{f'{n} ' * 70}What is 1 plus 1?,2\n" for n in range(4)))
    with llama_server("-c", "512", "-np", "4", "--kv-unified") as llama:
        smol = model(llama, "smol", max_tokens=24, extra_kwargs={"ignore_eos": True})
        patient = {"rate_limit": {"max_attempts": 5, "backoff_min": 0.1, "backoff_max": 1}}
        rows = import_table("t.csv").run_verification(
            config(llama, [smol], (), async_max_workers="auto", retry_policy=patient)
        )
    assert "Context size has been exceeded" in Path("llama.log").read_text()
    assert [row.outcome in ("passed", "wrong") for row in rows] == [True] * 4
