"""The engine runs a job that is not grading, within the same limits, and its journal can be followed meanwhile."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

from karenina.engine.messages import RowLine
from karenina.engine.supervisor import InlineEngine, Supervisor
from karenina.models.types import Request
from karenina.run.execute import work_of
from karenina.run.job import Job
from karenina.run.open import open_run
from karenina.schemas.messages import Message
from tests.support.result_rows import make_row
from tests.support.runs import config, model, sums


class Napping:
    """A `Handler` whose units take a nap in place of a model's call."""

    def __init__(self, setup):
        self.setup, self.asleep, self.most_asleep = setup, 0, 0

    @asynccontextmanager
    async def running(self, guards):
        async def run_unit(assignment, out):
            async with guards[0].admit(Request([Message.user("Sleep.")])):
                self.asleep += 1
                self.most_asleep = max(self.most_asleep, self.asleep)
                await asyncio.sleep(0.05)
                self.asleep -= 1
            row = make_row(assignment.question.unpack().id, answerer="a", judge="j")
            out.save_row(RowLine(assignment.triples[0], row.outcome, 0, row.to_line()))

        yield run_unit


def test_another_job_runs_within_a_models_limit_and_can_be_followed(folder):
    nowhere = SimpleNamespace(url="http://127.0.0.1:9")
    settings = config(nowhere, [model(nowhere, "a", max_concurrency=2)], ["j"], async_max_workers=8)
    with open_run(Job(checkpoint=sums(12)._checkpoint, config=settings, output="o.json", journal="o.json")) as run:
        handler, seen = Napping(run.plan.setup), []

        def follow(_):
            run.reader.follow()
            seen.append(run.tally.done)

        work = replace(work_of(run.plan, run.backlog, run.reader, {}), handler=handler)
        asyncio.run(Supervisor(InlineEngine(work, handler), follow, lambda: False).run(1))
    assert handler.most_asleep == 2
    assert (seen[0], seen[-1], seen) == (0, 12, sorted(seen))
