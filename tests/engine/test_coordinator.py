"""The dispatcher and the writer, driven through random crashes, duplicates and reordering."""

import asyncio
import copy
import itertools
import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest

from karenina.answering import Unit
from karenina.engine.coordinator import Coordinator, Dispatcher, DispatchRules
from karenina.engine.lane import LaneLimiter
from karenina.engine.messages import AnswerLine, Control, LaneUpdate, Outbox, RowLine
from karenina.grading.case import Findings
from karenina.grading.row import build_row
from karenina.models.types import Meter
from karenina.run.execute import work_of
from karenina.run.job import Job
from karenina.run.open import open_run
from karenina.schemas.run import Answer
from tests.support.runs import config, sums

WORKERS = 5


@dataclass
class Puppet:
    """A lane whose every step is taken on command."""

    number: int
    outbox: Outbox = field(default_factory=Outbox)
    epoch: str | None = None
    units: dict = field(default_factory=dict)


class World:
    def __init__(self, run, seed, flush_seconds=0.001):
        self.run, self.chance, self.flush_seconds = run, random.Random(seed), flush_seconds
        self.work = work_of(run.plan, run.backlog, run.reader, {})
        self.numbers, self.lanes, self.ghosts, self.dead, self.joined = itertools.count(), [], [], {}, set()
        self.start_coordinator()

    def start_coordinator(self):
        journal = copy.deepcopy(self.work.journal)
        journal.flush_seconds = self.flush_seconds
        self.coordinator = Coordinator(replace(self.work, journal=journal, index=copy.deepcopy(self.work.index)))

    async def crash_coordinator(self):
        if flushing := self.coordinator._flushing:
            flushing.cancel()
            await asyncio.gather(flushing, return_exceptions=True)
            # Its last write goes with it.
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
        self.coordinator._writer._journal.close()
        with self.work.journal.rows.path.open("ab") as file:
            file.write(b'{"metadata": {"torn' * self.chance.randrange(2))
        self.start_coordinator()

    async def kill_lane(self):
        if self.lanes:
            lane = self.lanes.pop(self.chance.randrange(len(self.lanes)))
            self.dead[lane.number] = True
            self.joined.discard(lane.number)
            self.ghosts.append(lane)  # Cut off, not gone: its results may still arrive.

    async def watch(self):
        self.lanes += [Puppet(next(self.numbers)) for _ in range(3 - len(self.lanes))]
        self.status = await self.coordinator.watch(Control(frozenset(self.joined), dict(self.dead), halt=False))
        self.joined |= self.status.silence.keys() - self.dead.keys()
        await asyncio.sleep(0.001)

    async def update(self):
        lane = self.chance.choice(self.lanes + self.ghosts[-1:] or [Puppet(-1)])
        answers, rows = lane.outbox.take()
        rows = self.chance.sample(rows, self.chance.randint(0, len(rows))) + rows
        orders = await self.coordinator.exchange(
            LaneUpdate(
                lane.number,
                "node",
                lane.epoch,
                frozenset(lane.units),
                answers,
                rows,
                {},
                LaneLimiter(4, print).lane_load(),
            )
        )
        if orders.epoch != lane.epoch:
            lane.epoch = orders.epoch
            return lane.outbox.send_again()
        assert orders.dismissed == (lane.number in self.coordinator._control.dead)
        lane.outbox.delivered(orders)
        lane.units |= {
            assignment.unit: [assignment, assignment.answer and Answer.from_line(assignment.answer)]
            for assignment in orders.assignments
        }
        held = [unit for other in self.lanes for unit in other.units]
        assert len(held) == len(set(held)) <= WORKERS
        return None

    async def advance(self):
        busy = [lane for lane in self.lanes + self.ghosts[-1:] if lane.units]
        if not busy:
            return
        lane = self.chance.choice(busy)
        assignment, answer = entry = lane.units[self.chance.choice(list(lane.units))]
        asked = Unit(self.work.handler.setup, assignment.question.unpack(), assignment.position)
        if not answer:
            entry[1] = answer = Answer(trace=f"answer {self.chance.random()}", bought=True)
            lane.outbox.add_answer(AnswerLine(assignment.unit, answer.digest, answer.to_line(asked.key)))
        elif assignment.triples:
            judge, triple = assignment.triples.popitem()
            row = build_row(asked, self.work.handler.setup.judges[judge], answer, Findings(passed=True), Meter(), 0)
            lane.outbox.add_row(RowLine(triple, row.outcome, answer.digest, row.to_line()))
        else:
            del lane.units[assignment.unit]


@pytest.fixture
def run(folder, monkeypatch):
    async def in_this_thread(step, *arguments):
        await asyncio.sleep(0)
        return step(*arguments)

    monkeypatch.setattr("karenina.engine.writer._in_thread", in_this_thread)
    settings = config(SimpleNamespace(url="http://127.0.0.1:9"), ["a", "b"], ["j", "k"], replicate_count=2)
    settings.async_max_workers, settings.max_requeue_count = WORKERS, 100
    with open_run(Job(checkpoint=sums(5)._checkpoint, config=settings, output="o.json", journal="o.json")) as opened:
        yield opened


@pytest.mark.parametrize("seed", range(12))
async def test_every_triple_ends_with_one_row_on_its_units_one_answer(run, seed):
    world = World(run, seed)
    await world.watch()
    steps = [world.advance, world.update, world.watch, world.kill_lane, world.crash_coordinator]
    for _ in range(20_000):
        await world.chance.choices(steps, [50, 30, 15, 2, 1])[0]()
        if world.status.finished:
            break
    await world.coordinator.close()
    whole = [line for line in run.reader.journal.rows.path.read_bytes().splitlines() if line.endswith(b"}")]

    triples, answers = Counter(), defaultdict(set)
    for row in map(json.loads, whole):
        about = row["metadata"]
        unit = about["question_id"], about["answering"]["model_name"], about["replicate"]
        triples[unit, about["parsing"]["model_name"]] += 1
        answers[unit].add(row["template"]["raw_llm_response"])
    assert (len(triples), set(triples.values())) == (40, {1})
    assert {len(found) for found in answers.values()} == {1}


@pytest.mark.parametrize("is_late", [False, True])
async def test_a_dead_lanes_results_do_not_wait_for_the_next_flush(run, is_late):
    world = World(run, seed=0, flush_seconds=3600)
    await world.watch()
    del world.lanes[1:]
    (lane,) = world.lanes
    world.joined.add(lane.number)
    await world.coordinator.watch(Control(frozenset(world.joined), {}, halt=False))
    while not lane.units:
        await world.update()
    await world.advance()
    if not is_late:
        await world.update()
    await world.kill_lane()
    await world.watch()
    if is_late:
        world.lanes.clear()
        await world.update()
    for _ in range(20):
        await world.watch()
    assert world.status.answers_end > 0
    await world.coordinator.close()


def test_a_unit_that_is_given_back_to_a_restarted_hub_is_lent_once():
    rules = DispatchRules(workers=4, per_answerer=[None], max_requeues=1, interleave=False)
    dispatcher = Dispatcher([7], lambda _: 0, lambda _: True, rules)
    dispatcher.settle(0, frozenset([7]))
    dispatcher.lane_died(0, with_node=True)
    dispatcher.settle(1, frozenset())
    dispatcher.prune()
    assert list(dispatcher.lend(1)) == [7]
