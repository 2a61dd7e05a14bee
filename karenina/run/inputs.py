"""Whether each answerer can be given all that the questions hold, and all that its prompt names."""

from collections.abc import Collection, Iterator

from karenina.interfaces import APPS, RECORDED
from karenina.models.providers import is_claude, provider_of
from karenina.schemas.columns import columns_in, find_column, instead, lack_of
from karenina.schemas.config.functions import LiveFunction, find_function
from karenina.schemas.config.models import ModelConfig
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.setup import RunModel, Setup
from karenina.schemas.validation import some_of
from karenina.schemas.verification.config import VerificationConfig

_LARGEST_IMAGE_FOR_ANTHROPIC = 7_500_000
_ASK_FOR_MESSAGES = {"function": "Give it a parameter named messages", "http": 'Put "{messages}" in its "http_body"'}


def with_functions(config: VerificationConfig) -> VerificationConfig:
    """The config with each function's code as it is now."""
    return config.model_copy(update={"answering_models": list(map(with_function, config.answering_models))})


def with_function(model: ModelConfig) -> ModelConfig:
    if model.interface != "function":
        return model
    function = model.function
    if not isinstance(function, LiveFunction):
        if model.function_digest and not model.function_folder:  # A state does not hold a callable.
            return model
        function = find_function(model.model_name, model.function_folder)
    facts = {"function_digest": function.digest, "function_takes": function.takes}
    return model.model_copy(update=facts | {"function": function, "function_folder": getattr(function, "folder", None)})


def input_problems(
    setup: Setup, questions: Collection[StoredQuestion], all_questions: Collection[StoredQuestion]
) -> Iterator[str]:
    """A column counts if any of the benchmark's questions has it, since a blank cell is not kept."""
    for model in (model for model in setup.models if model.answers):
        if model.config.named_columns:
            yield from _column_problems(model.config, dict.fromkeys(name for q in all_questions for name in q.cells))
        template = model.config.prompt_template
        if template and not columns_in(template) and not all(question.files for question in questions):
            yield f"the prompt {template!r:.60} names no column. Put {{question}} where the question goes."
        if model.config.interface not in RECORDED:
            yield from _unsendable(model, questions)


def _column_problems(model: ModelConfig, columns: Collection[str]) -> Iterator[str]:
    for name in (name for name in model.named_columns if find_column(columns, name) is None):
        if name == model.response_column:
            yield f'--response-column: the sheet has no column "{name}" with anything in it. {instead(name, columns)}'
        else:
            is_in_prompt = name in columns_in(model.prompt_template or "")
            yield lack_of(name, columns, "the prompt" if is_in_prompt else f'the "http_body" of "{model.id}"')


def _unsendable(model: RunModel, questions: Collection[StoredQuestion]) -> Iterator[str]:
    config, files = model.config, [file for question in questions for file in question.files]
    if config.is_agent and (files or any(map(_has_turns, questions))):
        yield f"{model} is an agent, which takes one question as text, with no earlier turns, images or PDFs."
    if files and config.interface in APPS and not config.takes("messages"):
        yield f"{model} would never see the images and PDFs. {_ASK_FOR_MESSAGES[config.interface]}, which hold them."
    images = (file for file in files if file.media_type.startswith("image/"))
    if (is_claude(config) or provider_of(config) == "anthropic") and (
        large := dict.fromkeys(file.name for file in images if file.size > _LARGEST_IMAGE_FOR_ANTHROPIC)
    ):
        yield f"{model} takes images of up to {_LARGEST_IMAGE_FOR_ANTHROPIC / 1e6} MB. Shrink {some_of(large)}."


def _has_turns(question: StoredQuestion) -> bool:
    return any(turn["role"] != "system" for turn in question.earlier_messages or ())


def input_warnings(setup: Setup, questions: Collection[StoredQuestion]) -> Iterator[str]:
    for model in (model for model in setup.answerers if model.config.interface in APPS):
        if not model.config.takes("messages") and (setup.has_scenarios or any(q.earlier_messages for q in questions)):
            yield f"{model} sees only each chat's last message. {_ASK_FOR_MESSAGES[model.config.interface]} for all."
        if setup.config.max_cost is not None:
            yield f"what {model} spends by itself is not counted towards max_cost"
