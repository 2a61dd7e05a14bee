"""The same work for Inspect AI: one answer call and one judge call a row, checked in code. Runs in its own venv."""

import json

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer
from inspect_ai.solver import generate


@scorer(metrics=[accuracy()])
def read_by_a_judge():
    async def score(state, target):
        reply = await get_model("openai-api/fake/judge").generate(state.output.completion)
        return Score(value=CORRECT if json.loads(reply.completion)["total"] == int(target.text) else INCORRECT)

    return score


@task
def sums(rows=20):
    samples = [Sample(input=f"What is {n} plus 1?", target=str(n + 1)) for n in range(rows)]
    return Task(dataset=samples, solver=generate(), scorer=read_by_a_judge())
