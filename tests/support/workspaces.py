"""A benchmark whose answerer works in a folder, and whose judges know only what they read there."""

import re
from pathlib import Path

from karenina import Benchmark
from karenina.schemas import Question
from tests.support.model_server import Said, text, use
from tests.support.runs import model, preset, sum_template

ORIGINAL = {"task/notes.txt": "to do", "task/data/kept.txt": "unchanged"}
PRODUCED = {"out/result.txt", "notes.txt"}


def deep(server, name, **settings):
    return model(server, name, interface="langchain_deep_agents", model_provider="openai", **settings)


def tasks(count, path="sums.jsonld", workspace="task"):
    for name, content in ORIGINAL.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    benchmark = Benchmark.create("tasks")
    for n in range(count):
        question = Question(question=f"What is {n} plus 1?", raw_answer=str(n + 1), workspace_path=workspace)
        benchmark.add_question(question, answer_template=sum_template(n + 1), question_id=f"q{n}")
    benchmark.save(path)
    return benchmark


def agentic_preset(server, judges=("judge",), **others):
    return preset(
        server, [deep(server, "writer")], [deep(server, name) for name in judges], agentic_parsing=True, **others
    )


def working(request):
    if request.model.startswith("judge"):
        if not request.tools:
            return None
        if not request.tool_results:
            return use("read_file", file_path="/out/result.txt")
        found = re.search(r"The sum is \d+", request.tool_results[-1])
        return text(found[0] if found else "There is no result.")
    if request.tool_results:
        return text(f"Done. [ref:{request.number}]")
    a, b = re.search(r"What is (\d+) plus (\d+)", request.prompt).groups()
    written = {"out/result.txt": f"The sum is {int(a) + int(b)}", "out/run.log": "noise", "out/__pycache__/x.txt": "x"}
    calls = [("write_file", {"file_path": f"/{name}", "content": content}) for name, content in written.items()]
    calls.append(("edit_file", {"file_path": "/notes.txt", "old_string": "to do", "new_string": "done"}))
    return Said(None, tool_calls=tuple(calls))


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}
