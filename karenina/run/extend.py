"""Extending and regrading, as ordinary plans: the prior rows decide which triples are run, and give their answers."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from karenina.exceptions import InputError
from karenina.run.job import Job, Prior, PriorRow
from karenina.schemas.config.models import NO_JUDGE
from karenina.schemas.entities import MetricRubricTrait
from karenina.schemas.entities.answer import template_id
from karenina.schemas.entities.question import BenchmarkData, StoredQuestion
from karenina.schemas.results import Outcome
from karenina.schemas.run import ExtensionKind, Grid, SavedExtension
from karenina.schemas.setup import (
    FUNCTION_CODE,
    RULES,
    Setup,
    changed_items,
    input_fingerprint,
    other_changes,
    question_fingerprint,
)
from karenina.schemas.validation import refuse, some_of
from karenina.schemas.verification import ModelIdentity, VerificationConfig, VerificationResult
from karenina.storage.journal import Journal

_UP_TO_DATE = "up to date with: karenina regrade"
_REPEAT = "repeat the verify command with the same output. That keeps the answers which still stand."


@dataclass(frozen=True)
class Extension(ABC):
    """One kind of run that starts from prior rows."""

    prior: Prior
    may_grow: ClassVar[bool] = False
    """Whether it takes new models and replicates."""
    grades_again: ClassVar[bool] = False
    """Whether templates and judges may have changed. Nothing may change how the answers were obtained."""

    def with_defaults(self, job: Job) -> Job:
        """The job with the prior's questions and name, unless it has its own."""
        prior = self.prior
        if not prior.summaries:
            raise InputError(f"{prior.source}: is empty, so there is nothing to extend")
        if job.config.replay_store is not None:
            raise InputError("an extension takes its answers from the prior results, so replay_store must not be set")
        names = {row.run_name for row in prior.summaries}
        if not job.run_name and (len(names) > 1 or None in names):
            raise InputError(f"{prior.source}: its rows have no run name, or several. Give a run_name (--run-name).")
        ids = dict.fromkeys(row.key.question for row in prior.summaries)
        unknown = [name for name in ids if name not in job.checkpoint.entries]
        if unknown and (job.question_ids is None or len(unknown) == len(ids)):
            raise InputError(
                f'{prior.source}: is not of the benchmark "{job.checkpoint.name}", which lacks {some_of(unknown)}.'
                + f" If you have reworded or removed questions, {_REPEAT}" * (len(unknown) < len(ids))
            )
        chosen = [*ids, *self._added_questions(job, ids)] if job.question_ids is None else job.question_ids
        return replace(
            job, config=self.effective(job.config), run_name=job.run_name or names.pop(), question_ids=chosen
        )

    def effective(self, config: VerificationConfig) -> VerificationConfig:
        """The config that the run works by."""
        has_rows_of_code = any(row.judge == ModelIdentity.from_model_config(NO_JUDGE) for row in self.prior.summaries)
        if has_rows_of_code and not self.may_grow and NO_JUDGE not in config.parsing_models:
            return config.model_copy(update={"parsing_models": [NO_JUDGE, *config.parsing_models]})
        return config

    def check(self, setup: Setup, checkpoint: BenchmarkData, questions: Sequence[StoredQuestion]) -> None:
        """Raise one InputError that lists all that keeps these rows from being extended so."""
        problems = [
            *self._row_problems(),
            *self._model_list_problems(setup),
            *self._question_problems(checkpoint),
            *self._input_problems(setup, questions),
            *self._model_setting_problems(setup),
            *self._own_problems(setup, questions),
        ]
        refuse([f"{self.prior.source}: {problem}" for problem in problems])

    @abstractmethod
    def narrow(self, grid: Grid, setup: Setup, questions: Sequence[StoredQuestion]) -> None:
        """Leave in the grid only the triples that get a new row."""

    def warnings(self, setup: Setup) -> Iterator[str]:
        if any(row.fingerprints and row.fingerprints.get("rules") != RULES for row in self.prior.summaries):
            yield f"the prior rows were graded by an earlier release's rules. Bring them {_UP_TO_DATE}"
        if pending := sum(row.outcome is Outcome.PENDING for row in self.prior.summaries):
            yield f"{pending:,} prior rows are pending, and stay so. Resume their run first, or regrade the result."

    @abstractmethod
    def _own_problems(self, setup: Setup, questions: Sequence[StoredQuestion]) -> Iterator[str]: ...

    def _added_questions(self, job: Job, known: Collection[str]) -> list[str]:
        return []

    def _row_problems(self) -> Iterator[str]:
        rows = self.prior.summaries
        if lost := sum(row.lost_its_answer for row in rows):
            yield (
                f"{lost:,} of its {len(rows):,} rows were graded but no longer hold their answer "
                "(template.raw_llm_response), which would have to be bought again. Use the run's own JSON export."
            )
        if repeated := sum(count > 1 for count in Counter(row.numbered_key for row in rows).values()):
            yield f"{repeated:,} triples have several rows, as if it held several runs. Give it one run."

    def _model_list_problems(self, setup: Setup) -> Iterator[str]:
        prior, may_grow = self.prior, self.may_grow
        for field, models, known in (
            ("answering_models", setup.answerers, {row.answerer for row in prior.summaries}),
            ("parsing_models", setup.judges, {row.judge for row in prior.summaries}),
        ):
            listed = {model.identity for model in models}
            if (missing := known - listed) and not (may_grow and field == "parsing_models"):
                fix = "List every model of these rows, under the id that it has there."
                yield f"the config's {field} lacks {_names(missing)}. {fix}"
            if (extra := listed - known) and not may_grow:
                fix = "To add a model, and with a new judge any criteria, use: karenina extend template"
                yield f"has no rows of {_names(extra)}, which {field} lists. {fix}"
        count = setup.config.replicate_count
        if count < prior.fan_out or (count > prior.fan_out and not may_grow):
            yield f"replicate_count is {count}, and must be {'at least ' * may_grow}{prior.fan_out}, as in these rows"

    def _question_problems(self, checkpoint: BenchmarkData) -> Iterator[str]:
        seen = dict.fromkeys((row.key.question, row.question_text, row.template_id) for row in self.prior.summaries)
        known = [(entry, text, mark) for name, text, mark in seen if (entry := checkpoint.entries.get(name))]
        if reworded := {entry.id: None for entry, text, _ in known if entry.text != text}:
            yield f"its answers are to another wording of the questions {some_of(reworded)}"
        edited = {entry.id: None for entry, _, mark in known if template_id(entry.template) != mark}
        if edited and not self.grades_again:
            yield f"the templates of {some_of(edited)} have changed since. Bring it {_UP_TO_DATE}"

    def _input_problems(self, setup: Setup, questions: Sequence[StoredQuestion]) -> Iterator[str]:
        entries, models = {entry.id: entry for entry in questions}, {m.identity: m.config for m in setup.answerers}
        changed = {
            entry.id: None
            for row in self.prior.summaries
            if row.fingerprints and (entry := entries.get(row.key.question)) and (model := models.get(row.answerer))
            if row.fingerprints.get("input") != input_fingerprint(entry, model)
        }
        if changed:
            yield f"the messages, files or cells of {some_of(changed)} have changed. Set that back, or {_REPEAT}"

    def _model_setting_problems(self, setup: Setup) -> Iterator[str]:
        models = {(model.role, model.identity): model for model in setup.models}
        changed: dict[str, set[str]] = defaultdict(set)
        kinds = {
            (row.answerer, row.judge, tuple(row.fingerprints.items()), row.is_cut_off) for row in self.prior.summaries
        }
        for answerer, judge, marks, is_cut_off in kinds:
            for role, identity in [("answerer", answerer), *([] if self.grades_again else [("judge", judge)])]:
                if model := models.get((role, identity)):
                    compare = changed_items if is_cut_off and role == "answerer" else other_changes
                    changed[str(model)].update(compare(dict(marks).get(role, model.fingerprint), model.fingerprint))
        for who, names in changed.items():
            if FUNCTION_CODE in names:
                yield f"the code of {who} has been edited since its rows were made. Set that back, or {_REPEAT}"
            elif names:
                yield f"when its rows were made, {who} had another {', '.join(sorted(names))}. Set that back."


class TemplateExtension(Extension):
    """Adds questions, answerers, judges and replicates, and keeps every prior row."""

    may_grow = True

    def narrow(self, grid: Grid, setup: Setup, questions: Sequence[StoredQuestion]) -> None:
        grid.skip(row.key for row in self.prior.summaries)

    def warnings(self, setup: Setup) -> Iterator[str]:
        yield from super().warnings(setup)
        if not setup.config.rubric_enabled and any(row.traits for row in self.prior.summaries):
            yield 'the prior rows have rubric scores, and the new ones get none without the mode "template_and_rubric"'

    def _own_problems(self, setup: Setup, questions: Sequence[StoredQuestion]) -> Iterator[str]:
        if changed := self.prior.changed_checks(setup)[0]:
            yield f"when its rows were made, the run had another {', '.join(sorted(changed))}. Set that back."

    def _added_questions(self, job: Job, known: Collection[str]) -> list[str]:
        """The questions to add. A new model is not sent those that the prior's run chose to leave out."""
        setup, rows = Setup(job.config, ""), self.prior.summaries
        missing = [entry for entry in job.checkpoint.entries.values() if entry.finished and entry.id not in known]
        new_answerers = {model.identity for model in setup.answerers} - {row.answerer for row in rows}
        new_judges = {model.identity for model in setup.judges} - {row.judge for row in rows}
        if not (new_answerers or new_judges or job.config.replicate_count > self.prior.fan_out):
            return [entry.id for entry in missing]
        # Both are local times, and a row's is cut to the second.
        began = min(row.timestamp for row in rows).replace(" ", "T")
        return [entry.id for entry in missing if entry.date_created[: len(began)] > began]


class RubricExtension(Extension):
    """Scores the prior answers with new traits, and keeps their verdicts."""

    def effective(self, config: VerificationConfig) -> VerificationConfig:
        if config.evaluation_mode == "template_and_rubric":
            raise InputError(
                "extending a rubric keeps the verdicts. "
                'Use the evaluation mode "rubric_only", not "template_and_rubric".'
            )
        unused = ("abstention_enabled", "sufficiency_enabled", "embedding_check_enabled", "agentic_parsing")
        changes = {"evaluation_mode": "rubric_only", **dict.fromkeys(unused, False)}
        return super().effective(config).model_copy(update=changes)

    def narrow(self, grid: Grid, setup: Setup, questions: Sequence[StoredQuestion]) -> None:
        grid.keep_only(
            row.key for row in self.prior.summaries if row.answer_digest and row.outcome is not Outcome.PENDING
        )

    def _own_problems(self, setup: Setup, questions: Sequence[StoredQuestion]) -> Iterator[str]:
        from karenina.grading.traits import traits_of

        if not any(rubric and rubric.traits for rubric in (setup.global_rubric, *(each.rubric for each in questions))):
            yield "the benchmark has no global or question rubric to score it with"
            return
        traits = {entry.id: traits_of(setup, entry) for entry in questions}
        if metrics := {trait.name for own in traits.values() for trait in own if isinstance(trait, MetricRubricTrait)}:
            yield f"metric traits cannot be added to a finished run: {some_of(sorted(metrics))}"
        scored = {(row.key.question, row.traits) for row in self.prior.summaries}
        if clashes := {trait.name for asked, names in scored for trait in traits.get(asked, ()) if trait.name in names}:
            fix = "Rename them, or list the new ones in the config's rubric_trait_names."
            yield f"already has the traits {some_of(sorted(clashes))}. {fix}"


class Regrade(Extension):
    """Grades the prior answers again, where their template, their settings or our rules have changed."""

    grades_again = True

    def effective(self, config: VerificationConfig) -> VerificationConfig:
        replicates = max(config.replicate_count, self.prior.fan_out)
        return super().effective(config).model_copy(update={"replicate_count": replicates})

    def narrow(self, grid: Grid, setup: Setup, questions: Sequence[StoredQuestion]) -> None:
        entries = {entry.id: entry for entry in questions}
        is_all = self.prior.rereads or bool(self.prior.changed_checks(setup)[0])
        marks = {entry.id: question_fingerprint(entry, setup.config) for entry in questions}
        answerers, judges = ({model.identity: model for model in models} for models in (setup.answerers, setup.judges))

        def is_outdated(row: PriorRow, entry: StoredQuestion) -> bool:
            now = setup.fingerprints(marks[entry.id], answerers[row.answerer], judges[row.judge], entry)
            is_current = row.template_id == template_id(entry.template) and _is_alike(row.fingerprints, now)
            return is_all or not is_current or row.outcome in (Outcome.UNSCORED, Outcome.PENDING)

        rows = (row for row in self.prior.summaries if row.key.question in entries)
        grid.keep_only(row.key for row in rows if is_outdated(row, entries[row.key.question]))

    def warnings(self, setup: Setup) -> Iterator[str]:
        if changed := self.prior.changed_checks(setup)[0]:
            yield f"every row is graded again, since these settings have changed: {', '.join(sorted(changed))}"

    def _own_problems(self, setup: Setup, questions: Sequence[StoredQuestion]) -> Iterator[str]:
        if forgotten := self.prior.changed_checks(setup)[1] - setup.config.model_fields_set:
            fix = "Give the same options again, or turn them off in so many words."
            yield f"its rows were graded with {', '.join(sorted(forgotten))}. {fix}"
        if setup.config.evaluation_mode == "rubric_only" and any(row.has_verdict for row in self.prior.summaries):
            fix = "To add scores, use: extend rubric"
            yield f'has verdicts, which a regrade in the mode "rubric_only" would erase. {fix}'


_KINDS: dict[ExtensionKind, type[Extension]] = {
    "template": TemplateExtension,
    "rubric": RubricExtension,
    "regrade": Regrade,
}


def extension_of(prior: Prior) -> Extension:
    return _KINDS[prior.kind](prior)


def _names(models: Collection[ModelIdentity]) -> str:
    return some_of(sorted(model.display_string for model in models))


def _is_alike(before: dict[str, str], now: dict[str, str]) -> bool:
    """Whether a row's fingerprints are today's. A scored row stands under another max_tokens too."""
    if before in ({}, now):
        return True
    models = ("answerer", "judge")
    is_rest_same = all(before.get(name) == mark for name, mark in now.items() if name not in models)
    return is_rest_same and not any(other_changes(before.get(role, ""), now[role]) for role in models)


def to_save(prior: Prior, checkpoint: BenchmarkData, questions: Sequence[StoredQuestion]) -> SavedExtension:
    stop = prior.early_stop
    if stop and prior.kind == "template":  # It gives every answerer all the prior's questions, and perhaps more.
        stop = stop.model_copy(update={"asked": dict.fromkeys(stop.asked, max(stop.asked.values())), "last": {}})
    return SavedExtension(
        kind=prior.kind,
        early_stop=stop,
        rereads=prior.rereads,
        global_rubrics=(checkpoint.global_rubric, checkpoint.global_dynamic_rubric),
        question_rubrics={q.id: (q.rubric, q.dynamic_rubric) for q in questions if q.rubric or q.dynamic_rubric},
    )


def as_saved(job: Job, saved: SavedExtension, journal: Journal) -> Job:
    """A job that resumes an extension, with the prior rows and the rubrics of its journal."""

    def rows() -> Iterator[VerificationResult]:
        lines = journal.prior.lines(0, journal.prior.size())
        return (VerificationResult.model_validate_json(line) for _, line in lines if line.strip())

    def with_rubrics(entry: StoredQuestion) -> StoredQuestion:
        rubric, dynamic = saved.question_rubrics.get(entry.id, (None, None))
        return replace(entry, rubric=rubric, dynamic_rubric=dynamic)

    journal.prior.refresh()
    checkpoint = replace(
        job.checkpoint,
        entries={name: with_rubrics(entry) for name, entry in job.checkpoint.entries.items()},
        global_rubric=saved.global_rubrics[0],
        global_dynamic_rubric=saved.global_rubrics[1],
    )
    prior = Prior(saved.kind, rows, journal.prior.location, saved.rereads, saved.early_stop)
    return replace(job, checkpoint=checkpoint, prior=prior, config=extension_of(prior).effective(job.config))
