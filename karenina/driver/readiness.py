"""Whether everything that a backlog needs is at hand. Every refusal here comes before the first call."""

import logging
from collections.abc import Callable, Collection, Iterator
from functools import partial

from karenina.adapters.readiness import check_ready
from karenina.driver.backlog import Backlog
from karenina.driver.plan import Plan
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Entry
from karenina.schemas.problems import listing, some_of
from karenina.schemas.run.setup import Seat, Setup

_log = logging.getLogger("karenina")


def check_rubrics(plan: Plan) -> None:
    if not plan.setup.config.rubric_enabled:
        return
    from karenina.grading.rubrics import lack_of_agents, rubric_problems, traits_of

    lack, spoils_all = lack_of_agents(plan.setup, plan.questions)
    _refuse(rubric_problems(plan.setup, plan.questions) + ([lack] if lack and spoils_all else []))
    if lack:
        _log.warning("%s", lack)
    traits = {trait.name for question in plan.questions for trait in traits_of(plan.setup, question)}
    _warn_of_unused_settings(plan, traits)
    if not traits and plan.setup.config.evaluation_mode == "rubric_only":
        _refuse(['the evaluation mode is "rubric_only", and these questions have no rubric to score'])


def _warn_of_unused_settings(plan: Plan, traits: set[str]) -> None:
    config = plan.setup.config
    if config.deep_judgment_rubric_mode == "custom" and (custom := config.deep_judgment_rubric_config):
        named = {name for listed in (custom.global_traits, *custom.question_specific.values()) for name in listed}
        if unknown := (named - traits) | (custom.question_specific.keys() - plan.state.questions.keys()):
            _log.warning("deep_judgment_rubric_config names %s, which this run lacks", some_of(sorted(unknown)))


def check_readiness(plan: Plan, backlog: Backlog, *, need_keys: bool) -> None:
    questions = backlog.questions.values()
    _refuse(list(problems_of_models(plan, backlog, need_keys=need_keys)))
    _refuse(list(_of_tools(plan.setup, questions, need_keys)))


def problems_of_models(plan: Plan, backlog: Backlog, *, need_keys: bool) -> Iterator[str]:
    setup, limits = plan.setup, plan.setup.config.answerer_concurrency_limits
    for seat in setup.seats:
        if backlog.calls[seat.number]:
            yield from _of_seat(seat, need_keys)
    if isinstance(limits, dict) and (unknown := limits.keys() - {seat.model.id for seat in setup.answerers}):
        yield f"answerer_concurrency_limits: no answerer has the id {some_of(sorted(unknown))}"
    yield from _of_budget(setup, backlog)


def _refuse(problems: list[str]) -> None:
    if problems:
        raise InputError(listing(list(dict.fromkeys(problems))) + "\nNothing was run.")


def _raised_by(check: Callable[[], None]) -> Iterator[str]:
    try:
        check()
    except InputError as error:
        yield error.message


def _of_seat(seat: Seat, need_key: bool) -> Iterator[str]:
    if seat.model.interface == "manual":
        yield f"{seat} has no traces. Give them with --manual-traces FILE (in Python, manual_traces)."
    if seat.model.interface == "taskeval":
        yield f'{seat} cannot answer: the interface "taskeval" only labels the output that TaskEval scores.'
    yield from _raised_by(lambda: check_ready(seat.model, need_key=need_key, answers=seat.role == "answerer"))


def _of_budget(setup: Setup, backlog: Backlog) -> Iterator[str]:
    for seat in setup.seats if setup.config.max_cost is not None else ():
        may_be_called = backlog.calls[seat.number] or backlog.possible_calls[seat.number]
        if may_be_called and seat.number not in setup.prices:
            yield f'max_cost cannot be kept: the price of {seat} is unknown. Set its "input_price" and "output_price".'


def _of_tools(setup: Setup, questions: Collection[Entry], need_key: bool) -> Iterator[str]:
    config = setup.config
    reads_templates = config.evaluation_mode != "rubric_only" and bool(questions)
    if reads_templates and (config.embedding_check_enabled or any("SemanticMatch" in q.template for q in questions)):
        from karenina.adapters.embeddings import check_embedder

        yield from _raised_by(lambda: check_embedder(config.embedding_check_model))
    tools = []
    if reads_templates and config.deep_judgment_mode == "full" and config.deep_judgment_search_enabled:
        tools.append(config.deep_judgment_search_tool)
    if config.rubric_enabled and _traits_search(setup, questions):
        tools.append(config.deep_judgment_rubric_search_tool)
    for tool in tools:
        from karenina.adapters.search import check_search

        yield from _raised_by(partial(check_search, tool, need_key=need_key))


def _traits_search(setup: Setup, questions: Collection[Entry]) -> bool:
    from karenina.grading.deep.traits import searches
    from karenina.grading.rubrics import traits_of

    return any(searches(setup.config, question.id, traits_of(setup, question)) for question in questions)
