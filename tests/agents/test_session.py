import asyncio

import pytest

from karenina.agents.session import AgentTask, Clock, Session, SessionOverError
from karenina.models.types import Meter


@pytest.fixture
def route():
    return "endpoint"


@pytest.fixture
def session(connect, tmp_path):
    task = AgentTask(system="", prompt="Go.", max_turns=9, seconds=60)
    return Session(connect(), task, Meter(), "answer", tmp_path, Clock(task.seconds))


async def test_a_late_reply_does_not_undo_a_timeout(session):
    asked, may_reply = asyncio.Event(), asyncio.Event()

    async def slow(call, draft):
        asked.set()
        await may_reply.wait()
        draft.finish = "stop"

    subagent = asyncio.create_task(session.turn(slow))
    await asked.wait()
    session.clock.charge(61)
    with pytest.raises(SessionOverError):
        await session.turn(slow)
    may_reply.set()
    await subagent
    assert (session.transcript.finish, len(session.meter.bought)) == ("timeout", 1)


async def test_a_cut_off_summary_is_no_cut_off_answer(session):
    async def summary(call, draft):
        draft.finish = "length"

    await session.turn(summary, counts=False)
    assert session.transcript.finish == "stop"
