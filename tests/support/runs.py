"""Benchmarks of sums, presets for the scripted server, and the real command."""

import io
import json
import logging
import os
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from karenina import Benchmark
from karenina.cli.app import main
from karenina.schemas import ModelConfig, VerificationConfig

COMMAND = [str(Path(sys.executable).with_name("karenina"))]
QUICK = {"max_attempts": 2, "backoff_min": 0.01, "backoff_max": 0.05}
QUICK_RETRIES = dict.fromkeys(["connection", "timeout", "rate_limit", "server_error"], QUICK)


def sum_template(total):
    return (
        "class Answer(BaseAnswer):\n"
        f'    total: int = VerifiedField(description="The sum", ground_truth={total}, verify_with=NumericExact())\n'
    )


def sums(count, path=None):
    """Question `q<n>` asks for n plus 1."""
    benchmark = Benchmark.create("sums")
    for n in range(count):
        benchmark.add_question(f"What is {n} plus 1?", str(n + 1), sum_template(n + 1), question_id=f"q{n}")
    if path:
        benchmark.save(path)
    return benchmark


def model(server, name, **settings):
    return {"id": name, "model_name": name, "interface": "openai_endpoint", "endpoint_base_url": server.url} | settings


def settings(server, answerers=("adder",), judges=("judge",), **others):
    def listed(models):
        return [model(server, item) if isinstance(item, str) else item for item in models]

    base = {"answering_models": listed(answerers), "parsing_models": listed(judges), "retry_policy": QUICK_RETRIES}
    return base | others


def config(server, answerers=("adder",), judges=("judge",), **others):
    return VerificationConfig(**settings(server, answerers, judges, **others))


def offline(name, **settings):
    """A model that has no key, so calling it is an error."""
    return ModelConfig(id=name, model_name=name, model_provider="openai", **settings)


def preset(server, answerers=("adder",), judges=("judge",), path="preset.json", **others):
    Path(path).write_text(json.dumps({"config": settings(server, answerers, judges, **others)}))
    return path


def verify_arguments(*more, output="out.json"):
    return ["verify", "sums.jsonld", "--preset", "preset.json", "--output", output, *more]


def karenina(*arguments, code=0, as_process=False, entries="", shows_tracebacks=False, **options):
    """Run the command to its end, and check its exit code. `.said` is stdout and stderr together.

    It runs in this process, which has the imports loaded, unless it needs Ray or `options` for a process of its own.
    """
    words = [*COMMAND, *map(str, arguments)]
    if as_process or options or "ray" in words:
        done = subprocess.run(words, capture_output=True, text=True, input=entries, **options)
    else:
        done = _in_this_process(words, entries)
    done.said = done.stdout + done.stderr
    assert shows_tracebacks or "Traceback" not in done.said, done.said
    assert done.returncode == code, done.said
    return done


def _in_this_process(words, entries):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace", write_through=True) for _ in range(2))
    logger = logging.getLogger("karenina")
    level = logger.level
    with (
        mock.patch.multiple(sys, argv=words, stdin=io.StringIO(entries), stdout=out, stderr=err),
        mock.patch.object(logger, "handlers", []),
        mock.patch.dict(os.environ),
        pytest.raises(SystemExit) as ending,
    ):
        main()
    logger.setLevel(level)
    return subprocess.CompletedProcess(
        words, ending.value.code or 0, *(s.buffer.getvalue().decode() for s in (out, err))
    )


@contextmanager
def start(*arguments, command=COMMAND, **options):
    """The command, running. It does not outlast the block."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*command, *map(str, arguments)], text=True, **streams, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def export(path="out.json"):
    return json.loads(Path(path).read_text())


def rows(path="out.json"):
    return export(path)["results"]


def check_whole(document, triples):
    """One row for each triple, and all judges of a unit on the same answer."""
    assert document["metadata"]["job_summary"]["is_complete"]
    seen, tags = Counter(), defaultdict(set)
    for row in document["results"]:
        about = row["metadata"]
        unit = about["question_id"], about["answering"]["model_name"], about["replicate"]
        seen[unit, about["parsing"]["model_name"]] += 1
        tags[unit].add(tuple(re.findall(r"\[ref:\d+\]", row["template"]["raw_llm_response"])))
    assert (len(seen), set(seen.values())) == (triples, {1})
    assert all(len(found) == 1 for found in tags.values())
