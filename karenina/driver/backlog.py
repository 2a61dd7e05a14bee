"""What is left of a plan, and whether its models can be called. Every refusal here comes before the first call."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from karenina.adapters.setup import check_ready
from karenina.driver.plan import Plan
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Entry
from karenina.schemas.problems import listing, some_of
from karenina.schemas.run.setup import Seat
from karenina.schemas.template_source import inspect_source, is_placeholder
from karenina.storage.journal.ledger import Ledger


@dataclass(frozen=True)
class Backlog:
    units: list[int]
    """In the order that they start."""
    questions: dict[int, Entry]
    triples: int
    calls: Counter[int]
    """The calls that each seat will get, if none has to be repeated."""
    warnings: list[str]
    given: int
    """The units whose answer is replayed, manual or from an earlier run."""


def find_backlog(plan: Plan, ledger: Ledger, only: Collection[str] | None) -> Backlog:
    """`only` leaves the other questions for later."""
    manifest, wanted = plan.manifest, None if only is None else set(only)
    units = list(dict.fromkeys(manifest.split(triple)[0] for triple in plan.order if ledger.is_open(triple)))
    if wanted is not None:
        units = [unit for unit in units if manifest.unit_key(unit)[0] in wanted]
    questions = {(index := manifest.place(unit).question): plan.questions[index] for unit in units}
    needs_judge = _inspect_templates(questions)
    given: dict[int, bool] = {}
    for unit, answer in plan.given():
        given.setdefault(unit, answer.needs_reading)
    calls, triples = Counter[int](), 0
    for unit in units:
        place, judges = manifest.place(unit), ledger.open_triples(unit)
        triples += len(judges)
        if place.question not in needs_judge:
            continue
        if not ledger.has_answer(unit) and unit not in given:
            calls[place.answerer] += 1
        is_unread = not ledger.already_read[unit] if ledger.has_answer(unit) else given.get(unit, True)
        if is_unread and needs_judge[place.question]:
            calls.update(plan.setup.judges[judge].number for judge in judges)
    return Backlog(
        units,
        questions,
        triples,
        calls,
        [*_warnings(questions.values()), *_unmatched(plan)],
        given=sum(unit in given for unit in units),
    )


def check_models(plan: Plan, backlog: Backlog, *, need_keys: bool) -> None:
    seats, limits = plan.setup.seats, plan.setup.config.answerer_concurrency_limits
    problems = [problem for seat in seats if backlog.calls[seat.number] if (problem := _problem(seat, need_keys))]
    if isinstance(limits, dict) and (unknown := limits.keys() - {seat.model.id for seat in plan.setup.answerers}):
        problems.append(f"answerer_concurrency_limits: no answerer has the id {some_of(sorted(unknown))}")
    if problems:
        raise InputError(listing(list(dict.fromkeys(problems))) + "\nNothing was run.")


def _problem(seat: Seat, need_key: bool) -> str | None:
    if seat.model.interface == "manual":
        return f"{seat} has no traces. Give them with --manual-traces FILE (in Python, manual_traces)."
    if seat.model.interface == "taskeval":
        return f'{seat} cannot answer: the interface "taskeval" only labels the output that TaskEval scores.'
    try:
        check_ready(seat.model, need_key=need_key)
    except InputError as error:
        return error.message
    return None


def _inspect_templates(questions: dict[int, Entry]) -> dict[int, bool]:
    """Whether each question that has a template needs a judge. Raises InputError for those whose syntax is wrong."""
    needs_judge, problems = {}, []
    for index, question in questions.items():
        try:
            if not is_placeholder(question.template):
                needs_judge[index] = inspect_source(question.template).needs_judge
        except InputError as error:
            problems.append(f'question "{question.id}": {error}')
    if problems:
        raise InputError(listing(problems) + "\nNothing was run.")
    return needs_judge


def _warnings(questions: Collection[Entry]) -> Iterator[str]:
    if blank := [question.id for question in questions if is_placeholder(question.template)]:
        yield f"these questions have no template yet, so they will be unscored: {some_of(blank)}"


def _unmatched(plan: Plan) -> Iterator[str]:
    store = plan.setup.config.replay_store
    if store and not any(answer.missing is None for _, answer in plan.given()):
        answerers = sorted({key.answering_model_id or "any" for key, _ in store.entries})
        yield f"no entry of the replay store fits this run. The answerers that it names: {some_of(answerers)}"
