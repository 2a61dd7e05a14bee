"""The settings that every lane of a run works by."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from karenina.schemas.config.models import NO_JUDGE, ModelConfig
from karenina.schemas.entities.rubric import DynamicRubric, Rubric
from karenina.schemas.price import Price
from karenina.schemas.run.pools import Pool, pools_of
from karenina.schemas.run.shaping import (
    RULES,
    answerer_settings,
    grading_settings,
    itemised,
    judge_settings,
    rubric_fingerprint,
    verdict_settings,
)
from karenina.schemas.run.state import ExtensionKind
from karenina.schemas.text import fingerprint
from karenina.schemas.verification.config import VerificationConfig
from karenina.schemas.verification.judging import PromptConfig
from karenina.schemas.verification.model_identity import ModelIdentity


@dataclass(frozen=True)
class Seat:
    """A model in its role. Seats are numbered: answerers first, then judges, in the config's order."""

    number: int
    role: str
    model: ModelConfig
    identity: ModelIdentity
    fingerprint: str

    @property
    def is_no_judge(self) -> bool:
        return self.role == "judge" and self.model == NO_JUDGE

    def __str__(self) -> str:
        return f'{self.role} "{self.identity.display_string}"'


@dataclass(frozen=True)
class Setup:
    config: VerificationConfig
    run_name: str
    global_rubric: Rubric | None = None
    global_dynamic_rubric: DynamicRubric | None = None
    exposes_ground_truth: bool = False
    """KARENINA_EXPOSE_GROUND_TRUTH, as the driver has it. Other nodes may not."""
    extension: ExtensionKind | None = None
    prices: dict[int, Price] = field(default_factory=dict)
    """By seat, where they are known."""
    search_key: str | None = field(default=None, repr=False)
    sitting: str = field(default_factory=lambda: uuid.uuid4().hex[:8], compare=False)
    """Tells this start or resume of the run from the others."""
    rereads: bool = False
    """Whether a regrade sets aside what the judges said before."""
    retries_agents: bool = False
    """Whether an agent's timeout, or an answer that no judge could read, is left pending for the next resume."""
    overrides: tuple[ModelConfig, ...] = ()
    """The models that agentic traits name in place of the judge."""
    private_folders: tuple[str, ...] = ()
    """Those of the benchmark, the results and the workspaces, which a sandboxed agent must not read."""

    @property
    def adapts(self) -> bool:
        """Whether the run finds each model's capacity by itself."""
        return self.config.async_enabled and self.config.async_max_workers == "auto"

    @cached_property
    def pools(self) -> list[Pool]:
        return pools_of([seat.model for seat in self.seats])

    @cached_property
    def pool_of(self) -> list[int]:
        """By seat."""
        found = {seat: index for index, pool in enumerate(self.pools) for seat in pool.seats}
        return [found[seat.number] for seat in self.seats]

    @cached_property
    def prompts(self) -> PromptConfig:
        return self.config.prompt_config or PromptConfig()

    @cached_property
    def answerers(self) -> list[Seat]:
        return self._seats("answerer", self.config.answering_models, 0)

    @cached_property
    def judges(self) -> list[Seat]:
        return self._seats("judge", self.config.parsing_models, len(self.answerers))

    @cached_property
    def stand_ins(self) -> list[Seat]:
        """The seats of the `overrides`, after the judges'."""
        return self._seats("trait's model", self.overrides, len(self.answerers) + len(self.judges))

    def _seats(self, role: str, models: Sequence[ModelConfig], first: int) -> list[Seat]:
        side: Literal["answering", "parsing"] = "answering" if role == "answerer" else "parsing"
        settings = answerer_settings if role == "answerer" else judge_settings
        return [
            Seat(
                number,
                role,
                model,
                ModelIdentity.from_model_config(model, role=side),
                itemised(settings(model, self.config)),
            )
            for number, model in enumerate(models, first)
        ]

    @cached_property
    def seats(self) -> list[Seat]:
        return self.answerers + self.judges + self.stand_ins

    def fingerprints(self, question: str, answerer: Seat, judge: Seat) -> dict[str, str]:
        """What a row says of all that shaped it. `question` is the question's fingerprint."""
        own = {"answerer": answerer.fingerprint, "judge": judge.fingerprint}
        return own | self._shared_fingerprints | {"question": question}

    @property
    def checks(self) -> str:
        return self._shared_fingerprints["checks"]

    @cached_property
    def _shared_fingerprints(self) -> dict[str, str]:
        exposure = {"KARENINA_EXPOSE_GROUND_TRUTH": True} if self.exposes_ground_truth else {}
        rubric = rubric_fingerprint(self.global_rubric, self.global_dynamic_rubric, self.config)
        return {
            "checks": itemised(verdict_settings(self.config) | exposure),
            "grading": fingerprint([grading_settings(self.config), rubric]),
            "rules": RULES,
        }
