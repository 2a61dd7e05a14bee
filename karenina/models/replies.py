"""What providers reply: the text apart from the reasoning, and what each error means."""

import html
import json
import math
import re
import string
import time
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, cast

from karenina.encoding import rough_tokens
from karenina.models.types import Call, Cause, Kind, PartialReply, Reply
from karenina.schemas.config.models import ErrorPatternConfig
from karenina.schemas.messages import has_reasoning_tags, split_reasoning
from karenina.schemas.run import Finish
from karenina.schemas.usage import Usage

# Each provider's reasons for ending a reply. Any other is taken for an outage, such as `insufficient_system_resource`.
_REASONS: dict[Finish, str] = {
    "stop": "stop end_turn stop_sequence tool_calls tool_use function_call eos eos_token end complete completed",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded pause_turn "
    "schema_enforcement_failed",
    "refusal": "content_filter content_filtered refusal safety recitation blocklist prohibited_content spii sensitive "
    "guardrail_intervened error_toxic",
}
_FINISHES = {reason: finish for finish, reasons in _REASONS.items() for reason in reasons.split()}
_CIRCLE = 200


def take_finish(reason: str, draft: PartialReply) -> None:
    """Gemini adds its own word after a colon, as in `content_filter: RECITATION`."""
    finish = _FINISHES.get(reason.partition(":")[0].lower())
    draft.finish, draft.odd_finish = finish or "stop", None if finish else reason


def take_content(content: str | list[Any], draft: PartialReply) -> None:
    """Add a message's content to the reply. It is a string, or blocks of which only some are the answer."""
    if isinstance(content, str):
        draft.text.append(content)
        return
    for block in content:
        if isinstance(block, str):
            draft.text.append(block)
        elif block.get("type") in ("text", "refusal"):
            draft.text.append(_text_of(block.get(block["type"])))
        elif block.get("type") in ("thinking", "reasoning"):
            draft.reasoning.append(_text_of(block.get(block["type"]) or block.get("summary")))


def _text_of(value: str | list[dict[str, Any]] | None) -> str:
    return value if isinstance(value, str) else "".join(part.get("text", "") for part in value or ())


def cut_if_running_on(draft: PartialReply) -> bool:
    """End a reply whose visible text has passed its limit. Transports ask after each piece of a stream."""
    if draft.longest is None or draft.finish or sum(map(len, draft.text)) <= draft.longest:
        return False
    draft.text[:] = ["".join(draft.text)]
    text = split_reasoning(draft.text[0])[0].lstrip()
    # Prose may be reasoning whose opening tag was in the prompt, so it is cut only once it goes round in circles.
    if len(text) > draft.longest and (text.startswith(("{", "```")) or text.count(text[-_CIRCLE:]) > 3):
        draft.finish, draft.has_run_on = "length", True
    return draft.has_run_on


def reply_of(draft: PartialReply, probes: int) -> Reply:
    """A draft that never finished ran out of time. One that ends inside a `<think>` block was cut off."""
    text, thoughts, closed = _joined(draft.text), "", True
    # In a reply that is JSON from end to end, a tag can only be part of a quotation.
    if has_reasoning_tags(text) and not _is_json(text):
        text, thoughts, closed = split_reasoning(text)
    finish = "declined" if draft.has_declined else draft.finish or "timeout"
    reasoning = "\n\n".join(filter(None, (_joined(draft.reasoning).strip(), thoughts)))
    return Reply(text, reasoning, "length" if finish == "stop" and not closed else finish, draft.usage, probes)


def _joined(pieces: list[str]) -> str:
    text = "".join(pieces)
    # A stream may cut a character between its two surrogates.
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


_SMALLEST_CONTEXT = 1000
# A word, or a piece of a sequence or of a script without spaces that is longer than tokens are on average.
_A_TOKEN_AT_LEAST = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,3}|[^\W\u0e00-\u0eff\u3040-\u9fff]{1,14}")


def billed_output(sent: int, received: int, total: object, reasoning: int) -> int:
    """Gemini and xAI leave reasoning out of the reply's tokens, and bill it.

    genai-prices' extractors need to know the provider behind a URL, and miss Gemini's, which only the total shows.
    """
    with_reasoning = received + reasoning if reasoning > received else received
    return max(with_reasoning, total - sent) if isinstance(total, int) else with_reasoning


def estimated(call: Call, draft: PartialReply) -> Usage:
    """The likely usage of a reply that ended before its server had counted it."""
    sent = sum(rough_tokens(message["content"]) for message in call.messages)
    received = rough_tokens("".join([*draft.reasoning, *draft.text]))
    # A stream's piece is at least one token, however short it is.
    return Usage(sent, max(received, len(draft.reasoning) + len(draft.text)), is_estimate=True)


def was_truncated(call: Call, usage: Usage) -> bool:
    """Whether the server dropped part of the prompt, as Ollama does with what its context cannot hold.

    What Ollama keeps is about its context's size or half of it, usually a power of two.
    """
    if usage.input_tokens < _SMALLEST_CONTEXT:
        return False
    words = sum(len(_A_TOKEN_AT_LEAST.findall(message["content"])) for message in call.messages)
    is_a_context_size = abs(usage.input_tokens / 2 ** round(math.log2(usage.input_tokens)) - 1) < 0.02
    return words > usage.input_tokens * (1.05 if is_a_context_size else 2)


LARGEST_REPLY = 64 * 2**20

# The names that the providers' SDKs give these, so that `custom_error_patterns` mean the same on every interface.
_TYPE_NAMES = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    409: "ConflictError",
    422: "UnprocessableEntityError",
    429: "RateLimitError",
    529: "OverloadedError",
}
_QUOTED_INPUT = re.compile(r""", ['"](?:flagged_)?input['"]: """)
_LONGEST_BODY = 4000
_KEY_CHARACTERS = f"{string.ascii_letters}{string.digits}-_.+/="


class TransportError(Exception):
    """A failed request as a transport saw it. `text` may hold a key.

    `status` is the HTTP status, or the one implied.
    """

    def __init__(
        self,
        kind: Kind,
        text: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        type_names: Iterable[str] = (),
        cause: Cause | None = None,
    ) -> None:
        super().__init__(kind)
        self.kind: Kind = kind
        self.text = text
        self.status = status
        self.retry_after = retry_after
        self.type_names = frozenset(type_names)
        self.cause = cause
        self.traceback: str | None = None
        """Of a user's function."""

    def kind_under(self, patterns: Sequence[ErrorPatternConfig]) -> Kind | None:
        """The kind that the first of the user's own patterns to match gives it."""
        for rule in patterns:
            by_type = rule.match_type == "type_name"
            if rule.pattern in self.type_names if by_type else rule.pattern.lower() in self.text.lower():
                if rule.category == "permanent":
                    return "stopped" if self.kind == "stopped" else "rejected"
                return cast("Kind", rule.category.value)
        return None


def type_names(error: BaseException) -> list[str]:
    return [ancestor.__name__ for ancestor in type(error).__mro__]


def http_error(status: int, body: object, headers: Mapping[str, str], names: Iterable[str] = ()) -> TransportError:
    """The error for an HTTP status. `body` is the reply's text or its parsed JSON. `headers` must ignore case."""
    detail = _describe(body)
    rule = rule_for(status, detail)
    return TransportError(
        rule.kind,
        f"HTTP {status}: {detail}" if detail else f"HTTP {status}",
        status=status,
        retry_after=wait_asked_for(status, headers),
        type_names=[*names, _TYPE_NAMES.get(status, "InternalServerError" if status >= 500 else "APIStatusError")],
        cause=rule.cause,
    )


def inner_error(error: object, names: Iterable[str] = ()) -> TransportError:
    """An error that came inside a 200, as OpenRouter's do and as any does in the middle of a stream."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if re.fullmatch(r"[45]\d\d", code):
        return http_error(int(code), error, {}, names)
    return http_error(implied_status(_describe(error)), error, {}, names)


def garbled(body: str) -> TransportError:
    return TransportError("server_error", f"the reply is not a chat completion: {_describe(body) or '(empty)'}")


def ended_early(names: Iterable[str] = ()) -> TransportError:
    return TransportError(
        "connection", "the stream ended before the reply did", type_names=[*names, "APIConnectionError"]
    )


def too_large() -> TransportError:
    return TransportError("rejected", f"the reply is larger than {LARGEST_REPLY // 2**20} MB")


def _describe(body: object) -> str:
    # Some servers quote the request back, and its words must not be taken for theirs.
    return _QUOTED_INPUT.split(_summary(body), maxsplit=1)[0]


def _summary(body: object) -> str:
    if isinstance(text := body, str):
        try:
            body = json.loads(text)
        except (ValueError, RecursionError):
            return _plain(_clipped(text))
    if isinstance(body, list) and len(body) == 1:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    if not isinstance(body, dict) or not body.get("message"):
        return _clipped(str(body or ""))
    labels = dict.fromkeys(str(body[key]) for key in ("type", "code", "param", "details", "metadata") if body.get(key))
    return _clipped(f"{body['message']} ({', '.join(labels)})" if labels else str(body["message"]))


def _clipped(text: str) -> str:
    """The text, shortened between words, since half a key would escape redaction."""
    return text if len(text) <= _LONGEST_BODY else text[:_LONGEST_BODY].rstrip(_KEY_CHARACTERS)


def _plain(page: str) -> str:
    """A proxy's error page, without its markup."""
    if not page.lstrip().startswith("<"):
        return page
    title = re.search(r"<title>([^<]+)", page, re.IGNORECASE)
    return html.unescape(title[1] if title else re.sub(r"<[^<>]*>", " ", page)).strip()


# What providers' errors mean: one rule for each, with a reply that it is for. The first rule that fits a reply decides.
# Providers reword their messages, so a rule goes by codes where there are any.
_ANY = range(1000)
_BAD_REQUEST = (400, 422)
_SERVER_ERROR = frozenset(range(500, 1000)) - {501}


@dataclass(frozen=True, slots=True)
class Rule:
    """What one kind of reply means. A reply fits if it has one of the `statuses`, and the `words`."""

    kind: Kind
    cause: Cause
    statuses: Container[int]
    words: str
    example: tuple[int, str]

    def is_in(self, text: str) -> bool:
        return bool(re.search(self.words, text, re.IGNORECASE))


RULES = (
    Rule("stopped", "key", (401,), "", (401, "Unauthorized")),
    # OpenRouter reserves credit for the calls in flight, and gives it back when they end.
    Rule("rate_limit", "busy", (402,), r"in_flight_budget", (402, "Wait ({'reason': 'in_flight_budget_exhausted'})")),
    Rule("stopped", "credit", (402,), "", (402, "Payment required")),
    Rule(
        "stopped",
        "credit",
        _ANY,
        r"insufficient[_ ](quota|credits|balance)|credit[_ ]balance|spend_limit|billing_(hard_limit|error|not_active)"
        r"|specified \w* ?API usage limits",
        (429, "You exceeded your current quota (insufficient_quota)"),
    ),
    # Waiting never helps, since this one request is more than a minute's whole allowance.
    Rule(
        "rejected",
        "allowance",
        (413, 429),
        r"Limit:? \d+, Requested:? ~?\d+",
        (429, "Request too large on tokens per min (TPM): Limit 30000, Requested 36278"),
    ),
    # Gemini's comes with a hint to retry in seconds, though nothing returns until tomorrow.
    Rule(
        "stopped",
        "daily_quota",
        (429,),
        r"per[-_ ]?day|daily (limit|quota)",
        (429, "Quota exceeded ([{'quotaId': 'GenerateRequestsPerDayPerProjectPerModel'}])"),
    ),
    Rule("rate_limit", "busy", (429, 529), "", (529, "Overloaded")),
    Rule("timeout", "busy", (408,), "", (408, "Request timeout")),
    Rule("server_error", "busy", (409,), "", (409, "Conflict")),
    # The slots of llama.cpp's server share one cache, so this says that too many calls are in flight.
    Rule(
        "rate_limit", "busy", _SERVER_ERROR, r"context size has been exceeded", (500, "Context size has been exceeded.")
    ),
    Rule(
        "rejected",
        "spent_tokens",
        _BAD_REQUEST,
        r"output limit was reached",
        (400, "Could not finish the message because max_tokens or model output limit was reached."),
    ),
    Rule(
        "stopped",
        "max_tokens",
        _BAD_REQUEST,
        r"max_(completion_)?tokens\W{1,3}(must|should) be (less than or equal to|at most|<=)"
        r"|range of max_tokens is",
        (400, "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`"),
    ),
    Rule("rejected", "length", (413,), "", (413, "Request entity too large")),
    Rule(
        "rejected",
        "length",
        _ANY,
        r"context[_ ](length|window|size|limit)|maximum (model|prompt) length|max_model_len|request_too_large"
        r"|(prompt|input|string)( is)? too long|too many (input )?tokens|input token count|reduce the length",
        (400, "prompt is too long: 250000 tokens > 200000 maximum"),
    ),
    # Some servers let a chat template's own error through as a 500.
    Rule(
        "stopped",
        "system_role",
        (*_BAD_REQUEST, 500),
        r"system.{0,30}(not supported|unsupported)|(not support|unsupported).{0,30}system|roles must alternate"
        r"|developer instruction is not enabled",
        (400, "System role not supported"),
    ),
    Rule("server_error", "busy", _SERVER_ERROR, "", (502, "Bad gateway")),
    Rule(
        "rejected",
        "filter",
        _ANY,
        r"content[_ ](filter|policy|management)|invalid_prompt|flagged|moderation",
        (400, "The prompt was filtered (content_filter)"),
    ),
    Rule(
        "stopped",
        "key",
        _ANY,
        r"invalid[_ ](x-)?api[_ -]key|api[_ ]key[_ ](not valid|invalid)|authentication_error|incorrect api key",
        (400, "API key not valid"),
    ),
    Rule("stopped", "key", (403,), "", (403, "Forbidden")),
    Rule(
        "stopped",
        "model",
        _ANY,
        r"model_not_found|(invalid|unknown|not a valid) model|model\b.{0,120}(does not exist|not found)",
        (400, "m is not a valid model ID"),
    ),
    Rule(
        "stopped",
        "setting",
        _BAD_REQUEST,
        r"(unknown|unsupported|unrecognized|unexpected)[_ ](request |keyword )?(parameter|argument|field|value)"
        r"|extra (inputs|fields)|temperature|top_[pk]\b|max_(completion_)?tokens",
        (400, "Unsupported parameter: 'top_k'"),
    ),
    Rule("rejected", "unknown", _BAD_REQUEST, "", (400, "Model unloaded")),
    Rule("stopped", "model", _ANY, "", (404, "Not found")),
)

# An error inside a 200 has no status of its own.
_IMPLIED_BY_WORDS = {r"rate[_ ]limit": 429, r"overloaded": 529, r"invalid_request|bad_?request": 400}
_IMPLIED_BY_CAUSE: dict[Cause, int] = {"length": 400, "filter": 400, "key": 401, "model": 404}


def rule_for(status: int, text: str) -> Rule:
    return next((rule for rule in RULES if status in rule.statuses and rule.is_in(text)), RULES[-1])


def implied_status(text: str) -> int:
    by_words = (status for words, status in _IMPLIED_BY_WORDS.items() if re.search(words, text, re.IGNORECASE))
    by_cause = (_IMPLIED_BY_CAUSE.get(rule.cause) for rule in RULES if rule.words and rule.is_in(text))
    return next(by_words, None) or next(filter(None, by_cause), 500)


_LONGEST_RESET = 60.0
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def wait_asked_for(status: int, headers: Mapping[str, str]) -> float | None:
    return _retry_after(headers) or (_reset(headers) if status == 429 else None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _reset(headers: Mapping[str, str]) -> float | None:
    """When OpenAI's used-up allowance is full again. Part of it returns sooner, hence the cap."""
    waits = [
        sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"(\d+(?:\.\d+)?)(ms|s|m|h)", reset))
        for allowance in ("requests", "tokens")
        if headers.get(f"x-ratelimit-remaining-{allowance}") == "0"
        and (reset := headers.get(f"x-ratelimit-reset-{allowance}"))
    ]
    return min(max(waits), _LONGEST_RESET) if waits else None
