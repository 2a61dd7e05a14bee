"""Which parameters a model takes, learned from what it refuses."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from karenina.adapters.faults import Fault
from karenina.adapters.port import Call, Reply, Request
from karenina.adapters.settings import is_claude, options_of, parser_url, provider_of
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.models import DEFAULT_TEMPERATURE
from karenina.schemas.text import quick_json

_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_STRUCTURE = re.compile(
    r"response_format|output_config|schema|structured|grammar|guided|requested parameters", re.IGNORECASE
)
_THIS_SCHEMA = re.compile(r"invalid (json )?schema|too (complex|large|many|deep)", re.IGNORECASE)
_REFUSED = re.compile(
    r"support|unknown|unrecognized|unexpected|not (permitted|allowed)|extra (inputs|fields)", re.IGNORECASE
)
_ALLOWANCE = re.compile(r"Limit:? (\d+), Requested:? ~?(\d+)")
_FEWEST_TOKENS = 256
_LIMIT = re.compile(r"(?:length is|at most|max_model_len=|max_total_tokens=|>|less than or equal to|<=) ?`?(\d{1,9})")


@dataclass(frozen=True, slots=True)
class Concession:
    """A change to a call that was refused. If it is `lasting` and the call then works, later calls start with it.

    One that names a `schema` is for calls with that schema only.
    """

    changes: dict[str, Any]
    warning: str | None = None
    lasting: bool = True
    schema: str | None = None

    def applies_to(self, call: Call) -> bool:
        return any(getattr(call, name) != value for name, value in self.changes.items())


@dataclass(slots=True)
class Dialect:
    temperature: float | None
    max_tokens: int | None
    max_tokens_name: str
    needs_max_tokens: bool = False
    _learned: list[Concession] = field(default_factory=list)
    _refused_schemas: set[str] = field(default_factory=set)
    _took_a_schema: bool = False
    _silences: int = 0

    @classmethod
    def of(cls, config: ModelConfig) -> "Dialect":
        """`extra_kwargs` win over the settings, and what they put in the body itself is not sent a second time."""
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

    def shape(self, request: Request) -> tuple[Call, list[Concession]]:
        """The call for `request`, and the concessions that it already makes."""
        is_own = self.temperature is None or request.temperature is None
        call = Call(
            messages=[{"role": message.role.value, "content": sendable(message.text)} for message in request.messages],
            schema=None if self._refused_schemas and repr(request.schema) in self._refused_schemas else request.schema,
            temperature=self.temperature if is_own else request.temperature,
            max_tokens=self.max_tokens,
            max_tokens_name=self.max_tokens_name,
            stream=request.stream,
            stream_usage=request.stream,
        )
        made = [concession for concession in self._learned if concession.applies_to(call)]
        for concession in made:
            call = replace(call, **concession.changes)
        return call, made

    def concede(self, call: Call, fault: Fault) -> Concession | None:
        """What to change so that the model may take `call`, if the fault suggests anything."""
        if fault.cause == "allowance":
            return self._within_allowance(call, fault.text)
        if fault.cause == "system_role":
            return Concession({"has_system_role": False}) if call.has_system_role else None
        if fault.status in (None, 401, 402, 408, 429) or fault.cause in ("credit", "spent_tokens"):
            return None
        if fault.status in (400, 422) and (concession := self._about_a_parameter(call, fault)):
            return concession
        if call.schema is not None and (
            _STRUCTURE.search(fault.text) or fault.cause == "unknown" or fault.status == 501
        ):
            # A model that has taken other schemas objects only to this one.
            only_this = self._took_a_schema or _THIS_SCHEMA.search(fault.text)
            return Concession({"schema": None}, schema=repr(call.schema) if only_this else None)
        return None

    def concede_to_silence(self, call: Call, reply: Reply) -> Concession | None:
        """With a schema, vLLM's reasoning parser can leave no text at all. Only a first turn is sent again."""
        if call.schema is None or reply.text or reply.finish != "stop" or self._took_a_schema or len(call.messages) > 2:
            return None
        self._silences += 1
        # One empty reply may be chance.
        return Concession({"schema": None}, lasting=bool(reply.reasoning) or self._silences > 1)

    def learn(self, call: Call, made: list[Concession]) -> None:
        """`call` worked."""
        self._took_a_schema |= call.schema is not None
        for concession in made:
            if concession.schema:
                self._refused_schemas.add(concession.schema)
            elif concession.lasting and concession not in self._learned:
                self._learned.append(concession)

    def _about_a_parameter(self, call: Call, fault: Fault) -> Concession | None:
        text = fault.text
        # A temperature that the user chose is part of the experiment, so it is never dropped.
        is_ours = call.temperature != self.temperature or self.temperature == DEFAULT_TEMPERATURE
        if call.temperature is not None and is_ours and "temperature" in text.lower():
            return Concession({"temperature": None}, "the model refuses a temperature, so none was sent")
        if call.stream_usage and "stream_options" in text:
            return Concession({"stream_usage": False})
        if call.stream and re.search(r"\bstream(ing)?\b", text, re.IGNORECASE):
            return Concession({"stream": False, "stream_usage": False})
        return self._about_max_tokens(call, fault)

    def _within_allowance(self, call: Call, text: str) -> Concession | None:
        """Providers count `max_tokens` against a minute's allowance, so a lower one may let the request in."""
        found = _ALLOWANCE.search(text)
        if not found or call.max_tokens is None or call.max_tokens != self.max_tokens:
            return None
        room = call.max_tokens - (int(found[2]) - int(found[1]))
        warning = f"max_tokens {call.max_tokens} does not fit in the allowance of {found[1]} tokens, so fewer were sent"
        # The next prompt has another length, and so another amount of room.
        return (
            Concession({"max_tokens": room}, warning, lasting=False)
            if _FEWEST_TOKENS <= room < call.max_tokens
            else None
        )

    def _about_max_tokens(self, call: Call, fault: Fault) -> Concession | None:
        text = fault.text
        if call.max_tokens is None:
            return None
        if fault.cause == "max_tokens" and (most := _LIMIT.search(text)) and int(most[1]) < call.max_tokens:
            warning = f"max_tokens {call.max_tokens} is more than the model takes, so {most[1]} was sent"
            return Concession({"max_tokens": int(most[1])}, warning)
        if re.search(rf"\b{call.max_tokens}\b", text) and (fault.cause == "length" or _LIMIT.search(text)):
            # The server's own limit is the tighter one, so leaving ours out cannot lengthen the reply.
            limit = _LIMIT.search(text)
            warning = f"max_tokens {call.max_tokens} is more than the model has room for, so its own limit applied"
            if self.needs_max_tokens:
                is_lower = limit and int(limit[1]) < call.max_tokens
                return Concession({"max_tokens": int(limit[1])}, warning) if limit and is_lower else None
            return Concession({"max_tokens": None}, warning, lasting=bool(limit and int(limit[1]) <= call.max_tokens))
        if call.max_tokens_name == self.max_tokens_name and call.max_tokens_name in text and _REFUSED.search(text):
            return Concession({"max_tokens_name": _OTHER_NAME[call.max_tokens_name]})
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
    return call if first is call.messages[0] else replace(call, messages=[first, *rest])


def sendable(text: str) -> str:
    """Servers and SDKs refuse a lone surrogate, so the model reads the replacement character."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
