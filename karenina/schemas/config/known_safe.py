"""What in a model's settings is known to hold no key. Nothing else is stored or shown."""

import os
import re

# Options, headers and URL parameters whose text is a choice, a label or a prompt. Numbers need no entry here.
_NAMES = frozenset(
    {
        *("type", "name", "model", "models", "mode", "format", "role", "content", "text", "user", "version"),
        *("stop", "stop_sequences", "bad_words", "samplers", "dry_sequence_breakers", "seed", "suffix", "truncate"),
        *("effort", "reasoning_effort", "reasoning_format", "summary", "verbosity", "display", "thinking_level"),
        *("service_tier", "speed", "betas", "include", "modalities", "truncation", "tool_choice", "keep_alive", "ttl"),
        *("prompt_cache_key", "prompt_cache_retention", "search_context_size", "inference_geo", "chat_template"),
        *("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "stop_token", "start_token", "end_token"),
        *("order", "only", "ignore", "sort", "route", "quantizations", "data_collection", "transforms", "provider"),
        *("response_mime_type", "category", "threshold", "guided_decoding_backend", "output_version", "tags"),
        *("organization", "openai_organization", "project", "location", "region", "region_name", "profile"),
        *("api_version", "openai_api_version", "azure_deployment", "deployment_name", "model_version", "task"),
        *("credentials_profile_name", "tiktoken_model_name", "endpoint_base_url_mode", "transport"),
        *("accept", "content_type", "user_agent", "referer", "http_referer", "x_title", "x_openrouter_title"),
        *("anthropic_beta", "anthropic_version", "openai_beta", "openai_organization", "openai_project"),
    }
)
# These describe the reply. The names inside them are the user's, and a property may well be called "key".
_SCHEMAS = frozenset(
    {
        *("response_format", "response_schema", "json_schema", "schema", "input_schema", "grammar", "logit_bias"),
        *("function", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    }
)
_TOO_SHORT_FOR_A_KEY = 5
_LONGEST_PLAIN_SEGMENT = 15
_WORD = re.compile(r"[A-Z]?[a-z]{0,15}\d{0,4}[a-z]?")
_VARIABLE_WORD = re.compile(r"[A-Z]{0,19}|[A-Z0-9]{0,10}")
_LOWER_CASE_VARIABLE = re.compile(r"[a-z_]*(key|token)")


def spelling(name: str) -> str:
    return name.lower().replace("-", "_")


def is_safe_text(text: str, name: str) -> bool:
    return len(text) <= _TOO_SHORT_FOR_A_KEY or spelling(name) in _NAMES


def is_schema(name: str) -> bool:
    return name in _SCHEMAS


def is_safe_segment(segment: str) -> bool:
    """Whether this part of a URL's path is short or made of words. Some MCP servers take their key there."""
    return len(segment) <= _LONGEST_PLAIN_SEGMENT or all(map(_WORD.fullmatch, re.split(r"[-_.:]", segment)))


def is_variable_name(text: str) -> bool:
    """Many keys are valid names too, so this one has to be set, or written as names are."""
    is_usual = all(map(_VARIABLE_WORD.fullmatch, text.split("_"))) or _LOWER_CASE_VARIABLE.fullmatch(text)
    return bool(is_usual) or text in os.environ
