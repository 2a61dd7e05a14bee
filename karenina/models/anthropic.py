"""Anthropic's Messages API, through its SDK."""

from collections.abc import Mapping, Sequence
from typing import Any

from anthropic import Anthropic, AsyncAnthropic, AsyncStream, transform_schema

from karenina.models.openai import strict_schema
from karenina.models.replies import TransportError, cut_if_running_on
from karenina.models.sdk import NO_KEY, Json, MessageReader, fault_of, http_client
from karenina.models.types import Call, File, PartialReply, Transport

CACHED = {"type": "ephemeral"}
_OAUTH_PREFIX, _OAUTH_BETA = "sk-ant-oat", "oauth-2025-04-20"


class ClaudeTransport:
    """Calls Anthropic's Messages API. A `parser` takes plain calls instead. `warnings` go with every reply."""

    def __init__(
        self, model: str, base_url: str | None, key: str | None, parser: Transport | None, warnings: Sequence[str]
    ) -> None:
        self._model, self._parser, self._warnings = model, parser, warnings
        self._betas = [_OAUTH_BETA] if key and key.startswith(_OAUTH_PREFIX) else []
        self.client = AsyncAnthropic(
            # The SDK sends it as a bearer token, so OAuth and gateway tokens work here too.
            api_key=key or NO_KEY,
            base_url=base_url,
            max_retries=0,
            # The caller's deadline is the only timer, since it alone allows for a blocked event loop.
            timeout=None,
            http_client=http_client("anthropic"),
        )

    async def send(self, call: Call, draft: PartialReply) -> None:
        if self._parser:
            draft.warnings += self._warnings
            return await self._parser.send(call, draft)
        await self.exchange(self.body(call) | ({"stream": True} if call.stream else {}), draft)
        return None

    def body(self, call: Call) -> Json:
        system = "\n\n".join(message["content"] for message in call.messages if message["role"] == "system")
        messages = [message for message in call.with_files(_part) if message["role"] != "system"]
        instructions = system_of(system, is_cached=call.cache != "nothing")
        body = {"model": self._model, "messages": messages, **instructions, **settings_of(call)}
        if call.schema is not None and (strict := strict_schema(call.schema)):
            body["output_config"] = {"format": {"type": "json_schema", "schema": transform_schema(strict)}}
        return body

    def sdk_client(self) -> Anthropic:
        client = self.client
        return Anthropic(api_key=client.api_key, base_url=client.base_url, default_headers=self._with_betas({}))

    async def exchange(self, body: Json, draft: PartialReply, headers: Mapping[str, str] | None = None) -> Json:
        """Post `body` as it is. Return the whole message or raise a TransportError. `headers` are lower case."""
        draft.warnings += self._warnings
        reader = MessageReader(draft)
        try:
            await self._post(body, self._with_betas(headers or {}), reader, draft)
        except TransportError:
            raise
        # The SDK lets its HTTP library's errors through while it streams.
        except Exception as error:  # noqa: BLE001
            if draft.finish is None:
                raise fault_of(error) from None
        return reader.whole()

    async def close(self) -> None:
        await self.client.close()
        if self._parser:
            await self._parser.close()

    async def _post(self, body: Json, headers: dict[str, str], reader: MessageReader, draft: PartialReply) -> None:
        # Untyped, since the SDK's models cost CPU, and would hide what a reply that is no message says.
        events: AsyncStream[Any] = await self.client.post(
            "/v1/messages",
            body=body,
            options={"headers": headers},
            cast_to=object,
            stream=True,
            stream_cls=AsyncStream[object],
        )
        async with events:
            if "event-stream" not in events.response.headers.get("content-type", ""):
                return reader.read_whole(await events.response.aread())
            async for event in events:
                reader.read_event(event)
                if cut_if_running_on(draft):
                    break
        return None

    def _with_betas(self, headers: Mapping[str, str]) -> dict[str, str]:
        betas = ",".join(filter(None, [headers.get("anthropic-beta"), *self._betas]))
        return {**headers, **({"anthropic-beta": betas} if betas else {})}


def _part(file: File) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": file.data}
    return {"type": "image" if file.is_image else "document", "source": source}


def system_of(text: str, *, is_cached: bool = True) -> Json:
    """Marked for the cache, as the part that calls share. The API refuses a blank one."""
    mark = {"cache_control": CACHED} if is_cached else {}
    return {"system": [{"type": "text", "text": text, **mark}]} if text.strip() else {}


def settings_of(call: Call) -> Json:
    settings = {"max_tokens": call.max_tokens, "temperature": call.temperature}
    return {name: value for name, value in settings.items() if value is not None}
