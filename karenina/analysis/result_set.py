"""The rows of a run, with ways to narrow and group them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from copy import deepcopy
from datetime import UTC, datetime
from statistics import fmean, median, stdev
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar, overload

from pydantic import ConfigDict, Field, field_serializer, model_validator

from karenina.analysis.frames import results_frame, scores_in
from karenina.encoding import JsonModel
from karenina.exceptions import InputError
from karenina.schemas.recorded import ReplayEntry, ReplayKey, ReplayStore
from karenina.schemas.results import Outcome
from karenina.schemas.results.failure import FailureGroup
from karenina.schemas.run import ANSWER_STAGE
from karenina.schemas.scenario.state import ScenarioExecutionResult, conversations_in
from karenina.schemas.usage import Spend
from karenina.schemas.verification import VerificationResult
from karenina.schemas.verification.result_components import (
    VerificationResultTemplate,
    has_passed,
    stages_of,
)

if TYPE_CHECKING:
    import pandas as pd

    from karenina.analysis.conversations import ScenarioResults
    from karenina.analysis.frames import JudgmentResults, RubricResults, TemplateResults
    from karenina.analysis.report import Report


K = TypeVar("K", bound=Hashable)

_MODEL_LABELS: dict[str, Callable[[VerificationResult], str]] = {
    "answering": lambda row: row.metadata.answering_model,
    "parsing": lambda row: row.metadata.parsing_model,
    "both": lambda row: f"{row.metadata.answering_model} / {row.metadata.parsing_model}",
}


class VerificationResultSet(JsonModel):
    """A sequence of rows. It validates from a JSON export of any shape, whose `metadata` it keeps."""

    model_config = ConfigDict(defer_build=True)

    results: list[VerificationResult]
    errors: list[tuple[str, Any]] | None = None
    """Question ids, each with the exception that left it without a row."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    scenario_results: list[Any] | None = None
    """A ScenarioExecutionResult for each conversation whose rows are all here. None if no row is a turn."""

    @model_validator(mode="before")
    @classmethod
    def _from_any_shape(cls, data: Any) -> Any:
        match data:
            case list():
                return {"results": data}
            case {"runs": dict(runs)} if "results" not in data and all(isinstance(run, list) for run in runs.values()):
                return {**data, "results": [row for run in runs.values() for row in run]}
        return data

    @model_validator(mode="after")
    def _find_conversations(self) -> Self:
        if any(row.metadata.scenario_id for row in self.results):
            self.scenario_results = list(conversations_in(self.results, self.scenario_results or ()))
        return self

    @field_serializer("scenario_results")
    def _as_exported(self, runs: list[Any] | None) -> list[Any] | None:
        return runs and [run.to_dict() if isinstance(run, ScenarioExecutionResult) else run for run in runs]

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[VerificationResult]:  # type: ignore[override]
        return iter(self.results)

    @overload
    def __getitem__(self, index: int) -> VerificationResult: ...
    @overload
    def __getitem__(self, index: slice) -> list[VerificationResult]: ...
    def __getitem__(self, index: int | slice) -> VerificationResult | list[VerificationResult]:
        return self.results[index]

    def __repr__(self) -> str:
        # pydantic's own would print every trace into a notebook.
        return f"<VerificationResultSet: {len(self)} rows, {len(self.get_question_ids())} questions>"

    __str__ = __repr__

    def _repr_html_(self) -> str | None:
        from karenina.analysis.report import results_html

        return results_html(self.report(), self.results) if self.results else None

    def to_dataframe(self) -> "pd.DataFrame":
        """A line for each row: the question, the answer as plain text, the verdict and its reason, and each trait."""
        return results_frame(self.results)

    def filter(
        self,
        question_ids: Collection[str] | None = None,
        answering_models: Collection[str] | None = None,
        parsing_models: Collection[str] | None = None,
        replicates: Collection[int | None] | None = None,
        completed_only: bool = False,
        has_template: bool = False,
        has_rubric: bool = False,
        has_judgment: bool = False,
    ) -> Self:
        """The rows that meet every condition given.

        Models are display strings, and an empty list is no condition. `completed_only` keeps the rows without a
        failure, so it drops wrong answers. `has_*` keep the rows on which that evaluation was performed.
        """
        questions, answerers, judges, numbers = map(
            _as_set, (question_ids, answering_models, parsing_models, replicates)
        )
        conditions: list[tuple[object, Callable[[VerificationResult], object]]] = [
            (questions, lambda row: row.metadata.question_id in questions),
            (answerers, lambda row: row.metadata.answering_model in answerers),
            (judges, lambda row: row.metadata.parsing_model in judges),
            (numbers, lambda row: row.metadata.replicate in numbers),
            (completed_only, lambda row: row.metadata.failure is None),
            (has_template, lambda row: row.template and row.template.template_verification_performed),
            (has_rubric, lambda row: row.rubric and row.rubric.rubric_evaluation_performed),
            (has_judgment, lambda row: row.deep_judgment and row.deep_judgment.deep_judgment_performed),
        ]
        wanted = [holds for given, holds in conditions if given]
        return type(self)(results=[row for row in self.results if all(holds(row) for holds in wanted)])

    def group_by_question(self) -> dict[str, Self]:
        return self._group(lambda row: row.metadata.question_id)

    def group_by_replicate(self) -> dict[int | None, Self]:
        """Sets by replicate. A run with one replicate has the single key None."""
        return self._group(lambda row: row.metadata.replicate)

    def group_by_model(self, by: Literal["answering", "parsing", "both"] = "answering") -> dict[str, Self]:
        """Sets by display string; `both` gives keys like "answerer / judge"."""
        if by not in _MODEL_LABELS:
            raise InputError(f'by must be "answering", "parsing" or "both", not {by!r}')
        return self._group(_MODEL_LABELS[by])

    def _group(self, key: Callable[[VerificationResult], K]) -> dict[K, Self]:
        groups: dict[K, list[VerificationResult]] = defaultdict(list)
        for row in self.results:
            groups[key(row)].append(row)
        return {name: type(self)(results=rows) for name, rows in groups.items()}

    def get_question_ids(self) -> list[str]:
        return sorted({row.metadata.question_id for row in self.results})

    def get_model_names(self) -> list[str]:
        """The answerers' display strings, sorted."""
        return sorted({row.metadata.answering_model for row in self.results})

    def get_summary(self) -> dict[str, Any]:
        """Counts, tokens and pass rates, overall and for each answerer and judge."""

        return summarise(self)

    def get_template_results(self) -> "TemplateResults":
        """The verdicts, as a table with a line for each template field."""
        from karenina.analysis.frames import TemplateResults

        return TemplateResults(self.results)

    def get_rubrics_results(self, include_deep_judgment: bool = False) -> "RubricResults":
        """The rubrics' scores, as a table with a line for each trait."""
        from karenina.analysis.frames import RubricResults

        return RubricResults(self.results, include_deep_judgment)

    def get_judgment_results(self) -> "JudgmentResults":
        """The evidence of deep judgment, as a table with a line for each excerpt."""
        from karenina.analysis.frames import JudgmentResults

        return JudgmentResults(self.results)

    def get_scenario_results(self) -> "ScenarioResults":
        """The conversations, as tables with a line for each, for each turn or for each outcome."""
        from karenina.analysis.conversations import ScenarioResults

        return ScenarioResults(self.scenario_results or [])

    def report(self) -> "Report":
        """Pass rates with their intervals, the comparisons of answerers, and the agreement of judges."""
        from karenina.analysis.report import build_report
        from karenina.analysis.rows import source_of

        return build_report([source_of(self.results, self.metadata)])

    def to_replay_store(self, **options: Any) -> "ReplayStore":
        """Capture the answers for replay. The options are those of `capture_from_result_set`."""

        return capture_from_result_set(self, **options)


def _as_set(values: Collection[object] | None) -> set[object]:
    # One id in place of a list would otherwise be read as its characters, and match nothing.
    return {values} if isinstance(values, str) else set(values or ())


def summarise(results: VerificationResultSet) -> dict[str, Any]:
    rows = results.results
    combos = defaultdict(list)
    for row in rows:
        combos[f"{row.metadata.answering_model} | {row.metadata.parsing_model}"].append(row)
    outcomes = Counter(row.outcome for row in rows)
    agents = [row.template.agent_metrics for row in _one_an_answer(rows) if row.template and row.template.agent_metrics]
    return {
        "num_results": len(rows),
        "num_completed": len(results.filter(completed_only=True)),
        "num_with_template": len(results.filter(has_template=True)),
        "num_with_rubric": len(results.filter(has_rubric=True)),
        "num_with_judgment": len(results.filter(has_judgment=True)),
        "num_questions": len(results.get_question_ids()),
        "num_models": len(results.get_model_names()),
        "num_parsing_models": len({row.metadata.parsing_model for row in rows}),
        "num_replicates": len({row.metadata.replicate or 1 for row in rows}),
        "outcomes": {
            kind.value: outcomes[kind] for kind in Outcome if outcomes[kind] or kind is not Outcome.RUBRIC_ONLY
        },
        "total_execution_time": sum(row.metadata.execution_time for row in rows),
        "tokens": _tokens(rows),
        "tokens_by_combo": {name: _token_totals(group) for name, group in combos.items()},
        "completion_by_combo": {name: _completion(group) for name, group in combos.items()},
        "template_pass_overall": _passes(rows),
        "template_pass_by_combo": {name: found for name, group in combos.items() if (found := _passes(group))} or None,
        "rubric_traits": _traits(rows),
        "replicate_stats": _replicates(results),
        "tool_usage_stats": _tools(agents),
        "trace_length_stats": _trace_lengths(agents),
    }


def _one_an_answer(rows: Iterable[VerificationResult]) -> list[VerificationResult]:
    """All judges' rows repeat the usage and metrics of their answer, which was bought once."""
    firsts: dict[object, VerificationResult] = {}
    for row in rows:
        about, answer = row.metadata, row.template and row.template.raw_llm_response
        firsts.setdefault((about.run_name, row.task_key.unit, *(about.scenario_path or ()), answer), row)
    return list(firsts.values())


def _tokens(rows: Sequence[VerificationResult]) -> dict[str, float]:
    """Sums, and standard deviations between rows. An answer's tokens are part of the template's, once."""
    firsts = set(map(id, _one_an_answer(rows)))
    found: dict[str, float] = {}
    for part in ("total", "template", "rubric"):
        of_rows, bought = [], []
        for row in rows:
            if stages := {name: stage for name, stage in stages_of(row).items() if part in ("total", _part(name))}:
                of_rows.append(Spend.of(*stages.values()))
                bought += [stage for name, stage in stages.items() if name != ANSWER_STAGE or id(row) in firsts]
        total = Spend.of(*bought)
        found |= {
            f"{part}_input": total.input_tokens,
            f"{part}_input_std": _spread([usage.input_tokens for usage in of_rows]),
            f"{part}_output": total.output_tokens,
            f"{part}_output_std": _spread([usage.output_tokens for usage in of_rows]),
        }
    return found


def _part(stage: str) -> str:
    return "rubric" if "rubric" in stage else "template"


def _token_totals(rows: Iterable[VerificationResult]) -> dict[str, int]:
    used = Spend.of(*(stage for row in rows for stage in stages_of(row).values()))
    return {"input": used.input_tokens, "output": used.output_tokens, "total": used.input_tokens + used.output_tokens}


def _completion(rows: Sequence[VerificationResult]) -> dict[str, float]:
    completed = sum(row.metadata.failure is None for row in rows)
    return {"total": len(rows), "completed": completed, "completion_pct": 100 * completed / len(rows)}


def _passes(rows: Iterable[VerificationResult]) -> dict[str, float] | None:
    if not (verdicts := [verdict for verdict in map(has_passed, rows) if verdict is not None]):
        return None
    return {"total": len(verdicts), "passed": sum(verdicts), "pass_pct": 100 * sum(verdicts) / len(verdicts)}


def _traits(rows: Iterable[VerificationResult]) -> dict[str, Any] | None:
    """The scored traits' names, by where they were declared and then by method."""
    names: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for score in (score for row in rows for score in scores_in(row)):
        origin = f"{score.trait_provenance or 'global'}_traits"
        names[origin][score.evaluation_method].add(score.trait_name.partition(".")[0])
    return {
        origin: {method: {"count": len(found), "names": sorted(found)} for method, found in methods.items()}
        for origin, methods in names.items()
    } or None


def _replicates(results: VerificationResultSet) -> dict[str, Any] | None:
    groups = results.group_by_replicate()
    passes = {number: found for number in sorted(filter(None, groups)) if (found := _passes(groups[number]))}
    if len(passes) < 2:
        return None
    rates = [found["passed"] / found["total"] for found in passes.values()]
    return {"replicate_pass_rates": passes, "replicate_summary": {"mean": fmean(rates), "std": _spread(rates)}}


def _tools(agents: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    if not (traces := [counts for metrics in agents if (counts := metrics.get("tool_call_counts"))]):
        return None
    calls, users = Counter[str](), Counter[str]()
    for counts in traces:
        calls.update(counts)
        users.update(counts.keys())
    tools = {
        name: {"total_calls": count, "traces_using": users[name], "avg_calls_per_trace": count / users[name]}
        for name, count in calls.most_common()
    }
    return {"tools": tools, "total_traces_with_tools": len(traces), "total_tool_calls": calls.total()}


def _trace_lengths(agents: Iterable[dict[str, Any]]) -> dict[str, float] | None:
    if not (turns := [metrics["iterations"] for metrics in agents if metrics.get("iterations")]):
        return None
    return {
        "median_iterations": median(turns),
        "mean_iterations": fmean(turns),
        "std_iterations": _spread(turns),
        "min_iterations": min(turns),
        "max_iterations": max(turns),
        "num_traces": len(turns),
    }


def _spread(values: Sequence[float]) -> float:
    return stdev(values) if len(values) > 1 else 0.0


_Answer: TypeAlias = tuple[ReplayKey, VerificationResultTemplate]

_UNGRADED = (FailureGroup.RETRY_EXHAUSTED, FailureGroup.SYSTEM)


def capture_from_result_set(
    result_set: Iterable[VerificationResult],
    *,
    include_parsed: bool = True,
    include_agent_traces: bool = True,
    only_successful: bool = True,
    answering_model_ids: Collection[str] | None = None,
    scenario_ids: Collection[str] | None = None,
    replicate_selector: Literal["all", "first", "last"] = "all",
) -> ReplayStore:
    """A fall-through store of the rows' answers. Keys name no judge, so the last judge's row wins.

    `include_parsed=False` leaves out the parsed fields and the verdict, so that judges read the answers afresh.
    `only_successful` leaves out the rows that ended in an error; wrong answers stay. A row without an answer is never
    captured. `first` and `last` keep the lowest or highest replicate, and let it answer for every replicate.
    """
    if replicate_selector not in ("all", "first", "last"):
        raise InputError(f'replicate_selector must be "all", "first" or "last", not {replicate_selector!r}')
    rows = list(result_set)
    answers: Iterable[_Answer] = [
        (key, row.template)
        for key, row in zip(map(_key, rows), rows, strict=True)
        if row.template and row.template.raw_llm_response.strip()
        if not (only_successful and row.metadata.failure and row.metadata.failure.group in _UNGRADED)
        if _allows(answering_model_ids, key.answering_model_id) and _allows(scenario_ids, key.scenario_id)
    ]
    if replicate_selector != "all":
        answers = _one_replicate(answers, lowest=replicate_selector == "first")

    store = ReplayStore()
    now = datetime.now(UTC).isoformat()
    for key, answer in answers:
        entry = ReplayEntry(
            raw_trace=answer.raw_llm_response,
            usage_metadata=deepcopy(answer.usage_metadata),
            captured_model_id=key.answering_model_id,
            captured_at=now,
        )
        if include_parsed:
            entry.parsed_answer_fields = deepcopy(answer.parsed_llm_response)
            entry.verify_result = answer.verify_result
        if include_agent_traces:
            entry.trace_messages = deepcopy(answer.trace_messages) or None
            entry.agent_metrics = deepcopy(answer.agent_metrics)
        store.register(key, entry)
    return store


def _allows(wanted: Collection[str] | None, name: str | None) -> bool:
    return wanted is None or name in ([wanted] if isinstance(wanted, str) else wanted)


def _key(row: VerificationResult) -> ReplayKey:
    """A conversation may come to a node several times, and its visits are numbered from 0."""
    about, node = row.metadata, row.metadata.scenario_node
    return ReplayKey(
        question_id=about.question_id,
        scenario_id=about.scenario_id,
        scenario_node=node,
        answering_model_id=row.run_models[0].display_string,
        visit_index=None if node is None else (about.scenario_path or [node]).count(node) - 1,
        replicate=about.replicate,
    )


def _one_replicate(answers: Iterable[_Answer], *, lowest: bool) -> Iterable[_Answer]:
    # The winner comes last. The sort is stable, so within a replicate that is still the last judge.
    ranked = sorted(answers, key=lambda answer: answer[0].replicate or 0, reverse=lowest)
    return {key.model_copy(update={"replicate": None}): answer for key, answer in ranked}.items()
