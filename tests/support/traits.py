"""A trait of every type and kind, with settings away from their defaults."""

from pydantic import BaseModel, Field

from karenina.schemas.config import ModelConfig
from karenina.schemas.entities.rubric import (
    AgenticRubricTrait,
    CallableRubricTrait,
    LLMRubricTrait,
    MetricRubricTrait,
    RegexRubricTrait,
)

MOODS = {"glum": "Downcast", "calm": "Even", "merry": "Cheerful"}


class Style(BaseModel):
    asides: int = Field(description="How many asides there are")
    topics: list[str]
    note: str | None = None


def every_trait():
    about = {"description": "About café \ud83d"}
    helper = ModelConfig(id="helper", model_name="small", interface="claude_agent_sdk", max_tokens=99)
    return [
        LLMRubricTrait(name="polite", kind="boolean", summary="manners", higher_is_better=False, **about),
        LLMRubricTrait(name="depth", kind="score", min_score=-3, max_score=0, higher_is_better=None, **about),
        LLMRubricTrait(name="narrow", kind="score", min_score=0, max_score=1, include_ground_truth=True, **about),
        LLMRubricTrait(name="mood", kind="literal", classes=MOODS, **about),
        LLMRubricTrait(name="two_moods", kind="literal", classes={"sad": "Low", "glad": "High"}, **about),
        LLMRubricTrait(name="style", kind=Style, **about),
        RegexRubricTrait(name="no_sorry", pattern=r"\bsorry\b", case_sensitive=False, invert_result=True, **about),
        CallableRubricTrait.from_callable("loud", str.isupper, "boolean", invert_result=True, **about),
        CallableRubricTrait.from_callable("size", len, "score", min_score=0, max_score=1, **about),
        CallableRubricTrait.from_callable("echo", lambda text: text, "literal", classes=MOODS, **about),
        MetricRubricTrait(name="covers", metrics=["recall"], tp_instructions=["a", "b"], **about),
        MetricRubricTrait(
            name="matrix",
            evaluation_mode="full_matrix",
            metrics=["accuracy"],
            tp_instructions=["a"],
            tn_instructions=["z"],
            repeated_extraction=False,
            **about,
        ),
        AgenticRubricTrait(name="ran", kind="boolean", context_mode="workspace_only", max_turns=2, **about),
        AgenticRubricTrait(name="care", kind="score", min_score=0, max_score=1, model_override=helper, **about),
        AgenticRubricTrait(name="air", kind="literal", classes=MOODS, materialize_trace=True, **about),
        AgenticRubricTrait(name="habits", kind=Style, timeout_seconds=7, **about),
    ]
