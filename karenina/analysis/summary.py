"""A result set's counts, tokens and pass rates as plain dicts, under the keys of biocypher/karenina."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, median, stdev
from typing import Any

from karenina.analysis.frames.rubrics import scores_in
from karenina.schemas.results import Outcome, VerificationResultSet
from karenina.schemas.results.usage import Usage, stages_of
from karenina.schemas.results.verdict import has_passed
from karenina.schemas.run.answer import ANSWER_STAGE
from karenina.schemas.verification import VerificationResult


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
        firsts.setdefault((about.run_name, about.question_id, about.answering, about.replicate, answer), row)
    return list(firsts.values())


def _tokens(rows: Sequence[VerificationResult]) -> dict[str, float]:
    """Sums, and standard deviations between rows. An answer's tokens are part of the template's, once."""
    firsts = set(map(id, _one_an_answer(rows)))
    found: dict[str, float] = {}
    for part in ("total", "template", "rubric"):
        of_rows, bought = [], []
        for row in rows:
            if stages := {name: stage for name, stage in stages_of(row).items() if part in ("total", _part(name))}:
                of_rows.append(Usage.of(stages.values()))
                bought += [stage for name, stage in stages.items() if name != ANSWER_STAGE or id(row) in firsts]
        total = Usage.of(bought)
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
    read, written, *_ = Usage.of([stage for row in rows for stage in stages_of(row).values()])
    return {"input": read, "output": written, "total": read + written}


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
