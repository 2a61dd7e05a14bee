"""A model that can be called, with the one retry layer around it."""

import asyncio
import random
import threading
from collections import Counter
from dataclasses import replace

from karenina.adapters.content import reply_of
from karenina.adapters.deadline import within
from karenina.adapters.dialect import Concession, Dialect
from karenina.adapters.faults import BAD_KEY, NO_CREDIT, NO_MODEL, Fault
from karenina.adapters.interfaces import load_agent, open_transport
from karenina.adapters.meter import Meter
from karenina.adapters.port import Backoff, Call, CallError, Draft, Gate, Reply, Request, Send, Transport, Usage
from karenina.adapters.readiness import check_ready
from karenina.adapters.redaction import Redactor
from karenina.adapters.settings import find_key, key_source, own_timeout
from karenina.exceptions import InputError
from karenina.schemas.config import ModelConfig
from karenina.schemas.price import Price
from karenina.schemas.text import quick_json, rough_tokens
from karenina.schemas.verification.config import VerificationConfig
from karenina.schemas.verification.model_identity import ModelIdentity

LONGEST_WAIT = 300.0
# A model that has answered nothing, and refused this many requests for no known cause, is set up wrongly.
REFUSALS_THAT_STOP = 3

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
        self._timeout = own_timeout(config) or run.request_timeout
        self._patterns = run.custom_error_patterns
        self.key = key or find_key(config)
        self.gate = gate
        self._dialect = Dialect.of(config)
        self.redactor = Redactor(config, self.key)
        self._transport: Transport | None = None
        self._unready: str | None = None
        self._opening = asyncio.Lock()
        self._has_answered = False
        self._unexplained = 0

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
        """The model's reply, or a CallError once retrying is of no use.

        An agent's library makes its requests itself, in `send`. `backoff` replaces the retry policy.
        """
        send = send or (self._transport or await self.transport()).send
        call, concessions = self._dialect.shape(request)
        retries: Counter[str] = Counter()
        probes = 0
        while True:
            draft = Draft(longest=request.longest)
            try:
                await self._attempt(request, send, _with_schema_shown(call, request), draft, retries["timeout"])
                break
            except _RefusedError as refusal:
                call = replace(call, **refusal.concession.changes)
                concessions.append(refusal.concession)
                probes += 1
            except CallError as error:
                if not error.transient:
                    raise
                if await wait_to_retry(error, retries, backoff or self.policy.for_category(error.kind)):
                    meter.retries[error.kind] += 1
                elif error.kind == "timeout" and not request.schema and reply_of(draft, probes).text.strip():
                    break
                else:
                    self.gate.gave_up(error)
                    raise
        self._dialect.learn(call, concessions)
        for warning in filter(None, [*(concession.warning for concession in concessions), *draft.warnings]):
            meter.warn(f"{self.name}: {warning}")
        meter.add(stage, self.name, draft.usage)
        return reply_of(draft, probes)

    def priced(self, usage: Usage | None) -> Usage | None:
        if usage is None or self._price is None:
            return usage
        cost = self._price.of(usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens)
        return replace(usage, cost=cost)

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
        timeout = self.policy.timeout_for(self._timeout, timeouts_so_far)
        async with self.gate.admit(request) as attempt:
            try:
                await within(timeout, send(call, draft))
            except TimeoutError:
                # A stream may linger after its last word.
                if draft.finish is None:
                    text = f"timed out: no whole reply within {timeout:g} s"
                    fault = Fault("timeout", text, type_names=["TimeoutError", "APITimeoutError"])
                    raise self._error(call, fault) from None
            except Fault as fault:
                draft.finish = None
                raise self._error(call, fault) from None
            if draft.has_run_on:
                draft.usage = _estimated(call, draft)
                draft.warnings.append("a reply ran on and was cut, so its tokens are estimated")
            attempt.usage = draft.usage = self.priced(draft.usage)
            self._has_answered = True

    def _error(self, call: Call, fault: Fault) -> CallError:
        message = self.redactor.line(fault.text)
        chosen = fault.kind_under(self._patterns)
        if not chosen and (concession := self._dialect.concede(call, fault)):
            return _RefusedError(message, concession)
        kind = chosen or fault.kind
        if not chosen and not fault.explained and not self._has_answered:
            self._unexplained += 1
            kind = "stopped" if self._unexplained >= REFUSALS_THAT_STOP else kind
        if kind == "stopped":
            return CallError(kind, f"{message.rstrip('.')}. {self._advice(fault)}")
        if kind != "rejected" and (fault.retry_after or 0) > LONGEST_WAIT:
            return CallError(
                "stopped", f"{message.rstrip('.')}. The server asks for {fault.retry_after:.0f} s of rest."
            )
        return CallError(kind, message, fault.retry_after)

    def _advice(self, fault: Fault) -> str:
        if fault.status == 402 or NO_CREDIT.search(fault.text):
            return "Add credit, or raise the account's spending limit."
        if fault.status in (401, 403) or BAD_KEY.search(fault.text):
            return f"Check {key_source(self.config)}."
        if fault.status not in (400, 422, None) or NO_MODEL.search(fault.text):
            return f'Check the model name "{self.config.model_name}" and the base URL.'
        if "temperature" in fault.text:
            return 'Set "temperature" to null to send none.'
        return "Check the model's settings and its extra_kwargs."


def _with_schema_shown(call: Call, request: Request) -> Call:
    """A server that will not take the schema holds the reply to nothing, so the model is shown it in full."""
    if request.schema is None or call.schema is not None:
        return call
    (first, *rest), schema = call.messages, quick_json(request.schema).decode()
    shown = (
        first["content"] if schema in first["content"] else f"{first['content']}\n\nIt must fit this schema:\n{schema}"
    )
    return replace(call, messages=[first | {"content": shown}, *rest])


def _estimated(call: Call, draft: Draft) -> Usage:
    """A server counts a reply's tokens only at its end."""
    sent = sum(rough_tokens(message["content"]) for message in call.messages)
    return Usage(sent, rough_tokens("".join([*draft.reasoning, *draft.text])))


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
