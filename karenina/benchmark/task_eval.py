"""Scoring output that was produced elsewhere."""

import json
import re
import textwrap
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from karenina.benchmark.contents import NewQuestion, R, TemplateLike, has_template, new_entry, own_copy, source_of
from karenina.benchmark.running import check_config, raise_if_interrupted
from karenina.display import log, money
from karenina.encoding import to_standard_json
from karenina.exceptions import InputError, KareninaError, VerificationBatchError
from karenina.run.execute import cluster_address
from karenina.run.job import Job
from karenina.run.open import open_run, preview
from karenina.run.preflight import check_readiness
from karenina.schemas import CallableRubricTrait, ModelConfig, VerificationConfig, VerificationResult
from karenina.schemas.entities.question import BenchmarkData, IdMaker, Question, StoredQuestion, now
from karenina.schemas.entities.rubric import DynamicRubric, Rubric, Trait
from karenina.schemas.messages import Message, agent_metrics, render_trace, to_trace_dicts
from karenina.schemas.recorded import ReplayEntry, ReplayKey, ReplayStore
from karenina.schemas.results import Outcome
from karenina.schemas.validation import parse, some_of
from karenina.schemas.verification.result_components import has_passed

__all__ = ["LogEvent", "StepEval", "TaskEval", "TaskEvalResult"]


MergeStrategy: TypeAlias = Literal["concatenate", "traces_only"]
Functions: TypeAlias = Mapping[str, Callable[[str], object]]

UNSTATED_QUESTION = "Carry out the task, and report the outcome."
_RUBRIC_ID = "rubric_only_eval"


@dataclass(frozen=True, slots=True)
class LogEvent:
    """One logged text or trace. `messages` is None for a text, and a trace's `text` is as a row shows it."""

    text: str
    messages: Sequence[Message] | None
    level: str
    tags: list[str]
    timestamp: str = field(default_factory=now)

    @property
    def trace_messages(self) -> Sequence[Message] | None:
        return self.messages


@dataclass
class Scope:
    """The whole task or one of its steps: what was logged there, and what that is scored by."""

    step_id: str | None
    logs: list[LogEvent] = field(default_factory=list)
    questions: dict[str, StoredQuestion] = field(default_factory=dict)
    rubrics: list[Rubric] = field(default_factory=list)
    dynamic_rubrics: list[DynamicRubric] = field(default_factory=list)

    def __str__(self) -> str:
        return "the global scope" if self.step_id is None else f"the step {self.step_id!r}"

    def messages(self, strategy: MergeStrategy) -> Iterator[Message]:
        for event in self.logs:
            if event.messages is not None:
                yield from event.messages
            elif strategy == "concatenate" and event.text.strip():
                yield Message.assistant(event.text)

    def entries(self, functions: Functions) -> Iterator[StoredQuestion]:
        """The questions, each with the scope's rubrics added. Rubrics alone get a question to stand on."""
        questions = list(self.questions.values())
        if not questions and (self.rubrics or self.dynamic_rubrics):
            questions = [new_entry(NewQuestion(question=UNSTATED_QUESTION, raw_answer=""), _RUBRIC_ID)]
        for question in questions:
            static = [trait for rubric in (*self.rubrics, question.rubric) if rubric for trait in rubric.traits]
            dynamic = [
                t for rubric in (*self.dynamic_rubrics, question.dynamic_rubric) if rubric for t in rubric.traits
            ]
            names = [trait.name for trait in (*static, *dynamic)]
            if repeated := sorted({name for name in names if names.count(name) > 1}):
                raise InputError(f"{self}: duplicate trait name {some_of(repeated)}. Give each a name of its own.")
            if not names and not has_template(question):
                raise InputError(
                    f"{self}: nothing scores the question {question.id!r}. Give it an answer_template, or add a rubric."
                )
            yield replace(
                question,
                rubric=_rubric(Rubric, static, functions),
                dynamic_rubric=_rubric(DynamicRubric, dynamic, functions),
            )


def traits_of(entry: StoredQuestion) -> list[Trait]:
    return [trait for rubric in (entry.rubric, entry.dynamic_rubric) if rubric for trait in rubric.traits]


def _rubric(kind: type[R], traits: list[Trait], functions: Functions) -> R | None:
    return kind.from_traits(_with_function(trait, functions) for trait in traits) if traits else None


def _with_function(trait: Trait, functions: Functions) -> Trait:
    if not isinstance(trait, CallableRubricTrait) or trait.name not in functions:
        return trait
    code = CallableRubricTrait.from_callable(trait.name, functions[trait.name], "boolean").callable_code
    return trait.model_copy(update={"callable_code": code})


_MARKDOWN = re.compile(r"[\\`*_\[\]<>&|#~$@]|:(?=//)|(?<=www)\.")


@dataclass
class StepEval:
    """One scope's rows, by question id. A question has one for each replicate."""

    verification_results: dict[str, list[VerificationResult]] = field(default_factory=dict)
    logs: list[LogEvent] = field(default_factory=list)
    traits: dict[str, list[Trait]] = field(default_factory=dict, repr=False)
    """By question id: those that it was scored with."""

    @property
    def rows(self) -> list[VerificationResult]:
        return [row for rows in self.verification_results.values() for row in rows]

    @property
    def failed_questions(self) -> dict[str, list[str]]:
        """Why each question that could not be scored was not. A wrong answer was scored, so it is not here."""
        failed: dict[str, list[str]] = {}
        for row in self.rows:
            if row.metadata.failure and row.outcome in (Outcome.UNSCORED, Outcome.PENDING):
                failed.setdefault(row.metadata.question_id, []).append(row.metadata.failure.reason)
        return failed

    def format_verification_results(self, indent: str = "  ") -> str:
        """Each row's question, outcome, failure and scores, and the output that was scored."""
        lines = []
        for row in self.rows:
            output = [f"output: {row.template.raw_llm_response}"] if row.template else []
            lines += [f"{_name(row)}: {_verdict(row)}", *(f"  {fact}" for fact in [*_facts(row), *output])]
        return "\n".join(indent + _line(line) for line in lines)

    def get_summary_stats(self) -> dict[str, Any]:
        """Counts of what passed. A question, or trace, passes if any replicate passes its template or else all traits.

        A trait passes in the better half of its scale. One that has no better end, as a metric trait, is not counted.
        """
        templates, traits, traces = list[bool](), list[bool](), 0
        for question, rows in self.verification_results.items():
            verdicts = [list(_trait_verdicts(row, self.traits.get(question, ()))) for row in rows]
            checked = [passed for passed in map(has_passed, rows) if passed is not None]
            by_traits = (own and all(own) for row, own in zip(rows, verdicts, strict=True) if _verdict(row) == "scored")
            traces += any(checked) or any(by_traits)
            templates, traits = templates + checked, traits + [passed for own in verdicts for passed in own]
        total = len(self.verification_results)
        return {
            "traces_total": total,
            "traces_passed": traces,
            "results_total": len(self.rows),
            "template_verification_total": len(templates),
            "template_verification_passed": sum(templates),
            "rubric_traits_total": len(traits),
            "rubric_traits_passed": sum(traits),
            "success_rate": 100 * traces / total if total else 0.0,
        }

    def to_dict(self) -> dict[str, Any]:
        rows = {key: [json.loads(row.to_line()) for row in own] for key, own in self.verification_results.items()}
        logs = [
            {"text": event.text, "level": event.level, "tags": event.tags, "timestamp": event.timestamp}
            | ({} if event.messages is None else {"messages": to_trace_dicts(event.messages)})
            for event in self.logs
        ]
        return {"verification_results": rows, "failed_questions": self.failed_questions, "logs": logs}


@dataclass
class TaskEvalResult:
    """A task's scores. `global_eval` is None if that scope had nothing attached, or only one step was scored."""

    task_id: str | None
    metadata: dict[str, Any]
    global_eval: StepEval | None
    per_step: dict[str, StepEval]
    timestamp: str = field(default_factory=now)

    def summary(self) -> str:
        """One line. Rows that have no verdict are counted apart from the wrong ones."""
        rows = [row for _, scope in self._scopes() for row in scope.rows]
        counts = Counter(map(_verdict, rows))
        traits = sum(len(_scores(row)) for row in rows)
        graded = counts[Outcome.PASSED] + counts[Outcome.WRONG]
        parts = [f"{counts[Outcome.PASSED]} of {graded} passed"] if graded else []
        parts += [f"{traits} trait score{'s' * (traits != 1)}"] if traits else []
        parts += [f"{counts[kind]} {kind}" for kind in (Outcome.UNSCORED, Outcome.PENDING) if counts[kind]]
        return ", ".join(parts) or "nothing was scored"

    def display(self) -> str:
        """A report to print. Control characters are shown as escapes."""
        lines = [_line(self._title()), *(_line(f"{key}: {value}") for key, value in self.metadata.items())]
        for title, scope in self._scopes():
            lines += ["", _line(title)]
            for event in scope.logs:
                lines += [f"  {_line(_label(event))}", textwrap.indent(_visible(event.text), "  | ", lambda _: True)]
            for row in scope.rows:
                lines += [f"  {_line(_name(row))}: {_verdict(row)}", *(f"    {_line(fact)}" for fact in _facts(row))]
        return "\n".join(lines)

    def export_json(self, indent: int | None = 2, *, include_logs: bool = True) -> str:
        def exported(scope: StepEval) -> dict[str, Any]:
            return {key: value for key, value in scope.to_dict().items() if include_logs or key != "logs"}

        document = {
            "task_id": self.task_id,
            "metadata": self.metadata,
            "global_eval": exported(self.global_eval) if self.global_eval else None,
            "per_step": {step: exported(scope) for step, scope in self.per_step.items()},
        }
        return to_standard_json(document, indent=indent).decode()

    def export_markdown(self) -> str:
        blocks = [f"# {_inline(self._title())}", _table(("Metadata", "Value"), self.metadata.items())]
        for title, scope in self._scopes():
            cells = [(_name(row), _verdict(row), "; ".join(_facts(row))) for row in scope.rows]
            blocks += [f"## {_inline(title)}", _table(("Question", "Outcome", "Details"), cells)]
            for event in scope.logs:
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", event.text))])
                blocks += [_inline(_label(event)), f"{fence}text\n{_visible(event.text)}\n{fence}"]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _title(self) -> str:
        return f"Task{f' {self.task_id}' if self.task_id else ''}: {self.summary()}"

    def _scopes(self) -> Iterator[tuple[str, StepEval]]:
        if self.global_eval:
            yield "Global", self.global_eval
        yield from ((f"Step {step}", scope) for step, scope in self.per_step.items())


def _verdict(row: VerificationResult) -> str:
    """The row's outcome in a word. One that had no template to pass is "scored"."""
    return "scored" if row.outcome is Outcome.RUBRIC_ONLY else row.outcome


def _scores(row: VerificationResult) -> dict[str, Any]:
    scores = row.rubric.get_all_trait_scores() if row.rubric else {}
    return {name: score for name, score in scores.items() if score is not None}


def _trait_verdicts(row: VerificationResult, traits: Iterable[Trait]) -> Iterator[bool]:
    scores = _scores(row)
    for trait in traits:
        if isinstance(score := scores.get(trait.name), int | float) and trait.higher_is_better is not None:
            has_classes = getattr(trait, "kind", None) == "literal"
            low, high = (
                (0, 1) if trait.top_score is None else (0 if has_classes else vars(trait)["min_score"], trait.top_score)
            )
            if score >= low:  # Below it is the mark of a class that was not recognised.
                yield score > (low + high) / 2 if trait.higher_is_better else score < (low + high) / 2


def _name(row: VerificationResult) -> str:
    about = row.metadata
    return about.question_id + (f" (replicate {about.replicate})" if about.replicate else "")


def _facts(row: VerificationResult) -> Iterator[str]:
    if row.metadata.failure:
        yield row.metadata.failure.reason
    if row.template and row.template.parsed_llm_response:
        yield "read: " + ", ".join(f"{name}={value!r}" for name, value in row.template.parsed_llm_response.items())
    if row.rubric:
        scores = row.rubric.get_all_trait_scores() | (row.rubric.llm_trait_labels or {})
        skipped = dict.fromkeys(row.rubric.dynamic_rubric_skipped_traits or (), "skipped")
        yield from (f"{name}: {score}" for name, score in (scores | skipped).items())


def _label(event: LogEvent) -> str:
    return f"{'Log' if event.messages is None else 'Trace'} ({', '.join([str(event.level), *event.tags])})"


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text.replace("\r\n", "\n"))


def _line(text: str) -> str:
    return _visible(text).replace("\n", "\\n")


def _inline(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _line(str(text)))


def _table(header: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [f"| {' | '.join(map(_inline, row))} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines]) if lines else ""


_LEAST = 1e-9
"""What is left of a budget or a time limit that is used up, since neither may be 0."""


class _LoggedAnswer(NamedTuple):
    scope: Scope
    entry: StoredQuestion
    answer: ReplayEntry | None


def run_config(config: VerificationConfig, answering_model: ModelConfig | str | None) -> VerificationConfig:
    check_config(config)
    if unusable := [
        name for name in ("agentic_parsing", "replay_store", "skip_triples", "db_config") if getattr(config, name)
    ]:
        raise InputError(f"TaskEval scores its logs and has no workspace, so it cannot use {some_of(unusable)}")
    if isinstance(answering_model, ModelConfig):
        names = answering_model.model_dump(include={"id", "model_name", "system_prompt"})
    else:
        names = dict.fromkeys(["id", "model_name"], answering_model or "user-provided")
    changes: dict[str, Any] = {
        "answering_models": [ModelConfig(interface="taskeval", **names)],
        "answerer_concurrency_limits": None,
        "parsing_models": config.parsing_models[:1],
        "parsing_only": False,
    }
    # Any log may hold the outcome, not only the last.
    if "use_full_trace_for_template" not in config.model_fields_set:
        changes["use_full_trace_for_template"] = True
    return config.model_copy(update=changes)


def score(
    scopes: Sequence[Scope], config: VerificationConfig, strategy: MergeStrategy, functions: Functions, name: str | None
) -> dict[str | None, StepEval]:
    items = _items(scopes, strategy, functions)
    _check_names(items, config, functions)
    jobs = list(_jobs(items, config, name or f"taskeval_{uuid.uuid4().hex[:8]}"))
    for job in jobs[1:]:  # Its problems must be found before the first job is paid for.
        if found := preview(job):
            check_readiness(found[0], found[2], need_keys=not cluster_address(config))
    rows, problem = _run(jobs)
    evals = {item.scope.step_id: StepEval(logs=list(item.scope.logs)) for item in items.values()}
    for key, (scope, entry, _) in items.items():
        own = evals[scope.step_id].verification_results[entry.id] = rows.get(key, [])
        evals[scope.step_id].traits[entry.id] = traits_of(entry)
        for row in own:
            row.metadata.question_id = entry.id
            if not traits_of(entry):
                row.metadata.evaluation_mode = "template_only"
    if problem:
        paid_for = {row.metadata.result_id: row for own in rows.values() for row in own}
        done = {key for key, own in rows.items() if sum(map(_is_final, own)) == config.replicate_count}
        errors = [(item.entry.id, KareninaError(problem)) for key, item in items.items() if key not in done]
        raise VerificationBatchError(problem, paid_for, list(errors))
    return evals


def _is_final(row: VerificationResult) -> bool:
    return row.outcome is not Outcome.PENDING


def _items(scopes: Sequence[Scope], strategy: MergeStrategy, functions: Functions) -> dict[str, _LoggedAnswer]:
    """The scopes' questions with their logs, by ids that stay unique where several scopes share a question."""
    items: dict[str, _LoggedAnswer] = {}
    for scope in scopes:
        messages, answer = list(scope.messages(strategy)), None
        if trace := render_trace(messages):
            dicts, metrics = to_trace_dicts(messages), agent_metrics(messages)
            answer = ReplayEntry(raw_trace=trace, trace_messages=dicts, agent_metrics=metrics)
        for entry in scope.entries(functions):
            key = entry.id
            while key in items:
                key += f" ({scope.step_id})"
            items[key] = _LoggedAnswer(scope, entry, answer)
    if not items:
        raise InputError(
            "there is nothing to evaluate. Attach something with add_template, add_question or add_rubric."
        )
    return items


def _check_names(items: dict[str, _LoggedAnswer], config: VerificationConfig, functions: Functions) -> None:
    traits = [trait for item in items.values() for trait in traits_of(item.entry)]
    if unknown := set(config.rubric_trait_names or ()) - {trait.name for trait in traits}:
        raise InputError(f"rubric_trait_names has {some_of(sorted(unknown))}, but no rubric here has such a trait")
    if unused := functions.keys() - {trait.name for trait in traits if isinstance(trait, CallableRubricTrait)}:
        log.warning("no callable trait here is named %s, so that function is not used", some_of(sorted(unused)))


def _jobs(items: dict[str, _LoggedAnswer], config: VerificationConfig, run_name: str) -> Iterator[Job]:
    for with_template in (True, False):
        group = {key: item for key, item in items.items() if has_template(item.entry) == with_template}
        names = {trait.name for item in group.values() for trait in traits_of(item.entry)}
        chosen = [name for name in config.rubric_trait_names or names if name in names]
        if not group or not (with_template or chosen):
            continue
        given = [(ReplayKey(question_id=key), item.answer) for key, item in group.items() if item.answer]
        changes: dict[str, Any] = {
            "evaluation_mode": ("template_and_rubric" if chosen else "template_only")
            if with_template
            else "rubric_only",
            "rubric_trait_names": config.rubric_trait_names and chosen,
            "replay_store": ReplayStore("strict", given),
        }
        if custom := config.deep_judgment_rubric_config:
            own = {key: found for key, item in group.items() if (found := custom.question_specific.get(item.entry.id))}
            changes["deep_judgment_rubric_config"] = custom.model_copy(update={"question_specific": own})
        entries = {key: replace(item.entry, id=key, finished=True, workspace_path=None) for key, item in group.items()}
        checkpoint = BenchmarkData(name=run_name, entries=entries)
        yield Job(checkpoint=checkpoint, config=config.model_copy(update=changes), run_name=run_name)


def _run(jobs: Sequence[Job]) -> tuple[dict[str, list[VerificationResult]], str]:
    """The rows by question, and what cut the work short, if anything did. The jobs share one budget and time limit."""
    rows: dict[str, list[VerificationResult]] = {}
    started, dollars = time.monotonic(), 0.0
    for job in jobs:
        used = {"max_cost": dollars, "batch_timeout_seconds": time.monotonic() - started}
        left = {name: max(limit - used[name], _LEAST) for name in used if (limit := getattr(job.config, name))}
        with open_run(replace(job, config=job.config.model_copy(update=left))) as run:
            assert run
            try:
                ending = run.execute()
                for row in map(VerificationResult.model_validate_json, run.lines()):
                    rows.setdefault(row.metadata.question_id, []).append(row)
            finally:
                run.reader.journal.delete()  # There is no benchmark to resume it with.
        dollars += run.tally.dollars
        raise_if_interrupted(ending)
        if job.config.max_cost and dollars >= job.config.max_cost and (ending.problems or job is not jobs[-1]):
            return rows, f"the budget is spent: {money(dollars)} of {money(job.config.max_cost)}. Raise max_cost."
        if ending.problems or ending.timed_out:
            return rows, " ".join(ending.problems) or "batch_timeout_seconds ran out"
    return rows, ""


Target: TypeAlias = Literal["global", "step", "both"]


class TaskEval:
    """Log what a task produced, attach templates and rubrics, and have a judge score it.

    Whatever is given no `step_id` belongs to the global scope. Each scope's logs are scored by its own attachments.
    """

    def __init__(
        self,
        task_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        callable_registry: Functions | None = None,
        merge_strategy: MergeStrategy = "concatenate",
    ) -> None:
        _check_choice("merge_strategy", merge_strategy, MergeStrategy)
        self.task_id, self.metadata, self.merge_strategy = task_id, dict(metadata or {}), merge_strategy
        self.callable_registry: dict[str, Callable[[str], object]] = {}
        self._scopes: dict[str | None, Scope] = {None: Scope(None)}
        for name, func in (callable_registry or {}).items():
            self.register_callable(name, func)

    @property
    def global_logs(self) -> list[LogEvent]:
        return list(self._scopes[None].logs)

    @property
    def step_logs(self) -> dict[str, list[LogEvent]]:
        return {step: list(scope.logs) for step, scope in self._scopes.items() if step is not None and scope.logs}

    def log(
        self,
        text: str,
        step_id: str | None = None,
        target: Target = "both",
        level: str = "info",
        tags: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(text, str):
            raise InputError(f"log takes text, not a {type(text).__name__}. Messages go to log_trace.")
        self._record(LogEvent(text, None, level, _listed(tags)), step_id, target)

    def log_trace(
        self,
        messages: Sequence[Message] | str,
        step_id: str | None = None,
        target: Target = "both",
        level: str = "info",
        tags: Sequence[str] | None = None,
    ) -> None:
        """Log a conversation. Text counts as one AI message."""
        if isinstance(messages, str):
            trace = [Message.assistant(messages)] if messages.strip() else []
        elif isinstance(messages, list | tuple) and all(isinstance(message, Message) for message in messages):
            trace = list(messages)
        else:
            raise InputError("log_trace takes text, or a list of karenina.ports.messages.Message")
        self._record(LogEvent(render_trace(trace), trace, level, _listed(tags)), step_id, target)

    def add_template(self, template_class: TemplateLike, step_id: str | None = None) -> str:
        """Attach a template, as a class or its source. Returns the id of its rows: `template_1`, `template_2`..."""
        taken = self._scope(step_id).questions
        unused = next(name for n in range(1, len(taken) + 2) if (name := f"template_{n}") not in taken)
        question = {"id": unused, "question": UNSTATED_QUESTION, "answer_template": source_of(template_class)}
        return self.add_question(question, step_id)

    def add_question(self, question_obj: Question | Mapping[str, Any] | str, step_id: str | None = None) -> str:
        """Attach a Question, a dict of its fields with an optional `id`, or just its text. Returns its id."""
        scope = self._scope(step_id)
        fields = dict(question_obj) if isinstance(question_obj, Question | Mapping) else {"question": question_obj}
        new = parse(NewQuestion, {"raw_answer": ""} | fields, "add_question")
        chosen_id = question_obj.id if isinstance(question_obj, Question) else new.question_id
        if chosen_id in scope.questions:
            raise InputError(f"{scope} already has a question with the id {chosen_id!r}")
        entry = new_entry(new, chosen_id or IdMaker().unused(new.question, scope.questions))
        scope.questions[entry.id] = entry
        return entry.id

    def add_rubric(self, rubric_obj: Rubric, step_id: str | None = None) -> None:
        if rubric := own_copy(rubric_obj, Rubric):
            self._scope(step_id).rubrics.append(rubric)

    def add_dynamic_rubric(self, dynamic_rubric: DynamicRubric, step_id: str | None = None) -> None:
        if rubric := own_copy(dynamic_rubric, DynamicRubric):
            self._scope(step_id).dynamic_rubrics.append(rubric)

    def register_callable(self, name: str, func: Callable[[str], object]) -> None:
        """Score the callable traits of this name with `func`, in place of the function that they were made with."""
        if not callable(func):
            raise InputError(f"the callable {name!r} should be a function of the logged text, not {func!r:.60}")
        self.callable_registry[name] = func

    def evaluate(
        self,
        config: VerificationConfig,
        step_id: str | None = None,
        merge_strategy: MergeStrategy | None = None,
        answering_model: ModelConfig | str | None = None,
        run_name: str | None = None,
    ) -> TaskEvalResult:
        """Score every scope that has something attached, or one step, with the config's first judge.

        `answering_model` only names, in the rows, what produced the logs. If the judge was stopped, or the budget or
        the time ran out, VerificationBatchError is raised with the rows that exist.
        """
        strategy = merge_strategy or self.merge_strategy
        _check_choice("merge_strategy", strategy, MergeStrategy)
        if step_id not in self._scopes:
            steps = some_of([step for step in self._scopes if step is not None]) or "none"
            raise InputError(f"there is no step {step_id!r}. The steps are: {steps}.")
        scopes = [scope for scope in self._scopes.values() if step_id in (None, scope.step_id)]
        evals = score(scopes, run_config(config, answering_model), strategy, self.callable_registry, run_name)
        per_step = {step: found for step, found in evals.items() if step is not None}
        return TaskEvalResult(self.task_id, dict(self.metadata), evals.get(None), per_step)

    def _record(self, event: LogEvent, step_id: str | None, target: Target) -> None:
        _check_choice("target", target, Target)
        if target == "step" and step_id is None:
            raise InputError('the target "step" needs a step_id')
        if target != "global" and step_id is not None:
            self._scope(step_id).logs.append(event)
        if target != "step":
            self._scope(None).logs.append(event)

    def _scope(self, step_id: str | None) -> Scope:
        if not isinstance(step_id, str | None):
            raise InputError(f"a step_id must be text, not {step_id!r:.60}")
        return self._scopes.setdefault(step_id, Scope(step_id))


def _listed(tags: Sequence[str] | None) -> list[str]:
    return [tags] if isinstance(tags, str) else [str(tag) for tag in tags or ()]


def _check_choice(name: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise InputError(f"{name} must be one of {some_of(get_args(choices))}, not {value!r:.60}")
