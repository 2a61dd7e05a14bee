"""What providers' errors mean: one rule for each, with a reply that it is for.

The first rule that fits a reply decides. Providers reword their messages, so a rule goes by codes where there are any.
"""

import re
from collections.abc import Container
from dataclasses import dataclass

from karenina.adapters.port import Cause, Kind

_ANY = range(1000)
_BAD_REQUEST = (400, 422)
_SERVER_ERROR = frozenset(range(500, 1000)) - {501}


@dataclass(frozen=True, slots=True)
class Rule:
    """A reply fits if it has one of the `statuses`, and its message or labels have the `words`."""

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
        r"max_(completion_)?tokens\W{1,3}(must|should) be (less than or equal to|at most|<=)",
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
