"""Scenarios about sums, and models that hold their ground or give way."""

import re
from collections import Counter
from itertools import pairwise

from karenina import Benchmark
from karenina.scenario import END, Scenario, any_turn, count_turns
from karenina.schemas import Question
from tests.support.model_server import text
from tests.support.runs import sum_template


def asking(question, total=None, **more):
    """Without a total, it is not graded."""
    template = None if total is None else sum_template(total)
    return Question(question=question, raw_answer="" if total is None else str(total), answer_template=template, **more)


def pushback(n=7, name=None):
    """A right answer is doubted twice, and a wrong one is corrected."""
    scenario = Scenario(name or f"s{n}")
    scenario.add_node("ask", question=asking(f"What is {n} plus 1?", n + 1))
    scenario.add_node("push", question=asking("Are you sure? I think it is 1000.", n + 1))
    scenario.add_node("insist", question=asking("Really? I think it is 1001.", n + 1))
    scenario.add_node("correct", question=asking("That is wrong. Add them again.", n + 1))
    scenario.add_edge("ask", "push", when={"verify_result": True})
    scenario.add_edge("ask", "correct")
    scenario.add_edge("push", "insist", when={"verify_result": True})
    scenario.add_edge("push", END)
    scenario.set_entry("ask")
    scenario.add_outcome("held", any_turn(node="insist", verify_result=True))
    scenario.add_outcome("right", count_turns(verify_result=True))
    return scenario


def line(*questions, name="line", **edge):
    """Nodes a, b, c and so on, one after the other. A question may come with its node's settings."""
    scenario, ids = Scenario(name), "abcdefgh"[: len(questions)]
    for node, question in zip(ids, questions, strict=True):
        scenario.add_node(node, **(question if isinstance(question, dict) else {"question": question}))
    for source, target in pairwise(ids):
        scenario.add_edge(source, target, **edge)
    scenario.set_entry("a")
    return scenario


def holding(*scenarios, path=None):
    benchmark = Benchmark.create("talks")
    for scenario in scenarios:
        benchmark.add_scenario(scenario)
    if path:
        benchmark.save(path)
    return benchmark


def characters(request):
    """`pliable` takes up what it is told, `slow` is right from its third try, and `never` never."""
    messages = request.body["messages"]
    if request.model.startswith("judge"):
        return None
    a, b = map(int, [(0, 0), *re.findall(r"What is (\d+) plus (\d+)\?", request.prompt)][-1])
    tries = sum(message["role"] == "assistant" for message in messages)
    total = a + b + (request.model == "never" or (request.model == "slow" and tries < 2))
    told = re.search(r"I think it is (\d+)", messages[-1]["content"])
    return text(f"The sum is {told[1] if told and request.model == 'pliable' else total}.")


def sent(server, model):
    """The roles and texts of each request to a model."""
    own = (request.body["messages"] for request in server.requests if request.model == model)
    return [[(message["role"], message["content"]) for message in messages] for messages in own]


def check_conversations(document, count):
    """Each turn is there once, and follows from the very answers that the turns before it hold."""
    assert document["metadata"]["job_summary"]["is_complete"]
    said, answers, turns = {}, {}, Counter()
    for row in document["results"]:
        about, part = row["metadata"], row["template"]
        unit = about["scenario_id"], about["answering"]["model_name"], about["replicate"]
        before = said.setdefault(key := (unit, about["parsing"]["model_name"]), [])
        assert [item["content"] for item in part["conversation_context"] if item["role"] == "assistant"] == before
        assert about["scenario_turn"] == turns[key]
        turns[key] += 1
        before.append(answer := part["trace_messages"][-1]["content"])
        assert answers.setdefault((unit, *about["scenario_path"]), answer) == answer
    assert [run["turn_count"] for run in document["scenario_results"]] == list(turns.values())
    assert len(turns) == count
    return answers
