"""The public `TaskEval`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args

from karenina.benchmark.entries import NewQuestion, TemplateLike, new_entry, own_copy, source_of
from karenina.benchmark.task_eval.results import TaskEvalResult
from karenina.benchmark.task_eval.scope import UNSTATED_QUESTION, Functions, LogEvent, MergeStrategy, Scope
from karenina.benchmark.task_eval.scoring import run_config, score
from karenina.exceptions import InputError
from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.checkpoint import IdMaker
from karenina.schemas.entities.question import Question
from karenina.schemas.entities.rubric import DynamicRubric, Rubric
from karenina.schemas.messages import Message
from karenina.schemas.problems import parse, some_of
from karenina.schemas.traces import render_trace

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
