"""From an answer to its rubric's scores. A trait that fails loses only its own."""

from collections.abc import Awaitable
from typing import Any

from karenina.grading import failures
from karenina.grading.case import Case
from karenina.grading.deep.traits import DeepTraits, judge_traits_deeply
from karenina.grading.failures import GradingError
from karenina.grading.findings import Scores
from karenina.grading.rubrics.judged import score_batch, score_single, warn_unscored
from karenina.grading.rubrics.metrics import score_metric
from karenina.grading.rubrics.presence import absent_traits
from karenina.grading.rubrics.selection import Work, sources_of
from karenina.grading.rubrics.typed import score_typed
from karenina.grading.time_limit import StuckError
from karenina.grading.together import together
from karenina.schemas.entities.rubric import CallableRubricTrait, RegexRubricTrait, Trait
from karenina.schemas.traces import NoFinalMessageError, without_headers
from karenina.schemas.verification import VerificationResultRubric

_ABSENT = "concept not present in response"
_MAPS = (
    "llm_trait_scores",
    "llm_trait_labels",
    "regex_trait_scores",
    "callable_trait_scores",
    "metric_trait_scores",
    "metric_trait_confusion_lists",
)


async def score_rubric(case: Case) -> Scores | None:
    """None if no trait reads the response. An outage is a GradingError, which leaves the row pending."""
    sources = sources_of(case.subject.setup, case.question)
    if not any(source.needs_response for source in sources):
        return None
    response = _response(case)
    dynamic = [trait for source in sources if source.is_dynamic for trait in source.traits]
    absent = await absent_traits(case, dynamic, response)
    applying = [(trait, source) for source in sources for trait in source.traits if trait.name not in absent]
    parts, deep = await _score(case, [trait for trait, _ in applying], response)
    maps = {field: _joined(parts, field) for field in _MAPS}
    if deep:
        deep.part.standard_rubric_scores = {name: v for name, v in maps["llm_trait_scores"].items() if "." not in name}
        maps["llm_trait_scores"] |= deep.scores
        maps["llm_trait_labels"] |= deep.labels
    fields: dict[str, Any] = maps | {
        "rubric_evaluation_strategy": case.config.rubric_evaluation_strategy or "batch",
        "dynamic_rubric_skipped_traits": dict.fromkeys(absent, _ABSENT),
        "dynamic_rubric_promoted_traits": [trait.name for trait, source in applying if source.is_dynamic],
        "trait_provenance": {trait.name: source.provenance for trait, source in applying},
    }
    filled = {field: value for field, value in fields.items() if value}
    return Scores(VerificationResultRubric(rubric_evaluation_performed=True, **filled), deep.part if deep else None)


def _response(case: Case) -> str:
    try:
        return case.response(whole=case.config.use_full_trace_for_rubric)
    except NoFinalMessageError as error:
        raise GradingError(failures.unexpected(failures.SCORING, f"there is nothing to score: {error}")) from None


async def _score(
    case: Case, traits: list[Trait], response: str
) -> tuple[list[VerificationResultRubric], DeepTraits | None]:
    work = Work.of(case.config, case.question.id, traits)
    # Code runs first, since a slow function holds up the event loop, and calls in flight would time out.
    coded = [await _score_code(case, trait, without_headers(response)) for trait in work.coded]
    steps: list[Awaitable[VerificationResultRubric | DeepTraits]] = [
        *(score_batch(case, batch, response) for batch in work.batches),
        *(score_single(case, trait, response) for trait in work.singles),
        *(score_typed(case, trait, response) for trait in work.typed),
        *(score_metric(case, trait, response) for trait in work.metrics),
    ]
    if work.deep:
        steps.append(judge_traits_deeply(case, response, work.deep))
    results = await together(steps)
    judged = [result for result in results if isinstance(result, VerificationResultRubric)]
    return coded + judged, next((result for result in results if isinstance(result, DeepTraits)), None)


async def _score_code(
    case: Case, trait: RegexRubricTrait | CallableRubricTrait, response: str
) -> VerificationResultRubric:
    try:
        value = await case.user_code.run(trait.evaluate, response)
    except (RuntimeError, MemoryError, StuckError) as error:
        warn_unscored(case, trait.name, str(error).replace(f"trait {trait.name!r}", "it", 1))
        return VerificationResultRubric()
    if isinstance(trait, RegexRubricTrait):
        return VerificationResultRubric(regex_trait_scores={trait.name: bool(value)})
    return VerificationResultRubric(callable_trait_scores={trait.name: value})


def _joined(parts: list[VerificationResultRubric], field: str) -> dict[str, Any]:
    return {name: value for part in parts for name, value in (getattr(part, field) or {}).items()}
