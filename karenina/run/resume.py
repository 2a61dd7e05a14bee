"""Going on from saved work: whether a run is the same one, and which of its answers and rows still stand.

A new plan takes them over from the journal at its output, or else from the export. A journal stands three changes:
questions were added, a model has another `max_tokens`, or a user's function or endpoint is asked again. From an export,
whatever a change does not touch is kept.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from karenina.display import log
from karenina.exceptions import InputError
from karenina.grading.row import restore_traces
from karenina.interfaces import APPS
from karenina.run.job import Job
from karenina.run.plan import Plan, make_plan
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.secrets import restored_options
from karenina.schemas.entities.answer import template_id
from karenina.schemas.results import Outcome
from karenina.schemas.run import ANSWER_STAGE, Answer, Grid, RunState, is_given
from karenina.schemas.setup import (
    FUNCTION_CODE,
    MODEL_SETTINGS,
    RULES,
    TOKEN_LIMIT,
    RunModel,
    Setup,
    answer_stands,
    answerer_settings,
    changed_items,
    grading_settings,
    grading_stands,
    has_other_limit,
    input_fingerprint,
    judge_settings,
    other_changes,
    row_answer_stands,
)
from karenina.schemas.validation import Affects, listing, names_that, some_of
from karenina.schemas.verification import VerificationResult
from karenina.schemas.verification.config import VerificationConfig
from karenina.storage.exports import ExportStatus, check_format, read_head_metadata, read_rows
from karenina.storage.index import check_row, is_sound
from karenina.storage.journal import Journal, config_of
from karenina.storage.logs import Log, mark_of, verified
from karenina.storage.rows import AnswerSummary, RowSummary, read_summary

_ASK_AGAIN = "To ask it everything again and keep the other answerers' rows, add --rerun-edited.\n"
_EDIT_LATER = "Once the run has finished, you can edit the questions and repeat it, which keeps the answers.\n"


def with_access_from(config: VerificationConfig, preset: VerificationConfig) -> VerificationConfig:
    """A saved config with a preset's keys, addresses, limits and timeouts, and nothing that shapes a result."""
    offered = {_who(model): model.config for model in Setup(preset, "").models}
    saved = Setup(config, "")

    def reached(models: list[RunModel]) -> list[ModelConfig]:
        return [_reached_as(model.config, offered.get(_who(model), model.config)) for model in models]

    for model in saved.models:
        if model.is_no_judge:
            continue
        if (other := offered.get(_who(model))) is None:
            log.warning("the preset has no %s, so that keeps its saved address", model)
        elif ignored := [
            name
            for name in sorted(MODEL_SETTINGS - {FUNCTION_CODE})
            if getattr(other, name) != getattr(model.config, name)
        ]:
            log.warning("%s keeps its saved %s, whatever the preset says", model, ", ".join(ignored))
    pacing = names_that(VerificationConfig, Affects.PACE) & preset.model_fields_set
    changes: dict[str, Any] = {name: getattr(preset, name) for name in pacing}
    listed = {"answering_models": reached(saved.answerers), "parsing_models": reached(saved.judges)}
    return config.model_copy(update=changes | listed)


def _who(model: RunModel) -> tuple[str, str]:
    return model.role, model.identity.canonical_key


def _reached_as(model: ModelConfig, other: ModelConfig) -> ModelConfig:
    shaping = {name: getattr(model, name) for name in (*MODEL_SETTINGS, "function_folder")}
    return other.model_copy(update=shaping | {"extra_kwargs": restored_options(model.extra_kwargs, other.extra_kwargs)})


def check_same_run(plan: Plan, saved: RunState, journal: Journal, before: Setup, redone: Collection[int]) -> None:
    """Raise InputError if it is not. `before` is the saved setup. The answerers that are `redone` may have changed."""
    changes = [*_question_changes(plan, saved, journal), *_setting_changes(before, plan.setup, redone)]
    if changes := changes or list(_input_changes(plan.state, saved)):
        again = _ASK_AGAIN if _edited_apps(before, plan.setup) - set(redone) else ""
        again += _EDIT_LATER * any(change.startswith("questions") for change in changes)
        raise InputError(
            f"{journal.state_location}: the saved run cannot go on, or its rows would not be comparable:\n"
            + listing([f"  {change}" for change in changes])
            + f"\n{again}Undo the change, choose another output, or start afresh with --overwrite. Nothing was run."
        )


def _edited_apps(before: Setup, now: Setup) -> set[int]:
    """The functions and endpoints whose code or settings have changed, by number."""
    marks = {model.identity: model.fingerprint for model in before.answerers}
    apps = (model for model in now.answerers if model.config.interface in APPS)
    return {model.number for model in apps if marks.get(model.identity, model.fingerprint) != model.fingerprint}


def check_earlier_rows(plan: Plan) -> None:
    """Raise if the rows that a caller's sink holds are from before a change."""
    models = {(model.role, model.identity): model for model in plan.setup.models}
    questions = {question.id: question for question in plan.questions}
    changes: dict[str, None] = {}
    for row in plan.earlier:
        about = row.metadata
        if (question := questions.get(row.task_key.question)) is None:
            continue
        if question.script and (row.fingerprints or {}).get("question") != question.script.fingerprint:
            changes[f'the scenario "{question.id}" was edited'] = None
        elif not question.script and (about.question_text, about.template_id) != (
            question.text,
            template_id(question.template),
        ):
            changes[f'the question "{question.id}" was edited'] = None
        for role, identity in zip(("answerer", "judge"), row.run_models, strict=True):
            if (model := models.get((role, identity))) and (before := (row.fingerprints or {}).get(role)) is not None:
                stands = (row_answer_stands if role == "answerer" else grading_stands)(row, before, model)
                changed = (other_changes if stands else changed_items)(before, model.fingerprint)
                changes |= {f"{model} has another {name}": None for name in changed}
    if changes:
        raise InputError(
            f"the sink holds rows of this run from before a change:\n{listing(list(changes))}\nUse a new sink."
        )


def _question_changes(plan: Plan, saved: RunState, journal: Journal) -> Iterator[str]:
    now, before = plan.state.questions, saved.questions
    if saved.is_upgraded:
        edited = _edited_since_rows(plan, journal)
    else:
        edited = [question_id for question_id, mark in before.items() if now.get(question_id, mark) != mark]
    for what, ids in (
        ("edited", edited),
        ("added", [question_id for question_id in now if question_id not in before]),
        ("left out", [question_id for question_id in before if question_id not in now]),
    ):
        if ids:
            has_inputs = what == "edited" and any(q.files for q in plan.questions if q.id == ids[0])
            yield f"questions{' or their files' * has_inputs} were {what}: {some_of(ids)}"
    if not saved.is_upgraded and saved.rubric_fingerprint != plan.state.rubric_fingerprint:
        yield "the global rubric was changed"


def _edited_since_rows(plan: Plan, journal: Journal) -> list[str]:
    """The questions that differ from their rows. A state of biocypher/karenina has no fingerprints to tell by."""
    now = {question.id: (question.text, template_id(question.template)) for question in plan.questions}
    rows = (head.metadata for head in journal.row_heads())
    before = {row.question_id: (row.question_text, row.template_id) for row in rows}
    return [question_id for question_id, summaries in before.items() if now.get(question_id, summaries) != summaries]


def _setting_changes(before: Setup, now: Setup, redone: Collection[int]) -> Iterator[str]:
    for old, new, settings in (
        (before.answerers, now.answerers, answerer_settings),
        (before.judges, now.judges, judge_settings),
    ):
        if _names(old) != _names(new):
            yield f"the {new[0].role}s were {_names(old)}, and are now {_names(new)}"
            continue
        for was, model in zip(old, new, strict=True):
            # The rows that another limit shaped are done again, and the others stand.
            either = settings(was.config, before.config), settings(model.config, now.config)
            differences = _differences(*(each | {TOKEN_LIMIT: None} for each in either))
            yield from (f"{model}: {difference}" for difference in differences if model.number not in redone)
    yield from _differences(grading_settings(before.config), grading_settings(now.config))
    for name in ("replicate_count", *["scenario_turn_limit"] * now.has_scenarios):
        if (was_set := getattr(before.config, name)) != (is_set := getattr(now.config, name)):
            yield f"{name} was {was_set}, and is now {is_set}"


def _input_changes(now: RunState, saved: RunState) -> Iterator[str]:
    if saved.run_name not in (None, now.run_name):
        yield f'the run was named "{saved.run_name}", and is now named "{now.run_name}"'
    elif now.exposes_ground_truth != saved.exposes_ground_truth and not saved.is_upgraded:
        yield "KARENINA_EXPOSE_GROUND_TRUTH was changed"
    elif list(now.questions) != list(saved.questions):
        yield "the questions are in another order (--resume keeps the saved one)"
    elif now.planned != saved.planned:
        yield "other triples are skipped"
    elif not saved.is_upgraded and now.given_fingerprint != saved.given_fingerprint:
        yield "the prior results, or the replayed or manual answers, are different (--resume keeps the saved ones)"


def _names(models: Sequence[RunModel]) -> str:
    return ", ".join(f'"{model.identity.display_string}"' for model in models)


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    def shown(settings: Mapping[str, Any], name: str) -> str:
        return f"{settings[name]!r:.80}" if name in settings else "the default"

    for name in sorted(before.keys() | now.keys()):
        if (name in before, before.get(name)) != (name in now, now.get(name)):
            is_code = name == FUNCTION_CODE
            yield (
                "its code was edited" if is_code else f"{name} was {shown(before, name)}, and is now {shown(now, name)}"
            )


@dataclass
class SavedLines:
    """A journal's lines, some of them set aside. That changes no log, and holds once the state is written."""

    journal: Journal
    grid: Grid
    aside: set[str]

    def stored(self, log: Log) -> Iterator[bytes]:
        lines = (line for _, line in log.lines(0, log.size()) if line.strip())
        return (line for line in lines if not self.aside or mark_of(line) not in self.aside)

    def answers(self) -> Iterator[tuple[int, Answer]]:
        return ((unit, Answer.from_line(line)) for unit, line in self.answer_lines())

    def rows(self) -> Iterator[tuple[int, VerificationResult]]:
        return ((triple, VerificationResult.model_validate_json(line)) for triple, _, line in self._row_lines())

    def set_aside(self, units: Collection[int], triples: Collection[int] = ()) -> int:
        """Set aside all lines of `units` and the rows of `triples`, and return how many final rows that was."""
        marks, final = [mark_of(line) for unit, line in self.answer_lines() if unit in units], set()
        for triple, head, line in self._row_lines():
            if triple in triples or self.grid.split(triple)[0] in units:
                marks.append(mark_of(line))
                if head.outcome is not Outcome.PENDING:
                    final.add(triple)
        self.aside.update(marks)
        return len(final)

    def answer_lines(self) -> Iterator[tuple[int, bytes]]:
        for line in self.stored(self.journal.answers):
            head = read_summary(verified(line) or b"", AnswerSummary)
            if head and (unit := self.grid.find_unit(head.unit)) is not None:
                yield unit, line

    def _row_lines(self) -> Iterator[tuple[int, RowSummary, bytes]]:
        for line in self.stored(self.journal.rows):
            head = read_summary(verified(line) or b"", RowSummary)
            if head and (triple := self.grid.find_triple(head.task_key)) is not None:
                yield triple, head, line


@dataclass(frozen=True)
class Takeover:
    export: str | None = None
    """Where `rows` and `answers` come from, which the journal has yet to be given."""
    rows: Callable[[], Iterable[VerificationResult]] = tuple
    answers: Callable[[], Iterable[tuple[int, Answer]]] = tuple
    added: int = 0
    """The questions that are new."""
    reshaped: int = 0
    """The rows that are done again because of a new `max_tokens`."""
    warnings: list[str] = field(default_factory=list)


def from_journal(job: Job, plan: Plan, saved: RunState, journal: Journal) -> Takeover:
    """What a saved run holds of the plan, whose state gets the lines to set aside. Raises if it is another run."""
    earlier = _without_added(job, plan, saved.questions, saved)
    before = Setup(config_of(saved, journal.state_location), "")
    journal.refresh()
    lines, redone = SavedLines(journal, plan.grid, set(saved.set_aside)), _edited_apps(before, plan.setup)
    if redone and not job.reruns_edited:
        # One that never gave an answer has nothing to mix with, so mending it does not cost the others theirs.
        redone -= {plan.grid.place(unit).answerer for unit, _ in lines.answers()}
    check_same_run(earlier, saved, journal, before, redone)
    damaged = set_aside_damage(lines, has_workspaces=plan.setup.has_workspaces)
    reshaped = _set_aside_reshaped(lines, plan, before)
    if redone:
        lines.set_aside({unit for unit in range(plan.grid.unit_count) if plan.grid.place(unit).answerer in redone})
    plan.state.set_aside = sorted(lines.aside)
    warning = f"damaged lines in the journal of {journal.base}: {damaged:,}. What only they held is done again."
    added = len(plan.questions) - len(earlier.questions)
    return Takeover(added=added, reshaped=reshaped, warnings=[warning] if damaged else [])


def _set_aside_reshaped(lines: SavedLines, plan: Plan, before: Setup) -> int:
    marks = [model.fingerprint for model in before.models]
    if not any(map(has_other_limit, marks, plan.setup.models)):
        return 0
    stands: dict[int, bool] = {}
    triples: set[int] = set()
    for unit, line in lines.answer_lines():
        answer, answerer = Answer.from_line(line), plan.setup.answerers[plan.grid.place(unit).answerer]
        does_stand = bool(answer.by) or answer_stands(answer, marks[answerer.number], answerer)
        stands.setdefault(unit, does_stand or bool(answer.turn))
        if answer.turn and not does_stand:  # Its conversations are held again, with the answers that stand.
            lines.aside.add(mark_of(line))
            triples.update(plan.grid.triple(unit, judge) for judge in range(len(plan.grid.judges)))
    units = {unit for unit in stands if not stands[unit]}
    for triple, row in lines.rows():
        unit, answerer, judge = _unit_and_models(plan, triple)
        if unit not in stands and not row_answer_stands(row, marks[answerer.number], answerer):
            units.add(unit)
        if not grading_stands(row, marks[judge.number], judge):
            triples.add(triple)
    return lines.set_aside(units, triples)


def from_export(job: Job, plan: Plan, output: str, standing: ExportStatus) -> Takeover | None:
    """What an export holds of the plan. None if that is nothing, for this very run's if finished, and for CSV."""
    if check_format(output) == "csv" or not (standing.says_complete or standing.says_incomplete):
        return None
    if standing.is_finished_run and not (job.reruns_edited and has_apps(plan)):
        return None
    marks, earlier = read_head_metadata(output).get("fingerprints"), plan
    if not isinstance(marks, dict):
        return None
    if marks.get("questions") != plan.fingerprints["questions"]:
        earlier = _without_added(job, plan, {row.task_key.question for row in _whole_rows(output)}, None)
    differing = {name for name, mark in earlier.fingerprints.items() if marks.get(name) != mark}
    kind = _ExportedConversations if plan.setup.has_scenarios else _Exported
    found = kind(plan, output, differing, is_finished=standing.says_complete and not standing.is_cut)
    if not found.sort_out():
        return None
    warnings = [
        f"{output} is cut short or damaged. Its whole rows are kept, and the rest is done again."
    ] * standing.is_cut
    if found.rules - {RULES}:
        warnings.append(
            f"{output} was graded by an earlier release's rules. Bring it up to date with: karenina regrade"
        )
    added = len(plan.questions) - len(earlier.questions)
    return Takeover(output, found.rows, found.answers, added, len(found.final - found.kept), warnings)


def has_apps(plan: Plan) -> bool:
    return any(model.config.interface in APPS for model in plan.setup.answerers)


class _Exported:
    """The part of an export that still stands. Only the numbers of its triples stay in memory.

    `differing` are the run's fingerprints that are not the export's. Each row's own then say what has changed for it.
    """

    def __init__(self, plan: Plan, output: str, differing: set[str], *, is_finished: bool) -> None:
        self._plan, self._output, self._differing, self._is_finished = plan, output, differing, is_finished
        self.final, self.kept, self.rules = set[int](), set[int](), set[str]()
        self._answered: set[int] = set()
        self._given = {unit: hash(answer.trace) for unit, answer in plan.given()}

    def sort_out(self) -> bool:
        """Find the answers and rows that stand, and say whether there is anything to go on from."""
        plan, reshaped = self._plan, set[int]()
        # Rows do not say which answers came from a prior run or a replay, or what a workspace held.
        is_opaque = plan.prior or plan.setup.has_workspaces or ("given" in self._differing and not self._given)
        if is_opaque and self._differing - {"models"}:
            return False
        for row in _whole_rows(self._output):
            if (unit := plan.grid.find_unit(row.task_key.unit)) is None or not self._is_asked_alike(row, unit):
                continue
            answerer = plan.setup.answerers[plan.grid.place(unit).answerer]
            mark = (row.fingerprints or {}).get("answerer", answerer.fingerprint)
            if unit not in self._given and not row_answer_stands(row, mark, answerer):
                reshaped.add(unit)
            # A row does not hold what its answer did to a workspace, which grading it again would need.
            if not plan.setup.has_workspaces and Answer.from_row(row, bought=True):
                self._answered.add(unit)
            self._sort_grading(row)
        unfinished = {plan.grid.split(triple)[0] for triple in plan.order if triple not in self.kept}
        self._answered &= {plan.grid.split(triple)[0] for triple in plan.order}
        has_work = bool(self.final or self._answered - self._given.keys() or not self._differing)
        self._answered -= reshaped
        # All judges of a unit grade one answer, so where that is bought again, none of its rows is kept.
        bought_again = reshaped | (unfinished - self._answered)
        self.kept = {triple for triple in self.kept if plan.grid.split(triple)[0] not in bought_again}
        return has_work

    def _is_asked_alike(self, row: VerificationResult, unit: int) -> bool:
        """Whether the same answerer would be sent the same as it was for this row, leaving aside its limit."""
        plan, marks = self._plan, row.fingerprints
        question, number, _ = plan.grid.place(unit)
        entry, answerer = plan.questions[question], plan.setup.answerers[number]
        # An application may have changed in ways that cannot be seen from here, and a new run is to show how it does.
        if answerer.config.interface in APPS and self._is_finished:
            return False
        if not marks:
            return not self._differing
        if unit in self._given and "given" in self._differing:
            is_same_answer = row.template is not None and hash(row.template.raw_llm_response) == self._given[unit]
            if not is_same_answer or plan.setup.config.replay_store:
                return False
        elif "given" in self._differing and not (row.template and ANSWER_STAGE in (row.template.usage_metadata or ())):
            return False  # An answer that used no tokens may have been replayed, and this run is to ask the model.
        is_edited = marks.get("question") != plan.state.questions[entry.id]
        return (
            not other_changes(marks.get("answerer", ""), answerer.fingerprint)
            and (row.metadata.question_text, marks.get("input"))
            == (entry.text, input_fingerprint(entry, answerer.config))
            and not (is_edited and plan.setup.config.few_shot_config)
        )

    def _sort_grading(self, row: VerificationResult) -> None:
        plan, triple = self._plan, self._plan.grid.find_triple(row.task_key)
        if triple is None or not plan.grid.planned[triple] or row.outcome is Outcome.PENDING:
            return
        _, answerer, judge = _unit_and_models(plan, triple)
        now = plan.setup.fingerprints(plan.state.questions[row.task_key.question] or "", answerer, judge)
        marks = now | (row.fingerprints or {})
        is_edited = any(marks[name] != now[name] for name in ("question", "checks", "grading"))
        if not (is_edited and self._differing - {"models"}) and not other_changes(marks["judge"], judge.fingerprint):
            self.final.add(triple)
            self.rules.add(marks["rules"])
            if grading_stands(row, marks["judge"], judge):
                self.kept.add(triple)

    def rows(self) -> Iterator[VerificationResult]:
        keywords = {question.id: question.keywords for question in self._plan.questions}
        for triple, row in _exported(self._plan, self._output):
            if triple in self.kept:
                row.metadata.run_name = self._plan.setup.run_name
                row.metadata.keywords = row.metadata.keywords if row.turn else keywords[row.metadata.question_id]
                row.metadata.replicate = self._plan.grid.task_key(triple).replicate
                yield row

    def answers(self) -> Iterator[tuple[int, Answer]]:
        seen: set[int] = set()
        for row in _whole_rows(self._output):
            unit, triple = self._plan.grid.find_unit(row.task_key.unit), self._plan.grid.find_triple(row.task_key)
            is_wanted = unit not in seen and (unit in self._answered or triple in self.kept)
            if unit is not None and is_wanted and (answer := Answer.from_row(row, bought=True)):
                seen.add(unit)
                yield unit, answer


class _ExportedConversations(_Exported):
    """A conversation that nothing has changed for is kept whole. Any other is held again, with the turns that fit.

    An answer is saved under all that was sent for it, so one that no longer fits is simply never asked for.
    """

    def sort_out(self) -> bool:
        plan, unfit = self._plan, set[int]()
        for triple, row in _exported(plan, self._output):
            self.kept.discard(triple)
            self._sort_grading(row)
            is_recorded = bool(row.turn and is_given(row.turn.asked)) or plan.grid.split(triple)[0] in self._given
            fits = self._fits(row) and not (is_recorded and "given" in self._differing)
            if row.outcome is not Outcome.PENDING and not (fits and triple in self.kept):
                unfit.add(triple)
        self.kept = self.final = self.final - unfit
        return bool(self.kept or any(self.answers()))

    def _fits(self, row: VerificationResult) -> bool:
        """Whether the row's answerer would answer as it did, if it were sent the same."""
        unit = self._plan.grid.find_unit(row.task_key.unit)
        if unit is None or not (row.turn and row.fingerprints):
            return False
        answerer, mark = self._plan.setup.answerers[self._plan.grid.place(unit).answerer], row.fingerprints["answerer"]
        if answerer.config.interface in APPS and self._is_finished:
            return False
        return not other_changes(mark, answerer.fingerprint) and row_answer_stands(row, mark, answerer)

    def answers(self) -> Iterator[tuple[int, Answer]]:
        """Each comes with what its judges read in it."""
        found: dict[tuple[int, str | None], Answer] = {}
        for row in filter(self._fits, _whole_rows(self._output)):
            unit, answer = self._plan.grid.find_unit(row.task_key.unit), Answer.from_row(row, bought=True)
            if unit is not None and answer and not is_given(answer.turn):
                known = found.setdefault((unit, answer.turn), replace(answer, readings={})).readings
                assert known is not None
                known[row.metadata.parsing.canonical_key] = restore_traces(row)
        return ((unit, answer) for (unit, _), answer in found.items())


def _exported(plan: Plan, output: str) -> Iterator[tuple[int, VerificationResult]]:
    """The rows of the plan's triples. An extension's export also has those of its prior."""
    for row in _whole_rows(output):
        if (triple := plan.grid.find_triple(row.task_key)) is not None and plan.grid.planned[triple]:
            yield triple, row


def _whole_rows(output: str) -> Iterator[VerificationResult]:
    """Those before the place where the file is cut or damaged, if it is."""
    with suppress(InputError):
        yield from read_rows(output)


def _without_added(job: Job, plan: Plan, known: Collection[str], saved: RunState | None) -> Plan:
    """The plan as it would be with only the `known` questions."""
    ids = [question.id for question in plan.questions if question.id in known]
    return make_plan(replace(job, question_ids=ids), saved) if 0 < len(ids) < len(plan.questions) else plan


def _unit_and_models(plan: Plan, triple: int) -> tuple[int, RunModel, RunModel]:
    """A triple's unit, answerer and judge."""
    unit, judge = plan.grid.split(triple)
    return unit, plan.setup.answerers[plan.grid.place(unit).answerer], plan.setup.judges[judge]


def set_aside_damage(lines: SavedLines, *, has_workspaces: bool) -> int:
    """Set aside the journal's damaged lines, and return how many there were."""
    answers = _damaged(lines, lines.journal.answers, _check_answer)
    rows = _damaged(lines, lines.journal.rows, check_row)
    lines.aside.update(answers, rows)
    if answers:
        lines.set_aside(_units_without_answer(lines, has_workspaces=has_workspaces))
    return len(answers) + len(rows)


def _damaged(lines: SavedLines, log: Log, check: Callable[[bytes], None]) -> list[str]:
    return [mark_of(line) for line in lines.stored(log) if not is_sound(line, check)]


def _check_answer(line: bytes) -> None:
    Answer.check_line(line)
    if Answer.from_line(line).digest != json.loads(line).get("digest"):
        raise ValueError("its text is not the one that was stored")


def _units_without_answer(lines: SavedLines, *, has_workspaces: bool) -> set[int]:
    """Those whose rows cannot give their answer back. A row never holds what the answer did to its workspace."""
    with_rows, answered = set(), {unit for unit, _ in lines.answers()}
    for triple, row in lines.rows():
        with_rows.add(unit := lines.grid.split(triple)[0])
        if not has_workspaces and Answer.from_row(row, bought=True):
            answered.add(unit)
    return with_rows - answered
