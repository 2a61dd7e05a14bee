"""Whether everything that a backlog needs is at hand. Every refusal here comes before the first call."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

from karenina.adapters.setup import check_ready
from karenina.driver.backlog import Backlog
from karenina.driver.plan import Plan
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Entry
from karenina.schemas.problems import listing, some_of
from karenina.schemas.run.setup import Seat, Setup


def check_rubrics(plan: Plan) -> None:
    if not plan.setup.config.rubric_enabled:
        return
    from karenina.grading.rubrics import rubric_problems, traits_of

    _refuse(rubric_problems(plan.setup, plan.questions))
    is_idle = not any(traits_of(plan.setup, question) for question in plan.questions)
    if is_idle and plan.setup.config.evaluation_mode == "rubric_only":
        _refuse(['the evaluation mode is "rubric_only", and these questions have no rubric to score'])


def check_readiness(plan: Plan, backlog: Backlog, *, need_keys: bool) -> None:
    setup, limits = plan.setup, plan.setup.config.answerer_concurrency_limits
    problems = [problem for seat in setup.seats if backlog.calls[seat.number] for problem in _of_seat(seat, need_keys)]
    if isinstance(limits, dict) and (unknown := limits.keys() - {seat.model.id for seat in setup.answerers}):
        problems.append(f"answerer_concurrency_limits: no answerer has the id {some_of(sorted(unknown))}")
    _refuse([*problems, *_of_agents(setup, backlog.questions.values())])
    _refuse(list(_of_tools(setup, backlog.questions.values(), need_keys)))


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
    yield from _raised_by(lambda: check_ready(seat.model, need_key=need_key))


def _of_agents(setup: Setup, questions: Collection[Entry]) -> Iterator[str]:
    if setup.config.agentic_parsing or setup.config.workspace_output_mode != "none":
        yield "agentic parsing and workspace capture are not supported yet"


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
