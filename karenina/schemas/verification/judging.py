"""The nested parts of a run's settings: extra instructions, and deep judgment trait by trait."""

from typing import Literal, TypeAlias

from pydantic import AliasChoices, Field, NonNegativeInt

from karenina.schemas.settings import Fraction, Settings, addition

JudgeTask: TypeAlias = Literal[
    "parsing",
    "comparison",
    "abstention_detection",
    "sufficiency_detection",
    "rubric_evaluation",
    "metric_evaluation",
    "trait_presence",
    "deep_judgment_excerpts",
    "deep_judgment_risk",
    "deep_judgment_reasoning",
    "deep_judgment_values",
    "deep_judgment_rubric_excerpts",
    "deep_judgment_rubric_reasoning",
    "deep_judgment_rubric_score",
]


class PromptConfig(Settings):
    """Texts that are appended to the system message of each kind of call, or that `replace` our instructions."""

    generation: str | None = None
    parsing: str | None = None
    abstention_detection: str | None = None
    sufficiency_detection: str | None = None
    rubric_evaluation: str | None = None
    agentic_parsing: str | None = None
    deep_judgment: str | None = None
    replace: dict[JudgeTask, str] | None = addition(None)


class DeepJudgmentTraitConfig(Settings):
    """A limit of None is the run's default for rubrics."""

    enabled: bool = True
    excerpt_enabled: bool = True
    max_excerpts: NonNegativeInt | None = None
    fuzzy_match_threshold: Fraction | None = None
    excerpt_retry_attempts: NonNegativeInt | None = None
    search_enabled: bool = False


class DeepJudgmentRubricCustomConfig(Settings):
    """Settings by trait name, for all questions and by question id."""

    global_traits: dict[str, DeepJudgmentTraitConfig] = Field(
        default_factory=dict, validation_alias=AliasChoices("global_traits", "global")
    )
    question_specific: dict[str, dict[str, DeepJudgmentTraitConfig]] = Field(default_factory=dict)

    def for_trait(self, question_id: str, trait: str) -> DeepJudgmentTraitConfig:
        """A question's entry beats the global one, and an unlisted trait is off."""
        listed = self.question_specific.get(question_id, {}).get(trait) or self.global_traits.get(trait)
        return listed or DeepJudgmentTraitConfig(enabled=False)
