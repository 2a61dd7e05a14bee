"""Running an errand to its end, whatever that end is."""

import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from karenina.adapters.agents.clock import Clock
from karenina.adapters.agents.port import Errand, Transcript
from karenina.adapters.agents.session import Session, SessionOverError
from karenina.adapters.interfaces import load_agent
from karenina.adapters.meter import Meter
from karenina.adapters.model import Model
from karenina.adapters.port import CallError


async def run_agent(model: Model, errand: Errand, meter: Meter, stage: str) -> Transcript:
    """Never raises for the agent's sake: the transcript says what went wrong, and keeps what came before."""
    with tempfile.TemporaryDirectory(prefix="karenina-agent-", ignore_cleanup_errors=True) as scratch:
        folder = errand.workspace or Path(scratch).resolve()  # noqa: ASYNC240 (a local path)
        session = Session(model, errand, meter, stage, folder, Clock(errand.seconds))
        async with AsyncExitStack() as servers:
            # Caught within the stack: the MCP client would wrap an error that passed through it in a group.
            try:
                await model.transport()
                if model.config.mcp_urls_dict and not errand.is_judging:
                    from karenina.adapters.agents.mcp_tools import connect

                    session.tools = await connect(session, servers)
                await _work(session)
            except CallError as error:
                session.fail(error)
    return session.transcript


async def _work(session: Session) -> None:
    try:
        async with session.clock.ticking():
            await load_agent(session.config)(session)
    except SessionOverError:
        pass
    except CallError as error:
        session.fail(error)
    except TimeoutError:
        _time_out(session)
    except Exception as error:  # noqa: BLE001 (each library has errors of its own, and they cost only this errand)
        session.fail(CallError("rejected", session.model.redactor.line(f"the agent failed: {error!r}")))


def _time_out(session: Session) -> None:
    if session.is_over:
        return
    if session.turns:
        session.transcript.finish = "timeout"
    else:
        session.fail(CallError("timeout", f"timed out: the agent did not start within {session.errand.seconds:g} s"))
