"""What is left of a plan, and the calls that it will take."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from karenina.driver.extension_checks import warnings_about
from karenina.driver.plan import Plan
from karenina.driver.workspace_warnings import workspace_warnings
from karenina.exceptions import InputError
from karenina.grading.agentic.staffing import parses_workspace
from karenina.schemas.checkpoint import Entry
from karenina.schemas.problems import listing, some_of
from karenina.schemas.results import Outcome
from karenina.schemas.run.setup import Setup
from karenina.schemas.template_shape import shape_of
from karenina.schemas.template_source import SourceFacts, inspect_source, is_placeholder
from karenina.schemas.verification.config import VerificationConfig
from karenina.storage.journal.ledger import Ledger

_PARSING_CALLS = {"disabled": 1, "reasoning_only": 2, "full": 3}
_inspected = lru_cache(maxsize=256)(inspect_source)


class _RowCalls(NamedTuple):
    parsing: int
    checks: int
    scoring: list[Counter[int]]
    """For each judge, by seat. Empty if no rubric is scored."""


@dataclass
class Backlog:
    units: list[int]
    """In the order that they start."""
    questions: dict[int, Entry]
    warnings: list[str]
    triples: int = 0
    is_rough: bool = False
    """Whether some rows are graded in steps, and may take fewer or more calls than the one that is counted."""
    given: int = 0
    """The units whose answer need not be bought."""
    calls: Counter[int] = field(default_factory=Counter)
    """The calls that each seat will get, if none has to be repeated and each agent takes one turn."""
    possible_calls: Counter[int] = field(default_factory=Counter)
    """Those that a regrade makes only if what the judge is shown has changed."""


def find_backlog(plan: Plan, ledger: Ledger, only: Collection[str] | None) -> Backlog:
    """`only` leaves the other questions for later."""
    manifest, wanted = plan.manifest, None if only is None else set(only)
    units = list(dict.fromkeys(manifest.split(triple)[0] for triple in plan.order if ledger.is_open(triple)))
    if wanted is not None:
        units = [unit for unit in units if manifest.unit_key(unit)[0] in wanted]
    questions = {(index := manifest.place(unit).question): plan.questions[index] for unit in units}
    backlog = Backlog(units, questions, list(_warnings(plan, questions.values())))
    _count_calls(backlog, plan, ledger)
    return backlog


def _count_calls(backlog: Backlog, plan: Plan, ledger: Ledger) -> None:
    per_row = _calls_by_question(plan.setup, backlog.questions)
    unread, remembered = _given_units(plan), set(_remembered(plan))
    in_steps = {
        index: _facts(backlog.questions[index].template).is_one_answer for index, row in per_row.items() if row.parsing
    }
    needs: dict[str, dict[str, None]] = {}
    for unit in backlog.units:
        place, triples = plan.manifest.place(unit), ledger.open_triples(unit)
        backlog.triples += len(triples)
        if place.question not in per_row:
            continue
        is_given = ledger.has_answer(unit) or unit in unread
        backlog.given += is_given
        backlog.calls[place.answerer] += not is_given
        parsing, checks, scoring = per_row[place.question]
        is_unread = not ledger.already_read[unit] if ledger.has_answer(unit) else unread.get(unit, True)
        for judge, triple in triples.items():
            if plan.setup.judges[judge].is_no_judge:
                if need := _need_of_judge(plan.setup, backlog.questions[place.question], judge, is_unread=is_unread):
                    needs.setdefault(need, {})[backlog.questions[place.question].id] = None
                continue
            backlog.is_rough |= bool(parsing * is_unread) and in_steps[place.question] and triple not in remembered
            calls = backlog.possible_calls if triple in remembered else backlog.calls
            calls[plan.setup.judges[judge].number] += parsing * is_unread + checks
            if scoring:
                calls.update(scoring[judge])
    if needs:
        problems = [f"a judge is needed for {need}, in the questions {some_of(ids)}" for need, ids in needs.items()]
        raise InputError(
            f'{listing(problems)}\nName one with --parsing-model, or in "parsing_models". Nothing was run.'
        )


def _need_of_judge(setup: Setup, question: Entry, judge: int, *, is_unread: bool) -> str | None:
    """What code cannot do for a row by itself."""
    calls = _calls_of(setup, question)
    if calls.checks:
        return "the abstention and sufficiency checks"
    if calls.scoring and calls.scoring[judge][setup.judges[judge].number]:
        return "the rubric's traits"
    if calls.parsing and is_unread and not _facts(question.template).is_one_answer:
        return "templates that were not imported from a table by this release"
    return "deep judgment" if calls.parsing > 1 and is_unread else None


def _given_units(plan: Plan) -> dict[int, bool]:
    """Whether a judge has yet to read each answer that the run is given."""
    keys = (row.key for row in plan.prior.facts if row.answer_digest) if plan.prior else ()
    found = (plan.manifest.find_unit((key[0], key[1], key[3])) for key in keys)
    unread = {unit: True for unit in found if unit is not None}
    for unit, answer in plan.given():
        unread.setdefault(unit, answer.needs_reading)
    return unread


def _remembered(plan: Plan) -> Iterator[int | None]:
    if plan.prior and plan.prior.kind == "regrade" and not plan.prior.rereads:
        judges = {seat.identity: seat.fingerprint for seat in plan.setup.judges}
        for row in plan.prior.facts:
            is_read = row.has_readings and row.outcome is not Outcome.PENDING
            if is_read and row.fingerprints.get("judge") == judges[row.judge]:
                yield plan.manifest.find_triple(row.key)


def _calls_by_question(setup: Setup, questions: dict[int, Entry]) -> dict[int, _RowCalls]:
    """One row's calls, where it can be graded. Raises InputError for wrong syntax."""
    calls, problems = {}, []
    for index, question in questions.items():
        try:
            if not _lacks_template(setup, question):
                calls[index] = _calls_of(setup, question)
        except InputError as error:
            problems.append(f'question "{question.id}": {error}')
    if problems:
        raise InputError(listing(problems) + "\nNothing was run.")
    return calls


def _calls_of(setup: Setup, question: Entry) -> _RowCalls:
    config, scoring = setup.config, []
    parses = config.evaluation_mode != "rubric_only" and _facts(question.template).needs_judge
    checks = config.abstention_enabled + (config.sufficiency_enabled and parses and not parses_workspace(config))
    if config.rubric_enabled:
        from karenina.grading.rubrics import rubric_calls

        scoring = [rubric_calls(setup, question, judge) for judge in setup.judges]
    return _RowCalls(parses * _parsing_calls(config), checks, scoring)


def _parsing_calls(config: VerificationConfig) -> int:
    # An investigation or a decision comes first, but a decision can fill the template itself.
    may_end_early = config.agentic_parsing_trigger == "dynamic" and config.deep_judgment_mode == "disabled"
    return _PARSING_CALLS[config.deep_judgment_mode] + (config.agentic_parsing and not may_end_early)


def _facts(source: str) -> SourceFacts:
    shape = shape_of(source)
    return _inspected(shape.source if shape else source)


def _lacks_template(setup: Setup, question: Entry) -> bool:
    return setup.config.evaluation_mode != "rubric_only" and is_placeholder(question.template)


def _warnings(plan: Plan, questions: Collection[Entry]) -> Iterator[str]:
    if blank := [question.id for question in questions if _lacks_template(plan.setup, question)]:
        yield f"these questions have no template yet, so they will be unscored: {some_of(blank)}"
    if plan.setup.config.sufficiency_enabled and parses_workspace(plan.setup.config):
        yield "the sufficiency check is skipped: it cannot see the workspace, where agentic parsing finds the results"
    yield from workspace_warnings(plan, questions)
    if plan.prior:
        yield from warnings_about(plan.prior, plan.setup)
    store = plan.setup.config.replay_store
    if store and not any(answer.missing is None for _, answer in plan.given()):
        answerers = sorted({key.answering_model_id or "any" for key, _ in store.entries})
        yield f"no entry of the replay store fits this run. The answerers that it names: {some_of(answerers)}"
