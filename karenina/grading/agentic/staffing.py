"""What is investigated, by which model, and in how many calls. Light to import, so that the driver can plan."""

from collections import Counter
from collections.abc import Iterable, Sequence

from karenina.schemas.config.models import DEEP_INTERFACES, ModelConfig
from karenina.schemas.entities.rubric import AgenticRubricTrait, Trait
from karenina.schemas.run.setup import Seat, Setup
from karenina.schemas.verification.config import VerificationConfig

NEEDS_AN_AGENT = f"a judge or a model_override whose interface is {' or '.join(DEEP_INTERFACES)}"


def parses_workspace(config: VerificationConfig) -> bool:
    """Whether templates are filled from files, so that an answer's words need not hold its results."""
    return config.agentic_parsing and config.agentic_judge_context != "trace_only"


def agentic(traits: Iterable[Trait]) -> list[AgenticRubricTrait]:
    return [trait for trait in traits if isinstance(trait, AgenticRubricTrait)]


def unstaffed(traits: Iterable[AgenticRubricTrait], judge: ModelConfig) -> list[str]:
    """The names of the traits whose model cannot investigate."""
    return [trait.name for trait in traits if (trait.model_override or judge).interface not in DEEP_INTERFACES]


def is_shared(config: VerificationConfig, traits: Sequence[AgenticRubricTrait], judge: ModelConfig) -> bool:
    """Whether one investigation is tried for all of the traits."""
    models = [trait.model_override or judge for trait in traits]
    return config.agentic_rubric_strategy == "shared" and len(models) > 1 and models.count(models[0]) == len(models)


def stand_in_for(setup: Setup, trait: AgenticRubricTrait) -> int | None:
    """Its model's place among the setup's stand-ins, or None if that is the judge."""
    return setup.overrides.index(trait.model_override) if trait.model_override else None


def least_calls(setup: Setup, traits: Sequence[AgenticRubricTrait], judge: Seat) -> Counter[int]:
    """By seat, if every investigation takes one turn."""
    places = (stand_in_for(setup, trait) for trait in traits if not unstaffed([trait], judge.model))
    seats = [judge.number if place is None else setup.stand_ins[place].number for place in places]
    return Counter(seats + (seats[:1] if is_shared(setup.config, traits, judge.model) else seats))
