"""LangChain's OpenAI chat model, made to keep the reasoning that compatible servers send."""

import json
from typing import Any
from urllib.parse import parse_qsl

from langchain_core.language_models import LanguageModelInput
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.utils import get_pydantic_field_names
from langchain_openai import ChatOpenAI
from openai import omit

from karenina.models.openai import CLIENT_OPTIONS, reasoning_in

# The options that still go to the client on an endpoint: those that its plain route honours, and our own tuning.
_FOR_THE_CLIENT = frozenset(
    {
        *("api_key", "default_headers", "organization", "openai_organization", "openai_proxy", "http_async_client"),
        *("cache", "max_retries", "stream_usage", "stream_chunk_timeout", "require_finish_signal"),
    }
)
_NOT_FOR_THE_BODY = CLIENT_OPTIONS | _FOR_THE_CLIENT | {"base_url"}
# OpenRouter and DeepSeek refuse the result of a tool call unless the reasoning behind the call comes back with it.
_ECHOED = ("reasoning_details", "reasoning_content")


class ReasoningChatOpenAI(ChatOpenAI):
    """Overrides the methods that LangChain's own packages do for this, and uses their `reasoning_content`."""

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], default_chunk_class: type, base_generation_info: dict[str, Any] | None
    ) -> ChatGenerationChunk | None:
        generation = super()._convert_chunk_to_generation_chunk(chunk, default_chunk_class, base_generation_info)
        if generation and (choices := chunk.get("choices")):
            generation.message.additional_kwargs["reasoning_content"] = reasoning_in(choices[0]["delta"])
        return generation

    def _create_chat_result(self, response: Any, generation_info: dict[str, Any] | None = None) -> ChatResult:
        for call in (call for choice in response.choices or () for call in choice.message.tool_calls or ()):
            call.function.arguments = _object_or_malformed(call.function.arguments)
        result = super()._create_chat_result(response, generation_info)
        extra, kept = response.choices[0].message.model_extra or {}, result.generations[0].message.additional_kwargs
        kept["reasoning_content"] = reasoning_in(extra)
        kept["echo"] = {name: extra[name] for name in _ECHOED if extra.get(name)}
        return result

    def _get_request_payload(
        self, input_: LanguageModelInput, *, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, stop=stop, **kwargs)
        for sent, message in zip(payload.get("messages", ()), self._convert_input(input_).to_messages(), strict=False):
            if sent.get("tool_calls"):
                sent.update(message.additional_kwargs.get("echo", {}))
        return payload


def _object_or_malformed(arguments: Any) -> str:
    """ChatOpenAI flags a call whose arguments are not JSON, but loses the reply if they are JSON and no object."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text if text.strip()[:1] in ("", "{") or text == "null" else f"`{text}`"


def openai_chat(model: str, options: dict[str, Any]) -> ChatOpenAI:
    """Unknown options go to `model_kwargs`, as ChatOpenAI would put them, but without its warning."""
    known = get_pydantic_field_names(ReasoningChatOpenAI)
    unknown = {name: value for name, value in options.items() if name not in known}
    own = {name: value for name, value in options.items() if name in known}
    return ReasoningChatOpenAI(model=model, **own | {"model_kwargs": unknown | (own.get("model_kwargs") or {})})


def endpoint_chat(model: str, options: dict[str, Any], *, has_key: bool) -> ChatOpenAI:
    """Sends what `EndpointTransport` would: options go into the body as they are, and no OpenAI account is named."""
    address, _, query = options["base_url"].partition("?")
    body = {name: value for name, value in options.items() if name not in _NOT_FOR_THE_BODY and value is not None}
    given = {name.lower(): str(value) for name, value in (options.get("default_headers") or {}).items()}
    is_unset = {
        "Authorization": not has_key,
        "OpenAI-Organization": not (options.get("organization") or options.get("openai_organization")),
        "OpenAI-Project": True,
    }
    unsent = {name: omit for name, unset in is_unset.items() if unset and name.lower() not in given}
    return ReasoningChatOpenAI(
        model=model,
        base_url=address,
        default_query=dict(parse_qsl(query)) | (options.get("default_query") or {}),
        extra_body=body | (options.get("model_kwargs") or {}) | (options.get("extra_body") or {}),
        model_kwargs={"extra_headers": unsent},
        use_responses_api=False,
        **{name: value for name, value in options.items() if name in _FOR_THE_CLIENT} | {"default_headers": given},
    )
