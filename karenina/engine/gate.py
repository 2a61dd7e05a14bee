"""What every call to one model passes through, in one lane."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from karenina.adapters.port import Attempt, CallError, Request, Usage
from karenina.engine.limits.throttle import Throttle
from karenina.engine.messages import Pulse
from karenina.engine.outbox import Outbox
from karenina.schemas.run.setup import Seat, Setup
from karenina.schemas.text import rough_tokens

_UNCOUNTED = "its server reports no token usage, so max_cost cannot be kept. Run without it."


class ModelGate:
    def __init__(self, setup: Setup, seat: Seat, outbox: Outbox, throttle: Throttle) -> None:
        self._setup, self._outbox, self._throttle = setup, outbox, throttle
        self._valve = throttle.valves[setup.pool_of[seat.number]]
        self._pulse = Pulse()
        self._stop_reason: str | None = None
        self._waiting: set[asyncio.Timeout] = set()

    def stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason
        while self._waiting:
            self._waiting.pop().reschedule(0)

    def take_pulse(self) -> Pulse:
        pulse, self._pulse = self._pulse, Pulse(refusal=self._pulse.refusal)
        return pulse

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Attempt]:
        await self._take_turn()
        attempt, started = Attempt(), time.monotonic()
        try:
            if self._stop_reason:
                raise CallError("stopped", self._stop_reason)
            yield attempt
        except CallError as error:
            self._spend(attempt.usage)
            self._failed(error, request)
            raise
        else:
            self._succeeded(attempt.usage, request, time.monotonic() - started)
        finally:
            self._throttle.leave(self._valve)

    def refuse(self, reason: str) -> CallError:
        """Stop the model here at once, and in every lane after the next report."""
        if not self._stop_reason:
            self._pulse.refusal = reason
            self._outbox.news.set()
        self.stop(reason)
        return CallError("stopped", reason)

    def gave_up(self, error: CallError) -> None:
        self._pulse.outages.append((error.kind, error.message))

    async def _take_turn(self) -> None:
        await self._outbox.keeping_up()
        if self._stop_reason:
            raise CallError("stopped", self._stop_reason)
        if self._throttle.try_to_enter(self._valve):
            return
        try:
            async with asyncio.timeout(None) as waiting:
                self._waiting.add(waiting)
                await self._throttle.wait_to_enter(self._valve)
        except TimeoutError:
            raise CallError("stopped", str(self._stop_reason)) from None
        finally:
            self._waiting.discard(waiting)

    def _succeeded(self, usage: Usage | None, request: Request, seconds: float) -> None:
        traffic = self._valve.traffic
        self._pulse.replies += 1
        traffic.replies, traffic.seconds = traffic.replies + 1, traffic.seconds + seconds
        traffic.tokens.append(usage.input_tokens + usage.output_tokens if usage else 2 * _size(request))
        self._spend(usage)
        if usage is None and self._setup.config.max_cost is not None:
            self.refuse(_UNCOUNTED)

    def _spend(self, usage: Usage | None) -> None:
        dollars = (usage.cost if usage else None) or 0.0
        self._valve.traffic.dollars += dollars
        self._throttle.spent += dollars

    def _failed(self, error: CallError, request: Request) -> None:
        traffic = self._valve.traffic
        if error.kind == "stopped":
            self.refuse(error.message)
        elif error.kind == "timeout":
            traffic.tokens.append(_size(request))
        if error.kind in ("rate_limit", "timeout") or error.retry_after:
            traffic.throttled, traffic.pause = traffic.throttled + 1, max(traffic.pause, error.retry_after or 0.0)
            if self._setup.adapts:
                # Until the hub has heard, the calls that are waiting would only be refused in turn.
                self._valve.paused_until = max(self._valve.paused_until, time.monotonic() + max(traffic.pause, 0.1))
                self._outbox.news.set()


def _size(request: Request) -> int:
    return sum(rough_tokens(message.text) for message in request.messages)
