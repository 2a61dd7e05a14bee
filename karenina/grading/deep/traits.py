"""Deep judgment of a rubric's traits."""

from dataclasses import dataclass

from karenina.grading.case import Case
from karenina.grading.deep.settings import DeepSettings, deep_settings, searches
from karenina.grading.together import together
from karenina.schemas.entities.judged_traits import LLMRubricTrait
from karenina.schemas.verification import VerificationResultDeepJudgmentRubric

__all__ = ["DeepSettings", "DeepTraits", "deep_settings", "judge_traits_deeply", "searches"]


@dataclass(frozen=True, slots=True)
class DeepTraits:
    """A trait that could not be scored is not in `scores`. The caller fills in `part.standard_rubric_scores`."""

    scores: dict[str, bool | int]
    labels: dict[str, str]
    part: VerificationResultDeepJudgmentRubric


async def judge_traits_deeply(
    case: Case, response: str, traits: list[tuple[LLMRubricTrait, DeepSettings]]
) -> DeepTraits:
    """Judge all traits at once. An outage is a GradingError, which leaves the row pending."""
    # Imported late, because it needs the rubrics package, which imports this module.
    from karenina.grading.deep.hearing import Hearing

    hearings = {trait.name: Hearing(case, response, trait, settings) for trait, settings in traits}
    await together(hearing.hold() for hearing in hearings.values())
    heard = hearings.items()
    scores = {name: one.score for name, one in heard if one.score is not None}
    part = VerificationResultDeepJudgmentRubric(
        deep_judgment_rubric_performed=True,
        extracted_rubric_excerpts={
            name: [excerpt.record() for excerpt in one.excerpts] for name, one in heard if one.settings.excerpts
        },
        rubric_trait_reasoning={name: one.reasoning for name, one in heard if one.reasoning},
        deep_judgment_rubric_scores=scores,
        standard_rubric_scores={},
        trait_metadata={name: one.metadata() for name, one in heard},
        traits_without_valid_excerpts=[name for name in hearings if name not in scores],
        rubric_hallucination_risk_assessment={name: risk for name, one in heard if (risk := one.risk())} or None,
        total_deep_judgment_model_calls=sum(one.calls for one in hearings.values()),
        total_traits_evaluated=len(hearings),
        total_excerpt_retries=sum(one.retries for one in hearings.values()),
    )
    return DeepTraits(scores, {name: one.label for name, one in heard if one.label is not None}, part)
