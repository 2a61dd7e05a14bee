"""Which traits are judged deeply, and how."""

from collections.abc import Iterable
from dataclasses import dataclass

from karenina.schemas.entities.judged_traits import LLMRubricTrait
from karenina.schemas.verification.config import DeepJudgmentTraitConfig, VerificationConfig


@dataclass(frozen=True, slots=True)
class DeepSettings:
    """One trait's settings, with the run's defaults filled in."""

    excerpts: bool
    max_excerpts: int
    threshold: float
    retries: int
    search: bool


def deep_settings(config: VerificationConfig, question_id: str, trait: LLMRubricTrait) -> DeepSettings | None:
    """None if the trait is scored in the ordinary way, as one whose kind is a class always is."""
    if not isinstance(trait.kind, str) or not (chosen := _chosen(config, question_id, trait)).enabled:
        return None
    most, threshold, retries = chosen.max_excerpts, chosen.fuzzy_match_threshold, chosen.excerpt_retry_attempts
    return DeepSettings(
        excerpts=chosen.excerpt_enabled,
        max_excerpts=config.deep_judgment_rubric_max_excerpts_default if most is None else most,
        threshold=config.deep_judgment_rubric_fuzzy_match_threshold_default if threshold is None else threshold,
        retries=config.deep_judgment_rubric_excerpt_retry_attempts_default if retries is None else retries,
        search=chosen.search_enabled and chosen.excerpt_enabled,
    )


def searches(config: VerificationConfig, question_id: str, traits: Iterable[object]) -> bool:
    """Whether scoring these traits needs the search tool for rubrics."""
    names = config.rubric_trait_names
    judged = (trait for trait in traits if isinstance(trait, LLMRubricTrait) and (not names or trait.name in names))
    settings = (deep_settings(config, question_id, trait) for trait in judged)
    return config.rubric_enabled and any(item and item.search for item in settings)


def _chosen(config: VerificationConfig, question_id: str, trait: LLMRubricTrait) -> DeepJudgmentTraitConfig:
    if config.deep_judgment_rubric_mode == "enable_all":
        return DeepJudgmentTraitConfig(
            excerpt_enabled=config.deep_judgment_rubric_global_excerpts,
            search_enabled=config.deep_judgment_rubric_search,
        )
    if config.deep_judgment_rubric_mode == "custom" and config.deep_judgment_rubric_config:
        return config.deep_judgment_rubric_config.for_trait(question_id, trait.name)
    return DeepJudgmentTraitConfig(
        enabled=trait.deep_judgment_enabled,
        excerpt_enabled=trait.deep_judgment_excerpt_enabled,
        max_excerpts=trait.deep_judgment_max_excerpts,
        fuzzy_match_threshold=trait.deep_judgment_fuzzy_match_threshold,
        excerpt_retry_attempts=trait.deep_judgment_excerpt_retry_attempts,
        search_enabled=trait.deep_judgment_search_enabled,
    )
