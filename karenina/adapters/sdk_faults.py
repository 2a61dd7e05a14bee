"""The errors of LangChain and of the SDKs under it, as faults."""

import json
import re
from collections.abc import Iterator

from karenina.adapters.faults import Fault, ended_early, http_fault, inner_fault, type_names
from karenina.adapters.port import Kind

_STATUS_BY_TYPE = {
    "ModelAuthenticationError": 401,
    "ModelPermissionDeniedError": 403,
    "ModelNotFoundError": 404,
    "ContextOverflowError": 413,
    "ModelRateLimitError": 429,
    "RateLimitError": 429,
    "OverloadedError": 529,
    "ModelInvalidRequestError": 400,
    "ModelAPIError": 500,
    "InternalServerError": 500,
}
# The SDKs' aiohttp client reports a dropped connection as a timeout, so the first cause is asked first.
_KIND_BY_TYPE: dict[str, Kind] = {
    "SSLCertVerificationError": "stopped",
    **dict.fromkeys(("TimeoutError", "APITimeoutError", "ModelTimeoutError", "TimeoutException"), "timeout"),
    **dict.fromkeys(("ConnectionError", "ClientConnectionError", "ClientPayloadError", "TransportError"), "connection"),
    **dict.fromkeys(("APIConnectionError", "ModelConnectionError", "IncompleteStreamError"), "connection"),
}
_KIND_BY_WORDS: tuple[tuple[str, Kind], ...] = (
    (r"unexpected response type|null value for 'choices'|'NoneType' object", "server_error"),
    (r"\b(rate.?limit|overloaded|throttl)", "rate_limit"),
    (r"\b(timeout|timed out)\b", "timeout"),
    (r"\b(connection|network|dns)\b", "connection"),
)


def fault_of(error: Exception) -> Fault:
    # An SDK wraps what our own HTTP client raises.
    if own := next((cause for cause in _causes(error) if isinstance(cause, Fault)), None):
        return own
    names = type_names(error)
    return _of_reply(error, names) or _of_network(error, names) or _of_anything_else(error, names)


def _of_reply(error: Exception, names: list[str]) -> Fault | None:
    body = getattr(error, "body", None)
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    if isinstance(status, int) and status >= 300:
        headers = getattr(getattr(error, "response", None), "headers", None) or {}
        return http_fault(status, body or str(error), headers, names)
    # ChatOpenAI raises ValueError with the error that it found inside a 200.
    if inner := body or next((argument for argument in error.args if isinstance(argument, dict)), None):
        return inner_fault(inner, names)
    if status := next(filter(None, map(_STATUS_BY_TYPE.get, names)), None):
        return http_fault(status, str(error), {}, names)
    return None


def _of_network(error: Exception, names: list[str]) -> Fault | None:
    for cause in reversed(list(_causes(error))):
        if kind := next(filter(None, map(_KIND_BY_TYPE.get, type_names(cause))), None):
            what = "timed out" if kind == "timeout" else "the connection failed"
            return Fault(kind, f"{what}: {cause}", type_names=[*names, *type_names(cause)])
    return None


def _of_anything_else(error: Exception, names: list[str]) -> Fault:
    text = f"{type(error).__name__}: {error}"
    if "No generation chunks" in text:
        return ended_early(names)
    if isinstance(error, LookupError | AttributeError | json.JSONDecodeError | UnicodeDecodeError):
        return Fault("server_error", f"the reply is not a chat completion: {text}", type_names=names)
    for words, kind in _KIND_BY_WORDS:
        if re.search(words, text, re.IGNORECASE):
            return Fault(kind, text, type_names=names)
    # The client would not send this, as ChatAnthropic will not send a temperature to some models.
    return Fault("stopped", text, status=400, cause="setting", type_names=names)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
