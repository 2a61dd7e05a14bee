"""Which settings shape a result. Keys, addresses, limits and timeouts do not, and may change within a run.

Settings are listed only where they differ from their default, so adding one later leaves old fingerprints valid.
"""

import re
from collections.abc import Iterable
from typing import Any

from karenina.schemas.checkpoint import Entry
from karenina.schemas.config.models import ModelConfig
from karenina.schemas.config.options import shaping_options
from karenina.schemas.config.withholding import digest
from karenina.schemas.entities.rubric import DynamicRubric, Rubric
from karenina.schemas.template_source import template_id
from karenina.schemas.text import fingerprint
from karenina.schemas.verification.config import VerificationConfig

# Raise this when a change to grading could alter a verdict. A regrade then brings the older rows up to date.
RULES = "2"

MODEL_SETTINGS = {
    "model_provider",
    "temperature",
    "max_tokens",
    "system_prompt",
    "mcp_tool_filter",
    "mcp_tool_description_overrides",
    "agent_runtime",
    "agent_middleware",
    "max_context_tokens",
}
_GRADING_SETTING = re.compile(
    r"evaluation_mode|rubric_(trait_names|evaluation_strategy)|use_full_trace_.*|allow_partial_trace_scoring"
    r"|(abstention|sufficiency)_enabled|include_extraction_hints|embedding_check_.*|deep_judgment_.*(?<!_tool)"
    r"|agentic_(parsing(_trigger|_max_turns|_materialize_trace)?|judge_context|rubric_strategy)"
    r"|replay_parse_on_hydration_mismatch"
)
_NOT_OF_VERDICTS = re.compile("(?<!deep_judgment_)rubric|evaluation_mode|replay")
_OF_READING = {"prompt_config.parsing", "prompt_config.replace.parsing", "prompt_config.replace.comparison"}
_FROM_ENVIRONMENT = {"embedding_check_enabled", "embedding_check_model", "embedding_check_threshold"}


def _model_settings(model: ModelConfig) -> dict[str, Any]:
    settings = model.model_dump(include=MODEL_SETTINGS, exclude_defaults=True)
    return settings | {f"extra_kwargs.{name}": value for name, value in shaping_options(model.extra_kwargs).items()}


def answerer_settings(model: ModelConfig, config: VerificationConfig) -> dict[str, Any]:
    prompts = {
        "few_shot_config": config.few_shot_config and config.few_shot_config.model_dump(exclude_defaults=True),
        "prompt_config.generation": config.prompt_config and config.prompt_config.generation,
    }
    return _model_settings(model) | {name: value for name, value in prompts.items() if value is not None}


def judge_settings(model: ModelConfig, config: VerificationConfig) -> dict[str, Any]:
    """What shapes a judge's reading of an answer into a template."""
    return _model_settings(model) | {name: text for name, text in _prompts(config).items() if name in _OF_READING}


def _prompts(config: VerificationConfig) -> dict[str, str]:
    """The user's own instructions to judges."""
    texts = config.prompt_config.model_dump(exclude={"generation"}) if config.prompt_config else {}
    texts |= {f"replace.{task}": text for task, text in (texts.pop("replace", None) or {}).items()}
    return {f"prompt_config.{name}": text for name, text in texts.items() if text}


def grading_settings(config: VerificationConfig) -> dict[str, Any]:
    names = set(filter(_GRADING_SETTING.fullmatch, VerificationConfig.model_fields)) - _FROM_ENVIRONMENT
    settings = config.model_dump(include=names, exclude_defaults=True)
    if config.embedding_check_enabled:
        settings |= config.model_dump(include=_FROM_ENVIRONMENT)
    return settings | {name: text for name, text in _prompts(config).items() if name not in _OF_READING}


def verdict_settings(config: VerificationConfig) -> dict[str, Any]:
    """The grading settings that can change a verdict. Of a rubric's, only deep judgment can."""
    settings = {name: value for name, value in grading_settings(config).items() if not _NOT_OF_VERDICTS.search(name)}
    if config.evaluation_mode == "rubric_only":
        return settings | {"evaluation_mode": config.evaluation_mode}
    return {name: value for name, value in settings.items() if config.rubric_enabled or "rubric" not in name}


def itemised(settings: dict[str, Any]) -> str:
    """A fingerprint from which `changed_items` can tell the names of the settings that differ."""
    return " ".join(f"{name}={digest(value)}" for name, value in sorted(settings.items()))


def item_names(items: Iterable[str]) -> set[str]:
    return {item.rpartition("=")[0] for item in items}


def changed_items(before: str, now: str) -> list[str]:
    return sorted(item_names(set(before.split()) ^ set(now.split())))


def question_fingerprint(entry: Entry, config: VerificationConfig) -> str:
    examples = entry.few_shot_examples if config.few_shot_config else None
    rubrics = rubric_fingerprint(entry.rubric, entry.dynamic_rubric, config)
    return fingerprint(
        [entry.text, entry.raw_answer, template_id(entry.template), examples or None, entry.workspace_path, rubrics]
    )


def rubric_fingerprint(static: Rubric | None, dynamic: DynamicRubric | None, config: VerificationConfig) -> str | None:
    dumps = [
        rubric and rubric.model_dump(exclude_defaults=True, context={"fingerprint": True})
        for rubric in (static, dynamic)
    ]
    return fingerprint([dump or None for dump in dumps]) if config.rubric_enabled and any(dumps) else None
