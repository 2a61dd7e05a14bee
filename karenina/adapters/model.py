"""A model that can be called, with the one retry layer around it."""

import asyncio
import random
import threading
from collections import Counter
from dataclasses import replace

from karenina.adapters.billing import estimated, was_truncated
from karenina.adapters.content import reply_of
from karenina.adapters.deadline import within
from karenina.adapters.dialect import Concession, Dialect, as_sent
from karenina.adapters.faults import Fault
from karenina.adapters.interfaces import load_agent, open_transport
from karenina.adapters.meter import Meter
from karenina.adapters.port import Backoff, Call, CallError, Cause, Draft, Gate, Reply, Request, Send, Transport, Usage
from karenina.adapters.readiness import check_ready
from karenina.adapters.redaction import Redactor
from karenina.adapters.settings import find_key, key_source, own_timeout
from karenina.adapters.streaks import IN_A_ROW, Streak
from karenina.exceptions import InputError
from karenina.schemas.config import ModelConfig
from karenina.schemas.price import Price
from karenina.schemas.verification.config import VerificationConfig
from karenina.schemas.verification.model_identity import ModelIdentity

LONGEST_WAIT = 300.0
_ADVICE: dict[Cause | None, str] = {
    "credit": "Add credit, or raise the account's spending limit.",
    "daily_quota": "The day's quota is spent. Resume once it has been renewed.",
    "allowance": "The prompt is more than the account may send in a minute.",
    "spent_tokens": "Raise the model's max_tokens.",
    "unknown": "One call after another was refused. Check the server and the model's settings. If the fault lies with "
    'the questions, give the error the category "permanent" in custom_error_patterns.',
}
_TRUNCATED = (
    "the server read only part of the prompt, to judge by its count of tokens. Raise its context size "
    "(for Ollama, OLLAMA_CONTEXT_LENGTH)."
)

# Two threads that import the same large packages can deadlock.
_IMPORTING = threading.Lock()


class _RefusedError(CallError):
    """The model refused a parameter that the call can do without."""

    def __init__(self, message: str, concession: Concession) -> None:
        super().__init__("rejected", message)
        self.concession = concession


class Model:
    """Use it on one event loop. Without a `key`, the one in this machine's environment is taken."""

    def __init__(
        self, config: ModelConfig, run: VerificationConfig, key: str | None, gate: Gate, price: Price | None = None
    ) -> None:
        self._price = price
        self.config = config
        self.name = ModelIdentity.from_model_config(config).display_string
        self.policy = config.retry_policy or run.retry_policy
        self._silence, self._longest_reply = own_timeout(config) or run.request_timeout, run.reply_timeout
        self._patterns = run.custom_error_patterns
        self.key = key or find_key(config)
        self.gate = gate
        self._dialect = Dialect.of(config)
        self.redactor = Redactor(config, self.key)
        self._transport: Transport | None = None
        self._unready: str | None = None
        self._opening = asyncio.Lock()
        self._refused = Streak()
        self.unreadable = Streak(IN_A_ROW)
        """Of a judge's replies that could not be used."""

    async def warm_up(self) -> None:
        """Do the slow imports in a thread. If the model cannot be used here, its first call says so."""
        async with self._opening:
            if not self._transport and not self._unready:
                await asyncio.to_thread(self._open)

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()

    async def transport(self) -> Transport:
        """Raises a CallError, and stops the model, if it cannot be used here."""
        if not self._transport:
            await self.warm_up()
        if not self._transport:
            raise self.gate.refuse(str(self._unready))
        return self._transport

    async def call(
        self, request: Request, meter: Meter, stage: str, send: Send | None = None, backoff: Backoff | None = None
    ) -> Reply:
        """The model's reply, or a CallError once retrying is of no use. `meter` counts every try that was billed.

        An agent's library makes its requests itself, in `send`. `backoff` replaces the retry policy.
        """
        send = send or (self._transport or await self.transport()).send
        call, concessions = self._dialect.shape(request)
        retries: Counter[str] = Counter()
        probes, was_billed = 0, False
        while True:
            draft = Draft(longest=request.longest)
            try:
                await self._attempt(request, send, as_sent(call, request), draft, retries["timeout"])
                meter.add(stage, self.name, draft.usage)
                reply = reply_of(draft, probes)
                if not (concession := self._dialect.concede_to_silence(call, reply)):
                    break
            except _RefusedError as refusal:
                concession = refusal.concession
            except CallError as error:
                if draft.usage:
                    meter.add(stage, self.name, draft.usage)
                error.was_billed = was_billed = was_billed or bool(draft.usage)
                await self._wait_or_raise(error, retries, backoff)
                meter.retries[error.kind] += 1
                continue
            call, probes = replace(call, **concession.changes), probes + 1
            concessions.append(concession)
        if reply.text:
            self._dialect.learn(call, concessions)
        for warning in filter(None, [*(concession.warning for concession in concessions), *draft.warnings]):
            meter.warn(f"{self.name}: {warning}")
        if was_truncated(call, draft.usage):
            raise CallError("rejected", _TRUNCATED, cause="length")
        return reply

    def priced(self, usage: Usage | None, service_tier: str | None = None) -> Usage | None:
        """What the server says that it charged stands."""
        if usage is None or usage.cost is not None or self._price is None:
            return usage
        price = self._price.by_service.get(str(service_tier), self._price)
        cost = price.of(usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens)
        return replace(usage, cost=cost)

    async def _wait_or_raise(self, error: CallError, retries: Counter[str], backoff: Backoff | None) -> None:
        if not error.transient:
            raise error
        if not await wait_to_retry(error, retries, backoff or self.policy.for_category(error.kind)):
            self.gate.gave_up(error)
            raise error

    def _open(self) -> None:
        try:
            check_ready(self.config, need_key=not self.key)
            with _IMPORTING:
                self._transport = open_transport(self.config, self.key)
                if self.config.is_agent:
                    load_agent(self.config)
        except InputError as error:
            self._unready = error.message
        except Fault as fault:
            self._unready = f"it cannot be set up: {self.redactor.line(fault.text)}"

    async def _attempt(self, request: Request, send: Send, call: Call, draft: Draft, timeouts_so_far: int) -> None:
        async with self.gate.admit(request) as attempt:
            try:
                await self._receive(send, call, draft, self.policy.timeout_for(self._silence, timeouts_so_far))
            except Fault as fault:
                draft.finish = None
                raise self._error(call, fault) from None
            finally:
                is_unfinished = draft.has_run_on or draft.finish in (None, "timeout")
                if is_unfinished and not draft.usage and (any(draft.text) or any(draft.reasoning)):
                    draft.usage = estimated(call, draft)
                attempt.usage = draft.usage = self.priced(draft.usage, draft.service_tier)
            if draft.has_run_on:
                draft.warnings.append("a reply ran on and was cut")
            self._refused.end()

    async def _receive(self, send: Send, call: Call, draft: Draft, silence: float) -> None:
        """Raises a Fault unless the reply came to an end, or was still arriving at the limit on its whole time."""
        try:
            async with asyncio.timeout(max(self._longest_reply, 2 * silence)) as whole:
                await within(silence, send(call, draft), lambda: draft.heard_at)
        except TimeoutError:
            if whole.expired() and (any(draft.text) or any(draft.reasoning)):
                draft.finish = draft.finish or "timeout"
            # A stream may linger after its last word.
            if draft.finish is None:
                text = f"timed out: the server was silent for {silence:g} s"
                raise Fault("timeout", text, type_names=["TimeoutError", "APITimeoutError"]) from None
        if draft.odd_finish and draft.odd_finish not in (self.config.normal_finish_reasons or ()):
            fix = 'If that is normal for it, list it in the model\'s "normal_finish_reasons"'
            raise Fault("server_error", f'the server ended the reply with "{draft.odd_finish}". {fix}')

    def _error(self, call: Call, fault: Fault) -> CallError:
        message = self.redactor.line(fault.text)
        chosen = fault.kind_under(self._patterns)
        if not chosen and (concession := self._dialect.concede(call, fault)):
            return _RefusedError(message, concession)
        kind, cause = (chosen, None) if chosen else (fault.kind, fault.cause)
        if cause == "unknown" and self._refused.is_too_long_with(call.messages[-1]["content"]):
            kind = "stopped"
        if kind == "stopped" or cause in ("allowance", "spent_tokens"):
            return CallError(kind, f"{message.rstrip('.')}. {self._advice(fault)}", cause=cause)
        if kind != "rejected" and (fault.retry_after or 0) > LONGEST_WAIT:
            return CallError(
                "stopped", f"{message.rstrip('.')}. The server asks for {fault.retry_after:.0f} s of rest."
            )
        return CallError(kind, message, fault.retry_after, cause)

    def _advice(self, fault: Fault) -> str:
        if fault.cause == "key":
            return f"Check {key_source(self.config)}."
        if fault.cause == "model":
            return f'Check the model name "{self.config.model_name}" and the base URL.'
        if "temperature" in fault.text:
            return 'Set "temperature" to null to send none.'
        return _ADVICE.get(fault.cause, "Check the model's settings and its extra_kwargs.")


async def wait_to_retry(error: CallError, retries: Counter[str], backoff: Backoff) -> bool:
    """Sleep and count the retry, or return False if those for this kind of error are spent."""
    if retries[error.kind] >= backoff.max_attempts:
        return False
    delay = backoff.delay(retries[error.kind])
    if error.retry_after:
        # The server knows best, but calls that were told the same time must not all return at once.
        delay = error.retry_after + min(delay, error.retry_after * random.random())
    await asyncio.sleep(delay)
    retries[error.kind] += 1
    return True
