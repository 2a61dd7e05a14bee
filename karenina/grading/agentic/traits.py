"""Scoring the traits that an agent investigates. One that fails loses only its own score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from karenina.adapters.port import CallError
from karenina.grading import failures
from karenina.grading.agentic.brief import Brief, Investigation
from karenina.grading.agentic.investigation import NO_WORKSPACE, investigate
from karenina.grading.agentic.marks import Mark, read_mark, schema_of
from karenina.grading.agentic.staffing import NEEDS_AN_AGENT, agentic, is_shared, stand_in_for, unstaffed
from karenina.grading.case import Case
from karenina.grading.failures import GradingError
from karenina.grading.findings import Scores
from karenina.grading.judge import Judge, UnreadableReplyError
from karenina.grading.prompts.agentic import report_trait_prompt, traits_task
from karenina.grading.rubrics.judged import warn_unscored
from karenina.grading.rubrics.selection import sources_of
from karenina.grading.together import together
from karenina.schemas.entities.rubric import AgenticRubricTrait
from karenina.schemas.problems import some_of
from karenina.schemas.verification import VerificationResultRubric

_STAGE = "agentic_rubric_evaluation"


@dataclass(frozen=True, slots=True)
class _Result:
    mark: Mark
    trace: str
    metadata: dict[str, str]


async def add_agentic_scores(case: Case, scores: Scores | None) -> Scores | None:
    """`scores` are those of the other traits, and say which dynamic ones apply. An outage is a GradingError."""
    rubric = scores.rubric if scores else VerificationResultRubric()
    applying = [
        (trait, source.provenance)
        for source in sources_of(case.subject.setup, case.question)
        for trait in agentic(source.traits)
        if not source.is_dynamic or trait.name in (rubric.dynamic_rubric_promoted_traits or ())
    ]
    if not applying:
        return scores
    results = await _score_all(case, [trait for trait, _ in applying])
    values = {key: value for result in results.values() for key, value in result.mark.values.items()}
    fields = {
        "rubric_evaluation_performed": True,
        "agentic_trait_scores": values or None,
        "agentic_trait_investigation_traces": {name: result.trace or None for name, result in results.items()},
        "agentic_trait_extraction_metadata": {name: result.metadata for name, result in results.items()},
        "trait_provenance": (rubric.trait_provenance or {}) | {trait.name: origin for trait, origin in applying},
    }
    return Scores(rubric.model_copy(update=fields), scores.deep if scores else None)


async def _score_all(case: Case, traits: list[AgenticRubricTrait]) -> dict[str, _Result]:
    if names := unstaffed(traits, case.judge.model.config):
        reason = f"these agentic traits need {NEEDS_AN_AGENT}: {some_of(names)}"
        raise GradingError(failures.unexpected(failures.INVESTIGATING, reason))
    shared = await _shared(case, traits)
    if case.config.agentic_rubric_parallel:
        results = await together(_score(case, trait, shared) for trait in traits)
    else:
        results = [await _score(case, trait, shared) for trait in traits]
    return {trait.name: result for trait, result in zip(traits, results, strict=True)}


async def _shared(case: Case, traits: list[AgenticRubricTrait]) -> Investigation | None:
    if not is_shared(case.config, traits, case.judge.model.config):
        return None
    found = await _investigate(case, traits)
    if found.problem:
        case.judge.meter.warn(f"each agentic trait was investigated alone, since together {found.problem}")
        return None
    return found


async def _score(case: Case, trait: AgenticRubricTrait, shared: Investigation | None) -> _Result:
    found = shared or await _investigate(case, [trait])
    if trait.context_mode == "workspace_only" and not found.had_workspace:
        case.judge.meter.warn(f"trait {trait.name!r}: {NO_WORKSPACE}")
    judge, stage = _judge_of(case, trait)
    mark = Mark(problem=found.problem) if found.problem else await _extract(case, trait, found.report, judge, stage)
    if mark.problem:
        warn_unscored(case, trait.name, mark.problem)
    about = {"model": judge.model.name, "strategy": "shared" if shared else "individual"}
    extras = {"label": mark.label, "error": mark.problem}
    return _Result(mark, found.trace, about | {key: text for key, text in extras.items() if text})


async def _investigate(case: Case, traits: Sequence[AgenticRubricTrait]) -> Investigation:
    with_trace = [trait for trait in traits if trait.context_mode != "workspace_only"]
    brief = Brief(
        task=traits_task(case, traits),
        sees_workspace=any(trait.context_mode != "trace_only" for trait in traits),
        sees_trace=bool(with_trace),
        trace_is_file=any(trait.materialize_trace for trait in with_trace or traits),
        max_turns=max(trait.max_turns for trait in traits),
        seconds=max(trait.timeout_seconds for trait in traits),
    )
    judge, stage = _judge_of(case, traits[0])
    return await investigate(case, judge, brief, stage=stage, failing_at=failures.INVESTIGATING)


async def _extract(case: Case, trait: AgenticRubricTrait, report: str, judge: Judge, stage: str) -> Mark:
    prompt = report_trait_prompt(case, trait, report)
    try:
        return await judge.ask(prompt, schema_of(trait), lambda reply: read_mark(trait, reply), stage=stage)
    except (CallError, UnreadableReplyError) as error:
        if isinstance(error, CallError) and error.kind != "rejected":
            raise GradingError(failures.of_call(error, failures.INVESTIGATING)) from None
        return Mark(problem=str(error))


def _judge_of(case: Case, trait: AgenticRubricTrait) -> tuple[Judge, str]:
    """Who scores the trait, and the stage under which the row counts its tokens. A stage has one model."""
    setup = case.subject.setup
    if (place := stand_in_for(setup, trait)) is None:
        return case.judge, _STAGE
    seat, model = setup.stand_ins[place], case.stand_ins[place]
    # The same readings, under keys of its own.
    memory = replace(case.judge.memory, settings=f"{seat.identity.canonical_key} {seat.fingerprint}")
    return Judge(model, case.judge.meter, seat.model.system_prompt, memory), f"{_STAGE}:{model.name}"
