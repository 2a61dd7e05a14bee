"""OpenAI's Batch API and Anthropic's Message Batches, through the makers' SDKs.

The SDKs' own retries are off: neither sends an idempotency key, so a creation that is repeated is bought twice.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, cast

import httpx2

from karenina.encoding import quick_json, to_json
from karenina.models.model import open_transport
from karenina.models.openai import CompletionReader
from karenina.models.providers import batch_provider
from karenina.models.replies import TransportError, http_error, inner_error
from karenina.models.sdk import Json, MessageReader, fault_of
from karenina.models.types import Call, PartialReply
from karenina.schemas.config import ModelConfig

if TYPE_CHECKING:
    from anthropic import Anthropic
    from openai import OpenAI

_SECONDS = 600
# How far the provider's clock may be behind this machine's.
_SKEW_SECONDS = {"openai": 86_400, "anthropic": 3600}
_JSON_LINES = {"Accept": "application/binary"}
_CHAT: Literal["/v1/chat/completions"] = "/v1/chat/completions"
_NOT_RUN = TransportError("server_error", "the batch expired or was cancelled before this request was run")

Result = tuple[str, PartialReply | TransportError]
"""A request's id, and what came of it."""


class Standing(NamedTuple):
    """How a batch stands. One that was refused as a whole has a `fault`."""

    status: str
    has_ended: bool
    done: int = 0
    fault: TransportError | None = None
    queue_limit: int | None = None
    """If it did not fit in the queue: the tokens that the queue holds, or 0 if that was not said."""


class Search(NamedTuple):
    """A batch that was found again, or whether one that is still running might be it."""

    id: str | None
    is_unsure: bool = False


class BatchApi(Protocol):
    """Every method but `line` may raise what the SDK does. See `faults`."""

    most_requests: int
    most_bytes: int

    def line(self, request_id: str, call: Call) -> bytes: ...

    def upload(self, lines: IO[bytes]) -> str | None:
        """The id of the file, if the provider takes one. That buys nothing."""

    def create(self, lines: IO[bytes], file: str | None, token: str) -> str: ...

    def find(self, token: str, file: str | None, at: float, size: int, known: Collection[str]) -> Search: ...

    def standing(self, batch: str) -> Standing: ...

    def results(self, batch: str) -> Iterator[Result]: ...

    def cancel(self, batch: str) -> None: ...


class Batchable(Protocol):
    """A transport whose calls a batch can hold."""

    def body(self, call: Call) -> Json: ...

    def sdk_client(self) -> Any:
        """A blocking client of the maker's SDK, with the transport's address, key and headers."""


@contextmanager
def faults() -> Iterator[None]:
    """Turns an SDK's errors into TransportErrors."""
    try:
        yield
    except TransportError:
        raise
    # The SDKs let their HTTP library's errors through while they stream.
    except Exception as error:  # noqa: BLE001
        raise fault_of(error) from None


def open_batches(config: ModelConfig, key: str | None) -> BatchApi:
    transport = cast("Batchable", open_transport(config, key))
    client = transport.sdk_client().with_options(max_retries=0, timeout=_SECONDS)
    return (_OpenAIBatches if batch_provider(config) == "openai" else _AnthropicBatches)(client, transport.body)


def _read(
    reader: Callable[[PartialReply], CompletionReader | MessageReader], body: object
) -> PartialReply | TransportError:
    try:
        reader(draft := PartialReply()).read_whole(to_json(body))
    except TransportError as fault:
        return fault
    return draft


def _results(pieces: Iterable[bytes], read: Callable[[Json], Result]) -> Iterator[Result]:
    """A line that cannot be read is a result for no request, and costs only its own."""
    rest = b""
    # The SDKs' iter_lines would also break at a line separator inside a string.
    for piece in chain(pieces, [b"\n"]):
        *lines, rest = (rest + piece).split(b"\n")
        for line in filter(bytes.strip, lines):
            try:
                yield read(json.loads(line))
            except (ValueError, LookupError, TypeError, AttributeError):
                yield "", _NOT_RUN


class _OpenAIBatches:
    most_requests, most_bytes = 50_000, 190_000_000

    def __init__(self, client: "OpenAI", body: Callable[[Call], Json]) -> None:
        self._client, self._body = client, body

    def line(self, request_id: str, call: Call) -> bytes:
        return quick_json({"custom_id": request_id, "method": "POST", "url": _CHAT, "body": self._body(call)}) + b"\n"

    def upload(self, lines: IO[bytes]) -> str:
        return self._client.files.create(file=("karenina.jsonl", lines), purpose="batch").id

    def create(self, lines: IO[bytes], file: str | None, token: str) -> str:
        made = self._client.batches.create(
            input_file_id=str(file), endpoint=_CHAT, completion_window="24h", metadata={"karenina": token}
        )
        return made.id

    def find(self, token: str, file: str | None, at: float, size: int, known: Collection[str]) -> Search:
        # The list is not promised to be newest first, so it is left only once it has shown itself to be.
        newer = 0
        for batch in self._client.batches.list(limit=100):
            if (batch.metadata or {}).get("karenina") == token or batch.input_file_id == file:
                return Search(batch.id)
            if batch.created_at < min(newer, at - _SKEW_SECONDS["openai"]):
                break
            newer = batch.created_at
        return Search(None)

    def standing(self, batch: str) -> Standing:
        found = self._client.batches.retrieve(batch)
        counts, errors = found.request_counts, (found.errors and found.errors.data) or []
        has_ended = found.status in ("completed", "failed", "expired", "cancelled")
        standing = Standing(
            found.status.replace("_", " "), has_ended, counts.completed + counts.failed if counts else 0
        )
        if found.status != "failed":
            return standing
        said = "; ".join(dict.fromkeys(f"{error.message} ({error.code})" for error in errors[:3])) or "no reason given"
        limit = re.search(r"Limit: ([\d,]+)", said)
        is_full = any(error.code == "token_limit_exceeded" for error in errors)
        return standing._replace(
            fault=TransportError("stopped", f"its batch was refused: {said}"),
            queue_limit=(int(limit[1].replace(",", "")) if limit else 0) if is_full else None,
        )

    def results(self, batch: str) -> Iterator[Result]:
        found = self._client.batches.retrieve(batch)
        for file in filter(None, [found.output_file_id, found.error_file_id]):
            with self._client.files.with_streaming_response.content(file) as response:
                yield from _results(response.iter_bytes(), self._result)

    def _result(self, line: Json) -> Result:
        response, error = line.get("response") or {}, line.get("error") or {}
        if response.get("status_code") == 200:
            return line["custom_id"], _read(CompletionReader, response.get("body"))
        if response.get("status_code"):
            return line["custom_id"], http_error(response["status_code"], response.get("body") or error, {})
        return line["custom_id"], _NOT_RUN if str(error.get("code")).startswith("batch_") else inner_error(error)

    def cancel(self, batch: str) -> None:
        self._client.batches.cancel(batch)


class _AnthropicBatches:
    # The API takes 256 MB, but a creation is one request, which is held in memory.
    most_requests, most_bytes = 100_000, 64_000_000

    def __init__(self, client: "Anthropic", body: Callable[[Call], Json]) -> None:
        self._client, self._body = client, body
        self._betas: dict[str, None] = {}

    def line(self, request_id: str, call: Call) -> bytes:
        body = self._body(call)
        self._betas |= dict.fromkeys(body.pop("betas", ()))
        return quick_json({"custom_id": request_id, "params": body}) + b"\n"

    def upload(self, lines: IO[bytes]) -> None:
        """The requests go with the creation."""

    def create(self, lines: IO[bytes], file: str | None, token: str) -> str:
        # Untyped, since the SDK would hold every request in memory several times.
        body = b'{"requests":[%s]}' % lines.read().rstrip().replace(b"\n", b",")
        headers = {"anthropic-beta": ",".join(self._betas)} if self._betas else {}
        made: Any = self._client.post(
            "/v1/messages/batches", content=body, cast_to=object, options={"headers": headers}
        )
        return str(made["id"])

    def find(self, token: str, file: str | None, at: float, size: int, known: Collection[str]) -> Search:
        """A batch has no name, and shows its requests' ids only once it has ended."""
        is_unsure = False
        for batch in self._client.messages.batches.list(limit=100):
            if batch.created_at.timestamp() < at - _SKEW_SECONDS["anthropic"]:
                break
            if batch.id in known or sum(batch.request_counts.to_dict().values()) != size:  # type: ignore[arg-type]
                continue
            if batch.processing_status != "ended":
                is_unsure = True
            elif next((name for name, _ in self.results(batch.id) if name), "").startswith(token):
                return Search(batch.id)
        return Search(None, is_unsure)

    def standing(self, batch: str) -> Standing:
        found = self._client.messages.batches.retrieve(batch)
        status, counts = found.processing_status, found.request_counts
        return Standing(status.replace("_", " "), status == "ended", counts.succeeded + counts.errored)

    def results(self, batch: str) -> Iterator[Result]:
        if url := self._client.messages.batches.retrieve(batch).results_url:
            # Untyped, since the SDK's own reader stops at the first line that it cannot read.
            response = self._client.get(url, cast_to=httpx2.Response, stream=True, options={"headers": _JSON_LINES})
            with closing(response):
                yield from _results(response.iter_bytes(), self._result)

    def _result(self, line: Json) -> Result:
        result = line["result"]
        if result["type"] == "succeeded":
            return line["custom_id"], _read(MessageReader, result["message"])
        error = result.get("error")
        return line["custom_id"], inner_error(error.get("error", error)) if error else _NOT_RUN

    def cancel(self, batch: str) -> None:
        self._client.messages.batches.cancel(batch)
