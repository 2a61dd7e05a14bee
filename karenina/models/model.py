"""A model that can be called, with the one retry layer around it."""

import asyncio
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from karenina.encoding import quick_json
from karenina.exceptions import InputError
from karenina.interfaces import APPS, transport_name
from karenina.models.providers import (
    PromptCache,
    Redactor,
    base_url,
    check_ready,
    find_key,
    is_claude,
    key_source,
    options_of,
    own_timeout,
    parser_url,
    provider_of,
    transport_options,
)
from karenina.models.replies import TransportError, estimated, reply_of, was_truncated
from karenina.models.types import (
    Backoff,
    Caching,
    Call,
    CallError,
    Cause,
    Guard,
    Meter,
    PartialReply,
    Reply,
    Request,
    Send,
    Transport,
)
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.models import DEFAULT_TEMPERATURE
from karenina.schemas.usage import Price, Usage
from karenina.schemas.validation import some_of
from karenina.schemas.verification.config import VerificationConfig
from karenina.schemas.verification.model_identity import ModelIdentity

_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_STRUCTURE = re.compile(
    r"response_format|output_config|schema|structured|grammar|guided|requested parameters", re.IGNORECASE
)
_THIS_SCHEMA = re.compile(r"invalid (json )?schema|too (complex|large|many|deep)", re.IGNORECASE)
_REFUSED = re.compile(
    r"support|unknown|unrecognized|unexpected|not (permitted|allowed)|extra (inputs|fields)", re.IGNORECASE
)
_ALLOWANCE = re.compile(r"Limit:? (\d+), Requested:? ~?(\d+)")
_ASKS_FOR_FEWER = re.compile(r"reduce\b.{0,40}\b(max_\w*tokens|completion)", re.IGNORECASE)
_FEWEST_TOKENS = 256
_LIMIT = re.compile(
    r"(?:length is|at most|max_model_len=|max_total_tokens=|>|less than or equal to|<=|is \[1,) ?`?(\d{1,9})"
)


@dataclass(frozen=True, slots=True)
class Fallback:
    """A change to a call that was refused. If it is `lasting` and the call then works, later calls start with it.

    One that names a `schema` is for calls with that schema only.
    """

    changes: dict[str, Any]
    warning: str | None = None
    lasting: bool = True
    schema: str | None = None
    is_cramped: bool = False
    """Whether `max_tokens` is lowered to what the account or the server has room for, not to the model's own limit."""

    def applies_to(self, call: Call) -> bool:
        return any(getattr(call, name) != value for name, value in self.changes.items())


@dataclass(slots=True)
class ParameterFallbacks:
    """Which parameters a model takes, learned from what it refuses."""

    temperature: float | None
    max_tokens: int | None
    max_tokens_name: str
    needs_max_tokens: bool = False
    learned: list[Fallback] = field(default_factory=list)
    _refused_schemas: set[str] = field(default_factory=set)
    _took_a_schema: bool = False
    _silences: int = 0
    _is_fixed: bool = False

    @classmethod
    def of(cls, config: ModelConfig) -> "ParameterFallbacks":
        """The model's parameters. `extra_kwargs` win, and what they put in the body is not sent a second time."""
        if config.interface in APPS:
            return cls(None, None, "max_tokens")
        options = options_of(config)
        body = {**(options.get("model_kwargs") or {}), **(options.get("extra_body") or {})}
        is_renamed = "max_completion_tokens" in options or provider_of(config) == "openai"
        max_tokens = options.get("max_completion_tokens", options.get("max_tokens", config.max_tokens))
        return cls(
            temperature=None if "temperature" in body else options.get("temperature", config.temperature),
            max_tokens=max_tokens if body.keys().isdisjoint(_OTHER_NAME) else None,
            max_tokens_name="max_completion_tokens" if is_renamed else "max_tokens",
            needs_max_tokens=is_claude(config) and not parser_url(config),
        )

    def fix(self, learned: list[Fallback]) -> None:
        """Take these as all that there is to learn."""
        self.learned, self._is_fixed = learned, True

    def shape(self, request: Request, cache: Caching | None = None) -> tuple[Call, list[Fallback]]:
        """The call for `request`, and the fallbacks that it already uses."""
        is_own = self.temperature is None or request.temperature is None
        call = Call(
            messages=[{"role": message.role.value, "content": sendable(message.text)} for message in request.messages],
            schema=None if self._refused_schemas and repr(request.schema) in self._refused_schemas else request.schema,
            temperature=self.temperature if is_own else request.temperature,
            max_tokens=self.max_tokens,
            max_tokens_name=self.max_tokens_name,
            stream=request.stream,
            stream_usage=request.stream,
            files=request.files,
            metadata=request.metadata,
            cache=cache,
        )
        made = [fallback for fallback in self.learned if fallback.applies_to(call)]
        for fallback in made:
            call = call._replace(**fallback.changes)
        return call, made

    def fallback_for(self, call: Call, fault: TransportError) -> Fallback | None:
        """What to change so that the model may take `call`, if the fault suggests anything."""
        if fault.cause == "allowance":
            return self._within_allowance(call, fault.text)
        if fault.cause == "system_role":
            return Fallback({"has_system_role": False}) if call.has_system_role else None
        if fault.status in (None, 401, 402, 408, 429) or fault.cause in ("credit", "spent_tokens"):
            return None
        if fault.status in (400, 413, 422) and (fallback := self._about_a_parameter(call, fault)):
            return fallback
        if call.schema is not None and (
            _STRUCTURE.search(fault.text) or fault.cause == "unknown" or fault.status == 501
        ):
            # A model that has taken other schemas objects only to this one.
            only_this = self._took_a_schema or _THIS_SCHEMA.search(fault.text)
            return Fallback({"schema": None}, schema=repr(call.schema) if only_this else None)
        return None

    def fallback_for_silence(self, call: Call, reply: Reply) -> Fallback | None:
        """The fallback for an empty first turn. With a schema, vLLM's reasoning parser can leave no text at all."""
        if call.schema is None or reply.text or reply.finish != "stop" or self._took_a_schema or len(call.messages) > 2:
            return None
        self._silences += 1
        # One empty reply may be chance.
        return Fallback({"schema": None}, lasting=bool(reply.reasoning) or self._silences > 1)

    def learn(self, call: Call, made: list[Fallback]) -> None:
        """Remember the fallbacks that made `call` work."""
        if self._is_fixed:
            return
        self._took_a_schema |= call.schema is not None
        for fallback in made:
            if fallback.schema:
                self._refused_schemas.add(fallback.schema)
            elif fallback.lasting and fallback not in self.learned:
                self.learned.append(fallback)

    def _about_a_parameter(self, call: Call, fault: TransportError) -> Fallback | None:
        text = fault.text
        # A temperature that the user chose is part of the experiment, so it is never dropped.
        is_ours = call.temperature != self.temperature or self.temperature == DEFAULT_TEMPERATURE
        if call.temperature is not None and is_ours and "temperature" in text.lower():
            return Fallback({"temperature": None}, "the model refuses a temperature, so none was sent")
        if call.cache and "cache" in text:
            return Fallback({"cache": None})
        if call.stream_usage and "stream_options" in text:
            return Fallback({"stream_usage": False})
        if call.stream and re.search(r"\bstream(ing)?\b", text, re.IGNORECASE):
            return Fallback({"stream": False, "stream_usage": False})
        return self._about_max_tokens(call, fault)

    def _within_allowance(self, call: Call, text: str) -> Fallback | None:
        """A lower `max_tokens`. Providers count it against a minute's allowance, so that may let the request in."""
        found = _ALLOWANCE.search(text)
        if not found or call.max_tokens is None or call.max_tokens != self.max_tokens:
            return None
        room = call.max_tokens - (int(found[2]) - int(found[1]))
        warning = f"max_tokens {call.max_tokens} does not fit in the allowance of {found[1]} tokens, so fewer were sent"
        # The next prompt has another length, and so another amount of room.
        return (
            Fallback({"max_tokens": room}, warning, lasting=False, is_cramped=True)
            if _FEWEST_TOKENS <= room < call.max_tokens
            else None
        )

    def _about_max_tokens(self, call: Call, fault: TransportError) -> Fallback | None:
        text = fault.text
        if call.max_tokens is None:
            return None
        if fault.cause == "max_tokens" and (most := _LIMIT.search(text)) and int(most[1]) < call.max_tokens:
            warning = f"max_tokens {call.max_tokens} is more than the model takes, so {most[1]} was sent"
            return Fallback({"max_tokens": int(most[1])}, warning)
        if re.search(rf"\b{call.max_tokens}\b", text) and (fault.cause == "length" or _LIMIT.search(text)):
            # The server's own limit is the tighter one, so leaving ours out cannot lengthen the reply.
            limit = _LIMIT.search(text)
            warning = f"max_tokens {call.max_tokens} is more than the model has room for, so its own limit applied"
            if self.needs_max_tokens:
                is_lower = limit and int(limit[1]) < call.max_tokens
                return Fallback({"max_tokens": int(limit[1])}, warning) if limit and is_lower else None
            return Fallback({"max_tokens": None}, warning, lasting=bool(limit and int(limit[1]) <= call.max_tokens))
        if fault.cause == "length" and _ASKS_FOR_FEWER.search(text) and call.max_tokens >= 8 * _FEWEST_TOKENS:
            warning = f"max_tokens {self.max_tokens} is more than the server has room for, so fewer were sent"
            return Fallback({"max_tokens": call.max_tokens // 2}, warning, lasting=False, is_cramped=True)
        if call.max_tokens_name == self.max_tokens_name and call.max_tokens_name in text and _REFUSED.search(text):
            return Fallback({"max_tokens_name": _OTHER_NAME[call.max_tokens_name]})
        return None


def as_sent(call: Call, request: Request) -> Call:
    """The call with its messages in the form that the model takes."""
    first, *rest = call.messages
    if request.schema is not None and call.schema is None:
        # A server that will not take the schema holds the reply to nothing, so the model is shown it in full.
        schema = quick_json(request.schema).decode()
        if schema not in first["content"]:
            first = first | {"content": f"{first['content']}\n\nIt must fit this schema:\n{schema}"}
    if not call.has_system_role and first["role"] == "system" and rest:
        user, *rest = rest
        first = user | {"content": f"{first['content']}\n\n{user['content']}"}
    return call if first is call.messages[0] else call._replace(messages=[first, *rest])


def sendable(text: str) -> str:
    """The text with a lone surrogate replaced, since servers and SDKs refuse one."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


LONGEST_WAIT = 300.0
_ADVICE: dict[Cause | None, str] = {
    "credit": "Add credit, or raise the account's spending limit.",
    "daily_quota": "The day's quota is spent. Go on once it has been renewed.",
    "allowance": "The prompt is more than the account may send in a minute.",
    "spent_tokens": "Raise the model's max_tokens.",
}
_ALL_REFUSED = (
    "One call after another was refused. Check the server and the model's settings. If the fault lies with the "
    'questions, give the error the category "permanent" in custom_error_patterns.'
)
_TRUNCATED = (
    "the server read only {:,} tokens of the prompt. Raise its context size (for Ollama, OLLAMA_CONTEXT_LENGTH), and "
    "then ask only such questions again with: karenina regrade"
)

# Two threads that import the same large packages can deadlock.
_IMPORTING = threading.Lock()


class _RefusedError(CallError):
    """The model refused a parameter that the call can do without."""

    def __init__(self, message: str, fallback: Fallback) -> None:
        super().__init__("rejected", message)
        self.fallback = fallback


class Model:
    """A model that can be called, on one event loop. Without a `key`, this machine's environment gives one."""

    def __init__(
        self,
        config: ModelConfig,
        run: VerificationConfig,
        key: str | None,
        guard: Guard,
        price: Price | None = None,
        prepare: Callable[[ModelConfig], None] = lambda _: None,
    ) -> None:
        self._price, self._prepare = price, prepare
        self.config = config
        self.name = ModelIdentity.from_model_config(config).display_string
        self.policy = config.retry_policy or run.retry_policy
        self._silence, self._longest_reply = own_timeout(config) or run.request_timeout, run.reply_timeout
        self._patterns = run.custom_error_patterns
        self.key = key or find_key(config)
        self.guard = guard
        self.fallbacks = ParameterFallbacks.of(config)
        self._cache = PromptCache.of(config, price)
        self.redactor = Redactor(config, self.key)
        self._transport: Transport | None = None
        self._unready: str | None = None
        self._opening = asyncio.Lock()
        self._refused = Streak()
        self.unreadable = Streak(IN_A_ROW)
        """Of a judge's replies that could not be used."""

    async def warm_up(self) -> None:
        """Do the slow imports, and `prepare`, in a thread. A model that is unusable says so at its first call."""
        async with self._opening:
            if not self._transport and not self._unready:
                await asyncio.to_thread(self._open)

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()

    async def transport(self) -> Transport:
        """The model's transport. If it cannot be used here, this stops the model and raises a CallError."""
        if not self._transport:
            await self.warm_up()
        if not self._transport:
            raise self.guard.refuse(str(self._unready))
        return self._transport

    async def call(
        self, request: Request, meter: Meter, stage: str, send: Send | None = None, backoff: Backoff | None = None
    ) -> Reply:
        """The model's reply, or a CallError once retrying is of no use. `meter` counts every try that was billed.

        An agent's library makes its requests itself, in `send`. `backoff` replaces the retry policy.
        """
        send = send or (self._transport or await self.transport()).send
        call, fallbacks = self.fallbacks.shape(request, self._cache.mark(request) if self._cache else None)
        retries: Counter[str] = Counter()
        probes, was_billed = 0, False
        while True:
            draft = PartialReply(longest=request.longest)
            try:
                await self._attempt(request, send, as_sent(call, request), draft, retries["timeout"])
                meter.add(stage, self.name, draft.usage)
                reply = reply_of(draft, probes)
                if not (fallback := self.fallbacks.fallback_for_silence(call, reply)):
                    break
            except _RefusedError as refusal:
                fallback = refusal.fallback
            except CallError as error:
                if draft.usage:
                    meter.add(stage, self.name, draft.usage)
                error.was_billed = was_billed = was_billed or bool(draft.usage)
                prompt = call.messages[-1]["content"]
                if error.cause == "unknown" and self._refused.is_too_long_with(prompt, is_repeat=meter.is_second_try):
                    raise self.guard.refuse(f"{error.message.rstrip('.')}. {_ALL_REFUSED}") from None
                await self._wait_or_raise(error, retries, backoff)
                meter.retries[error.kind] += 1
                continue
            call, probes = call._replace(**fallback.changes), probes + 1
            fallbacks.append(fallback)
        if reply.text:
            self.fallbacks.learn(call, fallbacks)
        for warning in filter(None, [*(fallback.warning for fallback in fallbacks), *draft.warnings]):
            meter.warn(f"{self.name}: {warning}")
        _check_room(call, draft, reply, fallbacks)
        return reply

    def priced(self, usage: Usage | None, service_tier: str | None = None) -> Usage | None:
        return priced(usage, self._price and self._price.by_service.get(str(service_tier), self._price))

    async def _wait_or_raise(self, error: CallError, retries: Counter[str], backoff: Backoff | None) -> None:
        if not error.transient:
            raise error
        if not await wait_to_retry(error, retries, backoff or self.policy.for_category(error.kind)):
            self.guard.gave_up(error)
            raise error

    def _open(self) -> None:
        try:
            check_ready(self.config, need_key=not self.key)
            with _IMPORTING:
                self._prepare(self.config)
                self._transport = open_transport(self.config, self.key)
        except InputError as error:
            self._unready = self.redactor.text(error.message) if self.config.function else error.message
        except TransportError as fault:
            self._unready = f"it cannot be set up: {self.redactor.line(fault.text)}"

    async def _attempt(
        self, request: Request, send: Send, call: Call, draft: PartialReply, timeouts_so_far: int
    ) -> None:
        await _fall_in()
        async with self.guard.admit(request) as attempt:
            was_accepted = False
            try:
                await self._receive(send, call, draft, self.policy.timeout_for(self._silence, timeouts_so_far))
            except TransportError as fault:
                draft.finish = None
                # A model that hides its reasoning is at work, and billing, long before it has sent any text.
                was_accepted = bool(draft.heard_at) and fault.kind in ("connection", "timeout")
                raise self._error(call, fault) from None
            finally:
                is_unfinished = draft.has_run_on or draft.finish in (None, "timeout")
                if is_unfinished and not draft.usage and (was_accepted or any(draft.text) or any(draft.reasoning)):
                    draft.usage = estimated(call, draft)
                attempt.usage = draft.usage = self.priced(draft.usage, draft.service_tier)
            if draft.has_run_on:
                draft.warnings.append("a reply ran on and was cut")
            self._refused.end()
            await _fall_in()

    async def _receive(self, send: Send, call: Call, draft: PartialReply, silence: float) -> None:
        """Receive a reply. Raises TransportError unless it ended, or was still arriving at `reply_timeout`."""
        try:
            async with asyncio.timeout(max(self._longest_reply, 2 * silence)) as whole:
                await within(silence, send(call, draft), lambda: draft.heard_at)
        except TimeoutError:
            if whole.expired() and (any(draft.text) or any(draft.reasoning)):
                draft.finish = draft.finish or "timeout"
            # A stream may linger after its last word.
            if draft.finish is None:
                text = f"timed out: the server was silent for {silence:g} s"
                raise TransportError("timeout", text, type_names=["TimeoutError", "APITimeoutError"]) from None
        if draft.odd_finish and draft.odd_finish not in (self.config.normal_finish_reasons or ()):
            fix = 'If that is normal for it, list it in the model\'s "normal_finish_reasons"'
            raise TransportError("server_error", f'the server ended the reply with "{draft.odd_finish}". {fix}')

    def _error(self, call: Call, fault: TransportError) -> CallError:
        message = self.redactor.line(fault.text)
        chosen = fault.kind_under(self._patterns)
        if not chosen and (fallback := self.fallbacks.fallback_for(call, fault)):
            return _RefusedError(message, fallback)
        kind, cause = (chosen, None) if chosen else (fault.kind, fault.cause)
        if kind == "stopped" or cause in ("allowance", "spent_tokens"):
            return CallError(kind, f"{message.rstrip('.')}. {self._advice(fault)}".rstrip(), cause=cause)
        if kind != "rejected" and (fault.retry_after or 0) > LONGEST_WAIT:
            return CallError(
                "stopped", f"{message.rstrip('.')}. The server asks for {fault.retry_after:.0f} s of rest."
            )
        error = CallError(kind, message, fault.retry_after, cause)
        error.traceback = fault.traceback and self.redactor.text(fault.traceback)
        return error

    def _advice(self, fault: TransportError) -> str:
        if self.config.interface in APPS:
            return 'Check "endpoint_base_url", "http_headers" and "http_body".' if fault.status else ""
        if fault.cause == "key":
            return f"Check {key_source(self.config)}."
        if fault.cause == "model":
            return f'Check the model name "{self.config.model_name}" and the base URL.'
        if "temperature" in fault.text:
            return 'Set "temperature" to null to send none.'
        return _ADVICE.get(fault.cause, "Check the model's settings and its extra_kwargs.")


async def _fall_in() -> None:
    """Let the other units that are ready catch up. A step is cheaper when many take it in a row, from warm caches."""
    await asyncio.sleep(0)


def priced(usage: Usage | None, price: Price | None) -> Usage | None:
    """The usage with its cost. What the server says that it charged stands."""
    if usage is None or usage.cost is not None or price is None:
        return usage
    cost = price.of(usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens)
    return usage._replace(cost=cost)


def _check_room(call: Call, draft: PartialReply, reply: Reply, fallbacks: list[Fallback]) -> None:
    """Raise if the server had no room for the whole prompt or reply. What came of that is not the model's doing."""
    if draft.usage and was_truncated(call, draft.usage):
        raise CallError("rejected", _TRUNCATED.format(draft.usage.input_tokens), cause="length")
    if reply.finish == "length" and not draft.has_run_on and any(fallback.is_cramped for fallback in fallbacks):
        raise CallError("rejected", f"the server left room for only {call.max_tokens:,} tokens", cause="length")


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


_LATE = 0.05
_GRACE = 5.0
_MOST_EXTENSIONS = 5


async def within(seconds: float, work: Awaitable[None], heard_at: Callable[[], float] = lambda: 0.0) -> None:
    """Await `work`, or raise TimeoutError once nothing has been heard of it for so many seconds.

    A timer that fires late shows that this event loop was blocked, by a slow template for instance. The paid reply
    may be waiting in the socket, so the timer is set again.
    """
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def ring(extensions: int) -> None:
        nonlocal timer
        late = loop.time() - timer.when()
        if (left := heard_at() + seconds - time.monotonic()) > 0:
            timer = loop.call_later(left, ring, _MOST_EXTENSIONS)
        elif late > _LATE and extensions:
            timer = loop.call_later(min(seconds, late + _GRACE), ring, extensions - 1)
        else:
            timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds, ring, _MOST_EXTENSIONS)
        try:
            await work
        finally:
            timer.cancel()


def open_transport(config: ModelConfig, key: str | None) -> Transport:
    """The transport for a model's interface. Its imports take seconds, so call this in a thread."""
    name, url = config.model_name, base_url(config)
    match transport_name(config.interface):
        case "anthropic":
            return _open_claude(config, url, key)
        case "openai" if not config.is_agent:
            from karenina.models.openai import EndpointTransport

            return EndpointTransport(name, url or "", key, transport_options(config))
        case "openai" | "langchain":  # An agent's library needs a LangChain model.
            from karenina.models.langchain import LangChainTransport

            return LangChainTransport(provider_of(config) or "openai", name, url, key, transport_options(config))
        case "function" if config.function:
            from karenina.models.applications import FunctionTransport

            return FunctionTransport(config.function)
        case "http":
            from karenina.models.applications import HttpTransport

            return HttpTransport(config)
    raise InputError(f'the interface "{config.interface}" has no transport, so it cannot be called')


def _open_claude(config: ModelConfig, url: str | None, key: str | None) -> Transport:
    from karenina.models.anthropic import ClaudeTransport
    from karenina.models.openai import EndpointTransport

    parser = EndpointTransport(config.model_name, other, key, {}) if (other := parser_url(config)) else None
    ignored = sorted((config.extra_kwargs or {}).keys() - options_of(config).keys())
    warnings = [f'the interface "{config.interface}" ignores {some_of(ignored)} in extra_kwargs'] if ignored else []
    return ClaudeTransport(config.model_name, url, key, parser, warnings)


# A model that has never worked is most likely set up wrongly, and gets less patience.
IN_A_ROW, IN_A_ROW_AT_FIRST = 10, 3


class Streak:
    """The different prompts that have failed in one way since the last one that did not."""

    def __init__(self, at_first: int = IN_A_ROW_AT_FIRST) -> None:
        self._prompts: set[int] = set()
        self._limit = at_first

    def end(self) -> None:
        self._prompts.clear()
        self._limit = IN_A_ROW

    def is_too_long_with(self, prompt: str, *, is_repeat: bool = False) -> bool:
        """Record a failed prompt, and return whether too many have failed in a row.

        A repeat counts only if nothing has worked since its first try, and then the lower limit applies.
        """
        if is_repeat:
            return hash(prompt) in self._prompts and len(self._prompts) >= IN_A_ROW_AT_FIRST
        self._prompts.add(hash(prompt))
        return len(self._prompts) >= self._limit
