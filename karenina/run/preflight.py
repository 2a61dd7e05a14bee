"""Before any call: the work that is left, what it would cost, and whatever would keep it from being done."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from statistics import fmean
from typing import NamedTuple

from karenina.agents import check_model
from karenina.answering import Unit, answerer_for
from karenina.display import log
from karenina.encoding import FILE_TOKENS, rough_tokens
from karenina.exceptions import InputError, raised_by
from karenina.grading.traits import parses_workspace
from karenina.interfaces import APPS, DEEP_INTERFACES
from karenina.run.extend import extension_of
from karenina.run.job import input_warnings
from karenina.run.plan import Plan
from karenina.run.scripts import paths_ahead, script_warnings
from karenina.schemas.entities.answer import SourceFacts, inspect_source, is_placeholder, shape_of
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.results import Outcome
from karenina.schemas.run import GridPosition, given_mark, is_given
from karenina.schemas.scenario.definition import Script
from karenina.schemas.setup import RunModel, Setup
from karenina.schemas.usage import Spend
from karenina.schemas.validation import listing, refuse, some_of
from karenina.schemas.verification.config import VerificationConfig
from karenina.storage.index import JournalIndex, JournalReader

_PARSING_CALLS = {"disabled": 1, "reasoning_only": 2, "full": 3}
_inspected = lru_cache(maxsize=256)(inspect_source)


class _RowCalls(NamedTuple):
    parsing: int
    checks: int
    scoring: tuple[tuple[tuple[int, int], ...], ...]
    """For each judge, by model. Empty if no rubric is scored."""
    is_in_steps: bool

    def scoring_of(self, judge: int) -> Counter[int]:
        return Counter(dict(self.scoring[judge] if self.scoring else ()))


@dataclass
class Backlog:
    units: Callable[[], Sequence[int]]
    """Gives them in the order that they start. A dry run never needs to."""
    questions: dict[int, StoredQuestion]
    warnings: list[str] = field(default_factory=list)
    triples: int = 0
    is_rough: bool = False
    """Whether some rows are graded in steps, and may take fewer or more calls than the one that is counted."""
    given: int = 0
    """The units whose answer need not be bought."""
    calls: Counter[int] = field(default_factory=Counter)
    """The calls that each model will get, if none has to be repeated and each agent takes one turn."""
    possible_calls: Counter[int] = field(default_factory=Counter)
    """Those that depend on a conversation's path or, in a regrade, on whether the judge is shown something new."""
    of_turns: set[int] = field(default_factory=set)
    """The models that a conversation calls on some path, all of which must be ready."""

    @cached_property
    def turns(self) -> list[StoredQuestion]:
        return [turn for question in self.questions.values() for turn in question.turns]


def find_backlog(plan: Plan, index: JournalIndex, only: Collection[str] | None) -> Backlog:
    """The work that is left, and its calls. With `only`, the other questions are left for later."""
    grid, wanted, is_open = plan.grid, None if only is None else set(only), index.open_flags()
    size = len(is_open) // len(plan.questions)
    questions = {
        at: question
        for at, question in enumerate(plan.questions)
        if is_open.find(1, at * size, (at + 1) * size) >= 0 and (wanted is None or question.id in wanted)
    }

    def units() -> Sequence[int]:
        found, unseen = array("q"), bytearray(grid.unit_count)
        per_question, width = size // len(grid.judges), len(grid.judges)
        for at in questions:
            unseen[at * per_question : (at + 1) * per_question] = b"\1" * per_question
        for triple in filter(is_open.__getitem__, plan.order):
            if unseen[unit := triple // width]:
                unseen[unit] = 0
                found.append(unit)
        return found

    backlog = Backlog(cache(units), questions)
    backlog.warnings += _warnings(plan, backlog.turns)
    if plan.setup.has_scenarios:
        _count_turns(backlog, plan, index)
    else:
        _count_calls(backlog, plan, index, is_open)
    return backlog


class _Progress(NamedTuple):
    """How far a question has come, with a byte for each of its triples or units."""

    is_open: bytes
    is_remembered: bytes
    has_answer: bytes
    is_read: bytes


def _count_calls(backlog: Backlog, plan: Plan, index: JournalIndex, is_open: bytes) -> None:
    """Questions that are graded alike and have come equally far are counted together, so a huge plan is quick."""
    has_answer, is_read = bytearray(map(bool, index.digests)), bytearray(index.already_read)
    for unit, is_unread in _given_units(plan).items():
        if not has_answer[unit]:
            has_answer[unit], is_read[unit] = True, not is_unread
    is_remembered = bytearray(len(is_open))
    for triple in _remembered(plan):
        is_remembered[triple] = True
    per_row, count = _calls_by_question(plan.setup, backlog.questions), len(plan.questions)
    alike: dict[tuple[_RowCalls, _Progress], list[StoredQuestion]] = defaultdict(list)
    for at, question in backlog.questions.items():
        flags = (is_open, is_remembered, has_answer, is_read)
        progress = _Progress(*(bytes(own[at * len(own) // count : (at + 1) * len(own) // count]) for own in flags))
        backlog.triples += progress.is_open.count(1)
        if at in per_row:
            alike[per_row[at], progress].append(question)
    needs: dict[str, dict[str, None]] = defaultdict(dict)
    for (calls, progress), questions in alike.items():
        for need in set(_add_calls(backlog, plan.setup, calls, progress, len(questions))):
            needs[need] |= dict.fromkeys(question.id for question in questions)
    _refuse_without_judge(needs)


def _add_calls(backlog: Backlog, setup: Setup, row: _RowCalls, progress: _Progress, times: int) -> Iterator[str]:
    """Add the calls of so many questions, and give what they would need a judge for where the run has none."""
    width = len(setup.judges)
    for unit, (has_answer, is_read) in enumerate(zip(progress.has_answer, progress.is_read, strict=True)):
        if not (judges := [judge for judge in range(width) if progress.is_open[unit * width + judge]]):
            continue
        backlog.given += times * has_answer
        backlog.calls[unit // setup.config.replicate_count] += times * (not has_answer)
        for judge in judges:
            if setup.judges[judge].is_no_judge:
                yield from filter(None, [_need_of_judge(setup, row, judge, is_unread=not is_read)])
                continue
            parsing, is_remembered = row.parsing * (not is_read), progress.is_remembered[unit * width + judge]
            backlog.is_rough |= bool(parsing) and row.is_in_steps and not is_remembered
            calls = backlog.possible_calls if is_remembered else backlog.calls
            calls[setup.judges[judge].number] += times * (parsing + row.checks)
            calls.update({model: times * count for model, count in row.scoring_of(judge).items()})


def _count_turns(backlog: Backlog, plan: Plan, index: JournalIndex) -> None:
    """A conversation is sure of the calls on its shortest path. Judges are taken to share their answers."""
    setup, needs = plan.setup, dict[str, dict[str, None]]()
    _calls_by_question(setup, dict(enumerate(backlog.turns)))
    recorded: dict[int, dict[str | None, bool]] = defaultdict(dict)
    for unit, answer in plan.given():
        recorded[unit][answer.turn] = answer.needs_reading

    @cache
    def ahead(question: int, edge: int | None, turns: int) -> tuple[list[str], list[str]]:
        script = plan.questions[question].script
        assert script
        return paths_ahead(script, script.target(edge), turns)

    for unit in backlog.units():
        place, triples = plan.grid.place(unit), index.open_triples(unit)
        script, backlog.triples = plan.questions[place.question].script, backlog.triples + len(triples)
        assert script
        saved = recorded[unit] | {mark: own.needs_reading for mark, own in index.turn_answers.get(unit, {}).items()}
        unread = {node: saved.get(given_mark(node, 0), saved.get(given_mark(node, None))) for node in script.questions}
        least, most = Counter[int](), Counter[int]()
        for judge, triple in triples.items():
            turns = index.turns_of(triple)
            spare = max(0, sum(not is_given(mark) for mark in saved) - len(turns.spans))
            for calls, path in zip((least, most), ahead(place.question, turns.edge, len(turns.spans)), strict=True):
                calls |= Counter(script.answerers.get(n, place.answerer) for n in path[spare:] if unread[n] is None)
                calls.update(_judging(setup, script, path, judge, unread))
            backlog.of_turns.update(_judging(setup, script, script.questions, judge, unread))
            backlog.of_turns.update(script.answerers.get(n, place.answerer) for n in unread if unread[n] is None)
            for node, question in script.questions.items() if setup.judges[judge].is_no_judge else ():
                need = _need_of_judge(setup, _calls_of(setup, question), judge, is_unread=unread[node] is not False)
                if need and node not in script.judges:
                    needs.setdefault(need, {})[f"{script.scenario.name}/{node}"] = None
        backlog.calls.update(least)
        backlog.possible_calls.update(most - least)
    _refuse_without_judge(needs)


def _judging(
    setup: Setup, script: Script, nodes: Iterable[str], judge: int, unread: dict[str, bool | None]
) -> Counter[int]:
    calls, usual = Counter[int](), setup.judges[judge].number
    for node in nodes:
        row = _calls_of(setup, script.questions[node])
        own = Counter({usual: row.parsing * (unread[node] is not False) + row.checks}) + row.scoring_of(judge)
        calls.update({script.judges.get(node, usual) if model == usual else model: n for model, n in own.items()})
    return Counter({model: n for model, n in calls.items() if not setup.models[model].is_no_judge})


def _refuse_without_judge(needs: dict[str, dict[str, None]]) -> None:
    if needs:
        problems = [f"a judge is needed for {need}, in the questions {some_of(ids)}" for need, ids in needs.items()]
        raise InputError(f'{listing(problems)}\nName one with --judge, or in "parsing_models". Nothing was run.')


def _need_of_judge(setup: Setup, calls: _RowCalls, judge: int, *, is_unread: bool) -> str | None:
    """What code cannot do for a row by itself."""
    if calls.checks:
        return "the abstention and sufficiency checks"
    if calls.scoring_of(judge)[setup.judges[judge].number]:
        return "the rubric's traits"
    if calls.parsing and is_unread and not calls.is_in_steps:
        return "templates that were not imported from a table by this release"
    return "deep judgment" if calls.parsing > 1 and is_unread else None


def _given_units(plan: Plan) -> dict[int, bool]:
    """Whether a judge has yet to read each answer that the run is given."""
    keys = (row.key for row in plan.prior.summaries if row.answer_digest) if plan.prior else ()
    found = (plan.grid.find_unit(key.unit) for key in keys)
    unread = {unit: True for unit in found if unit is not None}
    for unit, answer in plan.given():
        unread.setdefault(unit, answer.needs_reading)
    return unread


def _remembered(plan: Plan) -> Iterator[int]:
    if plan.prior and plan.prior.kind == "regrade" and not plan.prior.rereads:
        judges = {model.identity: model.fingerprint for model in plan.setup.judges}
        for row in plan.prior.summaries:
            is_read = row.has_readings and row.outcome is not Outcome.PENDING
            is_same = is_read and row.fingerprints.get("judge") == judges[row.judge]
            if is_same and (triple := plan.grid.find_triple(row.key)) is not None:
                yield triple


def _calls_by_question(setup: Setup, questions: dict[int, StoredQuestion]) -> dict[int, _RowCalls]:
    """One row's calls, where it can be graded. Raises InputError for wrong syntax."""
    calls, problems = {}, []
    for index, question in questions.items():
        try:
            if not _lacks_template(setup, question):
                calls[index] = _calls_of(setup, question)
        except InputError as error:
            problems.append(f'question "{question.id}": {error}')
    refuse(problems)
    return calls


def _calls_of(setup: Setup, question: StoredQuestion) -> _RowCalls:
    config, scoring = setup.config, []
    facts = None if config.evaluation_mode == "rubric_only" or question.is_open_ended else _facts(question.template)
    parses = bool(facts and facts.needs_judge)
    checks = config.abstention_enabled + (config.sufficiency_enabled and parses and not parses_workspace(config))
    if config.rubric_enabled:
        from karenina.grading.traits import rubric_calls

        scoring = [tuple(rubric_calls(setup, question, judge).items()) for judge in setup.judges]
    return _RowCalls(parses * _parsing_calls(config), checks, tuple(scoring), bool(facts and facts.is_one_answer))


def _parsing_calls(config: VerificationConfig) -> int:
    # An investigation or a decision comes first, but a decision can fill the template itself.
    may_end_early = config.agentic_parsing_trigger == "dynamic" and config.deep_judgment_mode == "disabled"
    return _PARSING_CALLS[config.deep_judgment_mode] + (config.agentic_parsing and not may_end_early)


def _facts(source: str) -> SourceFacts:
    shape = shape_of(source)
    return _inspected(shape.source if shape else source)


def _lacks_template(setup: Setup, question: StoredQuestion) -> bool:
    return setup.config.evaluation_mode != "rubric_only" and is_placeholder(question.template)


def _warnings(plan: Plan, questions: Collection[StoredQuestion]) -> Iterator[str]:
    if blank := [question.id for question in questions if _lacks_template(plan.setup, question)]:
        yield f"these questions have no template yet, so they will be unscored: {some_of(blank)}"
    if plan.setup.config.sufficiency_enabled and parses_workspace(plan.setup.config):
        yield "the sufficiency check is skipped: it cannot see the workspace, where agentic parsing finds the results"
    yield from script_warnings([question.script for question in plan.questions if question.script])
    yield from workspace_warnings(plan, questions)
    yield from input_warnings(plan.setup, questions)
    if plan.prior:
        yield from extension_of(plan.prior).warnings(plan.setup)
    store = plan.setup.config.replay_store
    if store and not any(answer.missing is None for _, answer in plan.given()):
        answerers = sorted({key.answering_model_id or "any" for key, _ in store.entries})
        yield f"no entry of the replay store fits this run. The answerers that it names: {some_of(answerers)}"


# Whether everything that a backlog needs is at hand. Every refusal here comes before the first call.


def check_rubrics(plan: Plan) -> None:
    if not plan.setup.config.rubric_enabled:
        return
    from karenina.grading.traits import lack_of_agents, rubric_problems, traits_of

    lack, spoils_all = lack_of_agents(plan.setup, plan.turns)
    refuse(rubric_problems(plan.setup, plan.turns) + ([lack] if lack and spoils_all else []))
    if lack:
        log.warning("%s", lack)
    traits = {trait.name for question in plan.turns for trait in traits_of(plan.setup, question)}
    _warn_of_unused_settings(plan, traits)
    if not traits and plan.setup.config.evaluation_mode == "rubric_only":
        refuse(['the evaluation mode is "rubric_only", and these questions have no rubric to score'])


def _warn_of_unused_settings(plan: Plan, traits: set[str]) -> None:
    config = plan.setup.config
    if config.deep_judgment_rubric_mode == "custom" and (custom := config.deep_judgment_rubric_config):
        named = {name for listed in (custom.global_traits, *custom.question_specific.values()) for name in listed}
        if unknown := (named - traits) | (custom.question_specific.keys() - {turn.id for turn in plan.turns}):
            log.warning("deep_judgment_rubric_config names %s, which this run lacks", some_of(sorted(unknown)))


def check_readiness(plan: Plan, backlog: Backlog, *, need_keys: bool) -> None:
    refuse(list(problems_of_models(plan, backlog, need_keys=need_keys)))
    refuse(list(_tool_problems(plan.setup, backlog.turns, need_keys)))


def problems_of_models(plan: Plan, backlog: Backlog, *, need_keys: bool) -> Iterator[str]:
    setup, limits = plan.setup, plan.setup.config.answerer_concurrency_limits
    for model in (model for model in setup.models if backlog.calls[model.number] or model.number in backlog.of_turns):
        if model.answers:
            yield from answerer_for(model).problems(need_key=need_keys)
        else:
            yield from raised_by(partial(check_model, model.config, need_key=need_keys))
    if isinstance(limits, dict) and (unknown := limits.keys() - {model.config.id for model in setup.answerers}):
        yield f"answerer_concurrency_limits: no answerer has the id {some_of(sorted(unknown))}"
    yield from _budget_problems(setup, backlog)


def _budget_problems(setup: Setup, backlog: Backlog) -> Iterator[str]:
    for model in setup.models if setup.config.max_cost is not None else ():
        may_be_called = (
            backlog.calls[model.number] or backlog.possible_calls[model.number] or model.number in backlog.of_turns
        )
        if may_be_called and model.number not in setup.prices and model.config.interface not in APPS:
            yield (
                f"max_cost cannot be kept: the price of {model} is unknown. "
                'Set its "input_price" and "output_price" in a preset.'
            )


def _tool_problems(setup: Setup, questions: Collection[StoredQuestion], need_key: bool) -> Iterator[str]:
    config = setup.config
    reads_templates = config.evaluation_mode != "rubric_only" and bool(questions)
    if reads_templates and (config.embedding_check_enabled or any("SemanticMatch" in q.template for q in questions)):
        from karenina.embeddings import check_embedder

        yield from raised_by(lambda: check_embedder(config.embedding_check_model))
    if reads_templates and any("PassesTests" in question.template for question in questions):
        from karenina.grading.code import sandbox_problem

        yield from filter(None, [sandbox_problem()])
    tools = []
    if reads_templates and config.deep_judgment_mode == "full" and config.deep_judgment_search_enabled:
        tools.append(config.deep_judgment_search_tool)
    if config.rubric_enabled and _traits_search(setup, questions):
        tools.append(config.deep_judgment_rubric_search_tool)
    for tool in tools:
        from karenina.grading.deep import check_search

        yield from raised_by(partial(check_search, tool, need_key=need_key))


def _traits_search(setup: Setup, questions: Collection[StoredQuestion]) -> bool:
    from karenina.grading.traits import searches, traits_of

    return any(searches(setup.config, question.id, traits_of(setup, question)) for question in questions)


ANSWER_TOKENS = 500
JUDGE_PROMPT_TOKENS = 200
JUDGE_REPLY_TOKENS = 60
_SAMPLE = 500


@dataclass(frozen=True)
class Estimate:
    """One model's likely calls, tokens and cost. `is_measured` says that they follow from this run's calls so far."""

    model: RunModel
    calls: int
    input_tokens: int
    output_tokens: int
    dollars: float | None
    is_measured: bool


def estimate(plan: Plan, reader: JournalReader, backlog: Backlog, calls: Counter[int]) -> list[Estimate]:
    return [_model_estimate(plan, reader, backlog, plan.setup.models[model], calls[model]) for model in sorted(+calls)]


def _model_estimate(plan: Plan, reader: JournalReader, backlog: Backlog, model: RunModel, calls: int) -> Estimate:
    spend = reader.tally.spend[model.number] if model.role in ("answerer", "judge") else Spend()
    price = plan.setup.prices.get(model.number)
    if counted := spend.calls - spend.uncounted:
        given, written = spend.input_tokens / counted, spend.output_tokens / counted
    else:
        given, written = _assumed(plan, backlog, model)
    dollars = calls * price.of(given, written) if price else None
    return Estimate(model, calls, round(calls * given), round(calls * written), dollars, bool(counted))


def _assumed(plan: Plan, backlog: Backlog, model: RunModel) -> tuple[float, float]:
    sample = (turns := backlog.turns)[:: len(turns) // _SAMPLE + 1]
    question = fmean(rough_tokens(entry.text) for entry in sample)
    # On average, a turn comes after half of the others.
    history = (len(turns) / len(backlog.questions) - 1) / 2 * (question + ANSWER_TOKENS)
    if not model.answers:
        return JUDGE_PROMPT_TOKENS + history + question + ANSWER_TOKENS, JUDGE_REPLY_TOKENS
    position = GridPosition(0, 0 if model.is_of_node else model.number, None)
    given = fmean(sum(rough_tokens(m.text) for m in Unit(plan.setup, entry, position).prompt) for entry in sample)
    given += history + FILE_TOKENS * fmean(len(entry.files) for entry in sample)
    return given, min(ANSWER_TOKENS, model.config.max_tokens)


_USE_THE_TRACE = 'To judge the trace instead, set "agentic_judge_context" to "trace_only".'


def workspace_warnings(plan: Plan, questions: Collection[StoredQuestion]) -> Iterator[str]:
    config, answerers = plan.setup.config, plan.setup.answerers
    if not config.agentic_parsing:
        has_file_tools = any(model.config.interface in DEEP_INTERFACES for model in answerers)
        if has_file_tools and any(question.workspace_path for question in questions):
            yield 'questions have a workspace_path, but agents get their workspaces only with "agentic_parsing": true'
        return
    if config.agentic_judge_context != "workspace_only" or not questions:
        return
    if config.replay_store or (plan.prior and plan.prior.kind != "rubric"):
        yield f"a reused answer has no workspace, so a row that needs a new investigation is unscored. {_USE_THE_TRACE}"
        return
    for model in answerers:
        if (
            not model.config.is_agent
            and model.config.interface != "manual"
            and config.agentic_parsing_trigger == "always"
        ):
            yield f"{model} has no tools to write files, and the judges read only the workspace. {_USE_THE_TRACE}"
