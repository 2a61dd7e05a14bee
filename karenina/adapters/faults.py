"""What went wrong with a request, and whether it is the moment's, the request's or the model's fault."""

import html
import json
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from karenina.adapters.port import Cause, Kind
from karenina.adapters.refusals import implied_status, rule_for
from karenina.adapters.retry_after import wait_asked_for
from karenina.schemas.retry import ErrorPatternConfig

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


class Fault(Exception):  # noqa: N818 - it is what a CallError is made from, and never leaves this package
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


def http_fault(status: int, body: object, headers: Mapping[str, str], names: Iterable[str] = ()) -> Fault:
    """`body` is the reply's text or its parsed JSON. `headers` must ignore case."""
    detail = _describe(body)
    rule = rule_for(status, detail)
    return Fault(
        rule.kind,
        f"HTTP {status}: {detail}" if detail else f"HTTP {status}",
        status=status,
        retry_after=wait_asked_for(status, headers),
        type_names=[*names, _TYPE_NAMES.get(status, "InternalServerError" if status >= 500 else "APIStatusError")],
        cause=rule.cause,
    )


def inner_fault(error: object, names: Iterable[str] = ()) -> Fault:
    """An error that came inside a 200, as OpenRouter's do and as any does in the middle of a stream."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if re.fullmatch(r"[45]\d\d", code):
        return http_fault(int(code), error, {}, names)
    return http_fault(implied_status(_describe(error)), error, {}, names)


def garbled(body: str) -> Fault:
    return Fault("server_error", f"the reply is not a chat completion: {_describe(body) or '(empty)'}")


def ended_early(names: Iterable[str] = ()) -> Fault:
    return Fault("connection", "the stream ended before the reply did", type_names=[*names, "APIConnectionError"])


def too_large() -> Fault:
    return Fault("rejected", f"the reply is larger than {LARGEST_REPLY // 2**20} MB")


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
    """Not cut within a word, since half a key would escape redaction."""
    return text if len(text) <= _LONGEST_BODY else text[:_LONGEST_BODY].rstrip(_KEY_CHARACTERS)


def _plain(page: str) -> str:
    """A proxy's error page, without its markup."""
    if not page.lstrip().startswith("<"):
        return page
    title = re.search(r"<title>([^<]+)", page, re.IGNORECASE)
    return html.unescape(title[1] if title else re.sub(r"<[^<>]*>", " ", page)).strip()
