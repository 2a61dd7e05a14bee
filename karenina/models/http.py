"""A user's own endpoint in a model's place: a JSON body goes in, and the answer is at a path in the reply."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import aiohttp
import jmespath
from jmespath.exceptions import JMESPathError

from karenina.encoding import quick_json
from karenina.models.openai import chat_messages, new_session, proxy_for, read_body, transport_errors
from karenina.models.providers import http_headers
from karenina.models.replies import TransportError, http_error, inner_error
from karenina.models.types import Call, PartialReply
from karenina.schemas.columns import cell_of, only_column_in
from karenina.schemas.config import ModelConfig
from karenina.schemas.validation import some_of


class HttpTransport:
    def __init__(self, config: ModelConfig) -> None:
        self._url, self._body, self._path = str(config.endpoint_base_url), config.http_body, config.http_reply_path
        self._proxy = proxy_for(self._url)
        self._headers = {"content-type": "application/json"} | {n.lower(): v for n, v in http_headers(config).items()}
        self._session: aiohttp.ClientSession | None = None
        self._has_answered = False

    async def send(self, call: Call, draft: PartialReply) -> None:
        self._session = self._session or new_session()
        own = {"question": call.messages[-1]["content"], "messages": chat_messages(call), "metadata": call.metadata}
        data = quick_json(_placed(self._body, {**(call.metadata or {}), **own}))
        with transport_errors(draft):
            async with self._session.post(
                self._url, data=data, headers=self._headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                body = (await read_body(response)).decode(response.charset or "utf-8-sig", "replace")
        if not 200 <= response.status < 300:
            raise http_error(response.status, body, response.headers)
        draft.text.append(self._answer_in(body, response.content_type))
        draft.finish, self._has_answered = "stop", True

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _answer_in(self, body: str, content_type: str) -> str:
        # Flask calls any text that a view returns HTML. A whole page is from some other address.
        is_text = content_type == "text/html" and not re.match(r"(?i)\s*<(!doctype|html|head|body)", body)
        if self._path is None and (is_text or content_type in ("text/plain", "text/markdown")):
            return body
        try:
            # With "" for null, an answer that is null can be told from a path that leads nowhere.
            reply = json.loads(body, object_hook=lambda found: {k: "" if v is None else v for k, v in found.items()})
        except (ValueError, RecursionError):
            raise self._misfit(f"the reply is {content_type} and not JSON", "Check endpoint_base_url.") from None
        try:
            found = jmespath.search(self._path or "@", reply)
        except JMESPathError:
            found = None
        if found in (None, "") and isinstance(reply, dict) and reply.get("error"):
            raise inner_error(reply["error"])
        if isinstance(found, str | int | float):
            return str(found)
        paths = some_of(list(islice(_paths_to_text(reply, ""), 8)), 8)
        fix = f'Set "http_reply_path" to one of {paths}.' if paths else "It holds no text at all."
        raise self._misfit(f'the reply has no text at "{self._path}"' if self._path else "the reply is JSON", fix)

    def _misfit(self, problem: str, fix: str) -> TransportError:
        """Where the same settings have worked, an odd reply is the service's fault."""
        if self._has_answered:
            return TransportError("server_error", problem)
        return TransportError("stopped", f"{problem}. {fix}")


def _placed(part: Any, values: dict[str, Any]) -> Any:
    match part:
        case dict():
            return {name: _placed(inner, values) for name, inner in part.items()}
        case list():
            return [_placed(inner, values) for inner in part]
        case str() if name := only_column_in(part):
            return cell_of(values, name)
    return part


def _paths_to_text(part: Any, path: str) -> Iterator[str]:
    match part:
        case dict():
            for name, inner in part.items():
                step = name if name.isascii() and name.isidentifier() else json.dumps(name)
                yield from _paths_to_text(inner, f"{path}.{step}".removeprefix("."))
        case [first, *_]:
            yield from _paths_to_text(first, f"{path}[0]")
        case str() if part:
            yield path
