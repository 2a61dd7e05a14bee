"""`python -m tests.released.record` runs karenina, and keeps a small file of each format that it writes.

They go to a folder named after the release, such as `1.0`. Once that is out, its folder must never change.
"""

import argparse
import json
import os
import shutil
import signal
import tempfile
from contextlib import chdir
from pathlib import Path

from pydantic import BaseModel

from karenina import Benchmark, __version__
from karenina.benchmark import DBSink, ResultsIOManager
from karenina.schemas import (
    AgenticRubricTrait,
    CallableRubricTrait,
    DynamicRubric,
    LLMRubricTrait,
    MetricRubricTrait,
    Question,
    RegexRubricTrait,
    Rubric,
)
from tests.conftest import FOREIGN
from tests.support.batch_server import BatchServer
from tests.support.model_server import hang, text
from tests.support.runs import config, karenina, model, preset, start, sum_template, sums, wait_for
from tests.support.scenarios import characters, holding, pushback
from tests.support.workspaces import agentic_preset, tasks, working

STAND_IN = "/recorded"
"""What the files say in place of the folder that they were made in, which a later reader does not have either."""

HAND_WRITTEN = """class Answer(BaseAnswer):
    total: int = Field(description="The sum")

    def ground_truth(self):
        self.correct = {"total": 2}
        self.regex = {"says_sum": {"pattern": "sum", "expected": "sum", "match_type": "contains"}}

    def verify(self):
        return self.total == self.correct["total"]
"""


class Steps(BaseModel):
    count: int


def write_checkpoint():
    benchmark = Benchmark.create("sums", "Sums, with a trait of each type", "1.2.3", "Zoë")
    benchmark.set_custom_property("licence", {"name": "CC0"})
    first = Question(question="What is 0 plus 1?", raw_answer="1", keywords=["easy", "größe"])
    about = {
        "author": {"name": "Ada"},
        "sources": [{"title": "Arithmetic"}],
        "custom_metadata": {"level": 1},
        "few_shot_examples": [{"question": "What is 5 plus 5?", "answer": "10"}],
        "answer_notes": "A whole number",
    }
    benchmark.add_question(first, answer_template=sum_template(1), question_id="q0", **about)
    benchmark.add_question("What is 1 plus 1?", "2", HAND_WRITTEN, "q1")
    benchmark.add_question("What is 2 plus 1?", "3", sum_template(3), "q2")
    draft = Question(question="Tidy the notes.", raw_answer="done", workspace_path="task")
    benchmark.add_question(draft, question_id="draft", finished=False)

    tones = {"plain": "No ornament", "florid": "Much ornament"}
    traits = [
        LLMRubricTrait(name="clear", description="Is it clear?", kind="boolean"),
        LLMRubricTrait(name="depth", description="How deep is it?", kind="score", max_score=9),
        LLMRubricTrait(name="tone", description="What is its tone?", kind="literal", classes=tones),
        RegexRubricTrait(name="cites", pattern=r"\[REF:\d+\]", case_sensitive=False),
        # A built-in is pickled by its name, so every version of Python can load it.
        CallableRubricTrait.from_callable("ascii", str.isascii, "boolean"),
    ]
    benchmark.set_global_rubric(Rubric.from_traits(traits))
    benchmark.set_global_dynamic_rubric(
        DynamicRubric.from_traits([RegexRubricTrait(name="digits", summary="numbers", pattern=r"\d")])
    )
    own = {
        "q0": LLMRubricTrait(name="steps", description="Count the steps.", kind=Steps),
        "q1": MetricRubricTrait(name="coverage", metrics=["recall"], tp_instructions=["Gives the sum"]),
        "draft": AgenticRubricTrait(name="tidy", description="Are the notes tidy?", kind="boolean", max_turns=3),
    }
    for question_id, trait in own.items():
        benchmark.add_question_rubric_trait(question_id, trait)
    benchmark.save("sums.jsonld")


def write_preset(server):
    adder = model(server, "adder", temperature=0.5, system_prompt="Add.")
    config(server, [adder], evaluation_mode="template_and_rubric", async_max_workers=3).save_preset(
        "preset", "One answerer and one judge", presets_dir="."
    )


def write_results(server):
    server.script = _reply
    karenina(*_verify("results.json"))
    karenina("export", "results.json", "results.csv")
    karenina("export", "results.json", "results.parquet")
    results, benchmark = ResultsIOManager.load_result_set_from_json("results.json"), Benchmark.load("sums.jsonld")
    benchmark.store_verification_results(results)
    for name in ("rows.json", "rows.csv"):
        benchmark.export_verification_results_to_file(name, global_rubric=benchmark.get_global_rubric())
    results.to_replay_store().save("replay.json")
    DBSink("results.sqlite", "sums", run_id="first", templates=benchmark.get_finished_templates()).store(results)


def write_journal(server):
    """q0 has its row, q1 has only its answer, and q2 has nothing."""
    stalled = {"adder": "2 plus", "judge": "1 plus"}
    server.script = lambda request: hang() if stalled[request.model] in request.prompt else _reply(request)
    _interrupt("interrupted.json", rows=1, answers=2)


def write_agentic_run(server):
    """q0 is captured by a complete run. In the next, q1's answer has changed its workspace and awaits its judge."""
    tasks(2)
    agentic_preset(server, workspace_output_mode="produced")
    server.script = working
    karenina(*_verify("results.json"), "--question-ids", "q0")
    server.script = lambda request: hang() if request.model == "judge" else working(request)
    _interrupt("interrupted.json", "--question-ids", "q1", rows=0, answers=1)


def write_conversation(server):
    """The model holds its ground for three turns. In the next run, the second has its answer and awaits its judge."""
    holding(pushback(), path="sums.jsonld")
    preset(server)
    server.script = characters
    karenina(*_verify("results.json"))
    ResultsIOManager.load_result_set_from_json("results.json").to_replay_store().save("replay.json")
    server.script = lambda call: hang() if call.model == "judge" and "sure?" in call.prompt else characters(call)
    _interrupt("interrupted.json", rows=1, answers=2)


def write_sheet_run(server):
    """The first question is graded, and the second awaits its answer."""
    Path("quiz.csv").write_text("question,answer\nWhat is 0 plus 1?,1\nWhat is 1 plus 1?,2\n")
    preset(server, judges=[])
    server.script = lambda call: hang() if "1 plus" in call.prompt else None
    _interrupt("interrupted.json", source="quiz.csv", rows=1, answers=1)


def write_batched_run(server):
    """q0 was asked directly, and the provider still works on the rest. `provider.json` is its record of that batch."""
    sums(3, "sums.jsonld")
    preset(server)
    server.script, server.is_slow = None, True
    ledger = Path("interrupted.json.batches.jsonl")
    with start(*_verify("interrupted.json"), "--batch") as run:
        wait_for(lambda: ledger.exists() and "batch_0" in ledger.read_text())
        run.send_signal(signal.SIGINT)
        run.communicate()
    [job] = server.jobs
    Path("provider.json").write_text(json.dumps(vars(job)))


def _reply(request):
    """q2 is answered wrongly, and the lists that the server would leave empty are filled."""
    if request.model == "adder":
        return text("The sum is 4.") if "2 plus" in request.prompt else None
    replies = [
        {"classifications": [{"trait_name": "tone", "class_name": "florid"}]},
        {"results": [{"trait_name": "digits", "present": True}]},
        {"tp": ["Gives the sum"], "fn": [], "fp": []},
    ]
    return next((text(reply) for reply in replies if reply.keys() == request.schema["properties"].keys()), None)


def _verify(output, source="sums.jsonld"):
    return ["verify", source, "--preset", "preset.json", "--output", output, "--engine", "inline"]


def _interrupt(output, *more, rows, answers, source="sums.jsonld"):
    def count(log):
        path = Path(f"{output}.{log}.jsonl")
        return path.read_bytes().count(b"\n") if path.exists() else 0

    with start(*_verify(output, source), "--progressive-save", *more) as run:
        wait_for(lambda: (count("results"), count("answers")) == (rows, answers))
        run.send_signal(signal.SIGINT)
        run.communicate()
    assert (count("results"), count("answers")) == (rows, answers)


def _remove_own_path(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        data = path.read_bytes()
        if path.suffix not in (".parquet", ".sqlite"):
            path.write_bytes(data := data.replace(bytes(folder), STAND_IN.encode()))
        for place in (tempfile.gettempdir(), Path.home(), Path(__file__).parents[2]):
            assert f"{place}/".encode() not in data, f"{path} names {place}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="record again a release that is not out yet")
    kept = Path(__file__).with_name(".".join(__version__.split(".")[:2]))
    if not parser.parse_args().replace and kept.exists():
        parser.error(f"{kept} exists. If that release is not out yet, pass --replace.")
    for name in list(filter(FOREIGN.match, os.environ)):
        del os.environ[name]
    with tempfile.TemporaryDirectory() as temporary, BatchServer() as server:
        folder = Path(temporary).resolve()
        with chdir(folder):
            write_checkpoint()
            write_preset(server)
            write_results(server)
            write_journal(server)
        for name, write in (
            ("agentic", write_agentic_run),
            ("conversation", write_conversation),
            ("sheet", write_sheet_run),
            ("batched", write_batched_run),
        ):
            (folder / name).mkdir()
            with chdir(folder / name):
                write(server)
        _remove_own_path(folder)
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(folder, kept)
    print(f"Wrote {kept}.")


if __name__ == "__main__":
    main()
