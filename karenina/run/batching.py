"""Which of a run's models go through batches."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from karenina.grading.traits import searches, traits_of
from karenina.interfaces import APPS, RECORDED
from karenina.models.providers import batch_provider
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.entities.rubric import AgenticRubricTrait
from karenina.schemas.setup import RunModel, Setup
from karenina.schemas.validation import refuse


def with_batches(setup: Setup, questions: Collection[StoredQuestion]) -> Setup:
    """The setup with its batched models, at their batch prices. Raises InputError for one that cannot be."""
    called = [model for model in (*setup.answerers, *setup.judges) if model.config.interface not in RECORDED]
    chosen = [model for model in called if (setup.config.batch if model.config.batch is None else model.config.batch)]
    # The user's own application has no price to halve, so it runs directly beside models that have one.
    chosen = [model for model in chosen if model.config.batch or model.config.interface not in APPS] or chosen
    fix = 'Run it directly: leave out --batch, or give it "batch": false in a preset.'
    refuse(
        [
            f"{model} cannot go in a batch: {why}. {fix}"
            for model in chosen
            for why in _hindrance(setup, model, questions)
        ]
    )
    if setup.config.batch and not chosen:
        refuse(["--batch: none of this run's models takes batches"])
    numbers = frozenset(model.number for model in chosen)
    prices = {number: price.in_a_batch() if number in numbers else price for number, price in setup.prices.items()}
    return replace(setup, batched=numbers, prices=prices) if numbers else setup


def _hindrance(setup: Setup, model: RunModel, questions: Collection[StoredQuestion]) -> Iterator[str]:
    """A unit is run again after each batch, so whatever else it buys or does would be repeated."""
    config, is_judge = setup.config, model.role == "judge"
    if model.config.interface in APPS:
        yield "it is your own function or endpoint"
    elif model.config.is_agent or (is_judge and config.agentic_parsing):
        yield "it is an agent, each of whose turns would wait for another batch"
    elif batch_provider(model.config) is None:
        yield "only OpenAI, Anthropic and servers with OpenAI's Batch API take them"
    elif is_judge and config.deep_judgment_mode == "full" and config.deep_judgment_search_enabled:
        yield "its searches would be made again for each batch"
    elif is_judge and config.rubric_enabled:
        for question in questions:
            traits = traits_of(setup, question)
            if searches(config, question.id, traits) or any(isinstance(t, AgenticRubricTrait) for t in traits):
                yield "the rubric has an agent or a search, which would be run again for each batch"
                return
