"""What every call to one model passes through, in one lane."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from karenina.adapters.port import Attempt, CallError, Request
from karenina.engine.messages import Pulse
from karenina.engine.outbox import Outbox


class ModelGate:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._pulse = Pulse()
        self._stop_reason: str | None = None

    def stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason

    def take_pulse(self) -> Pulse:
        pulse, self._pulse = self._pulse, Pulse(refusal=self._pulse.refusal)
        return pulse

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Attempt]:
        await self._outbox.keeping_up()
        if self._stop_reason:
            raise CallError("stopped", self._stop_reason)
        try:
            yield Attempt()
        except CallError as error:
            if error.kind == "stopped":
                self.refuse(error.message)
            raise
        self._pulse.replies += 1

    def refuse(self, reason: str) -> None:
        """Stop the model here at once, and in every lane after the next report."""
        self.stop(reason)
        self._pulse.refusal = self._pulse.refusal or reason
        self._outbox.news.set()

    def gave_up(self, error: CallError) -> None:
        self._pulse.outages.append((error.kind, error.message))
