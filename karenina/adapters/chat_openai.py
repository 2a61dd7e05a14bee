"""LangChain's OpenAI chat model, made to keep the reasoning that compatible servers send."""

from typing import Any

from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

from karenina.adapters.completions import reasoning_in


class ReasoningChatOpenAI(ChatOpenAI):
    """Overrides the two methods that LangChain's own packages do for this, and uses their `reasoning_content`."""

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], default_chunk_class: type, base_generation_info: dict[str, Any] | None
    ) -> ChatGenerationChunk | None:
        generation = super()._convert_chunk_to_generation_chunk(chunk, default_chunk_class, base_generation_info)
        if generation and (choices := chunk.get("choices")):
            generation.message.additional_kwargs["reasoning_content"] = reasoning_in(choices[0]["delta"])
        return generation

    def _create_chat_result(self, response: Any, generation_info: dict[str, Any] | None = None) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        reasoning = reasoning_in(response.choices[0].message.model_extra or {})
        result.generations[0].message.additional_kwargs["reasoning_content"] = reasoning
        return result
