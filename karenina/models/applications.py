"""A user's own application in a model's place: a function, or an endpoint that takes and gives JSON."""

import asyncio
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from itertools import islice
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import aiohttp
import jmespath
from jmespath.exceptions import JMESPathError

from karenina.encoding import quick_json
from karenina.exceptions import InputError
from karenina.models import function_worker
from karenina.models.function_worker import Caller, Result
from karenina.models.openai import chat_messages, new_session, proxy_for, read_body, transport_errors
from karenina.models.providers import http_headers
from karenina.models.replies import TransportError, http_error, inner_error
from karenina.models.types import Call, Kind, PartialReply
from karenina.schemas.columns import cell_of, only_column_in
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.functions import FunctionFiles, LiveFunction
from karenina.schemas.validation import some_of

_KINDS: dict[str, Kind] = {"RateLimit": "rate_limit", "Timeout": "timeout", "Connect": "connection"}


class FunctionTransport:
    def __init__(self, function: FunctionFiles | LiveFunction) -> None:
        self._function = function
        self._caller = _start(function)
        self._restarting = asyncio.Lock()

    async def send(self, call: Call, draft: PartialReply) -> None:
        async with self._restarting:
            if isinstance(self._caller, _Process) and self._caller.has_ended:
                await self._restart()
        given = {"question": call.messages[-1]["content"], "messages": chat_messages(call), "metadata": call.metadata}
        pending = Future[Result]()
        await asyncio.to_thread(self._caller.start, given, partial(_settle, pending))
        if "text" not in (result := await asyncio.wrap_future(pending)):
            raise _fault(result)
        draft.text.append(result["text"])
        draft.finish = "stop"

    async def close(self) -> None:
        self._caller.close()

    async def _restart(self) -> None:
        self._caller.close()
        try:
            self._caller = await asyncio.to_thread(_start, self._function)
        except InputError as error:
            raise TransportError("stopped", error.message) from None


def _start(function: FunctionFiles | LiveFunction) -> "Caller | _Process":
    if isinstance(function, FunctionFiles):
        return _Process(function)
    try:
        return Caller(function.call)
    except (TypeError, ValueError) as error:
        raise InputError(f"it cannot be called: {error}") from None


def _settle(pending: Future[Result], result: Result) -> None:
    with suppress(InvalidStateError):  # The call has timed out.
        pending.set_result(result)


def _fault(result: Result) -> TransportError:
    """Any exception is worth another try. Those of a busy or slow service also slow the run down."""
    names = " ".join(result["names"]) + " RateLimit" * (result["status"] == 429)
    kind: Kind = next((kind for word, kind in _KINDS.items() if word in names), "server_error")
    fault = TransportError(kind, f"the function failed: {result['message']}", type_names=result["names"])
    fault.traceback = result["traceback"]
    return fault


class _Process:
    """The process that runs a function. It ends when this one does, since its connection closes."""

    def __init__(self, function: FunctionFiles) -> None:
        self._copies = tempfile.TemporaryDirectory(prefix="karenina-function-", ignore_cleanup_errors=True)
        top = "" if _is_here(function) else _unpacked(function, self._copies.name)
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                # Without -B it would leave __pycache__ in the user's folder. What it prints must not mix with results.
                [sys.executable, "-P", "-B", "-u", function_worker.__file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,
                cwd=folder if Path(folder := top + function.folder).is_dir() else None,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.has_ended = False
        self._numbers, self._sending = itertools.count(1), threading.Lock()
        loaded = Future[Result]()
        self._waiting: dict[int, Callable[[Result], object]] = {0: loaded.set_result}
        is_lone = Path(function.path).stem == function.module and not function.is_installed
        roots = [top + root for root in function.roots]
        self._connection.send((roots, top + function.path if is_lone else None, function.module, function.name))
        threading.Thread(target=self._listen, daemon=True).start()
        if failure := loaded.result():
            self.close()
            raise InputError(f"it cannot be loaded:\n{failure['traceback'] or failure['message']}")

    def start(self, given: dict[str, Any], deliver: Callable[[Result], object]) -> None:
        with self._sending:
            self._waiting[number := next(self._numbers)] = deliver
            with suppress(OSError):
                self._connection.send((number, given))
            if self.has_ended:
                self._fail_all()

    def close(self) -> None:
        if self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._copies.cleanup()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                number, result = self._connection.recv()
                self._waiting.pop(number)(result)
        self._process.wait()
        with self._sending:
            self.has_ended = True
            self._fail_all()
            self._connection.close()

    def _fail_all(self) -> None:
        code = self._process.returncode
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        while self._waiting:
            # The calls beside the one that did it are not at fault, so all are tried again as after an outage.
            result = {"message": f"its process {how}", "traceback": "", "names": ["ConnectionError"], "status": None}
            self._waiting.popitem()[1](result)


def _is_here(function: FunctionFiles) -> bool:
    """Whether this node has the function's files as they were planned. Then it has the data beside them too."""
    with suppress(OSError):
        return function.is_installed or all(Path(path).read_bytes() == data for path, data in function.sources.items())
    return False


def _unpacked(function: FunctionFiles, top: str) -> str:
    for path, source in function.sources.items():
        Path(top + path).parent.mkdir(parents=True, exist_ok=True)
        Path(top + path).write_bytes(source)
    return top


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
