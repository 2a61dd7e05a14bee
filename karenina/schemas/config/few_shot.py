"""Which worked examples an answerer sees before its question."""

import random
from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, Field, NonNegativeInt

from karenina.schemas.settings import Settings, expecting
from karenina.schemas.text import md5_hex


def _complete(example: dict[str, str]) -> dict[str, str]:
    if not {"question", "answer"} <= example.keys():
        raise ValueError('an example needs the keys "question" and "answer"')
    return example


Example: TypeAlias = Annotated[dict[str, str], AfterValidator(_complete)]
ExampleReference: TypeAlias = Annotated[int | str, expecting("an example's index, or the MD5 of its question")]


class QuestionFewShotConfig(Settings):
    """One question's departures from the run's choice. Indices count from 0 in that question's pool."""

    mode: Literal["inherit", "all", "k-shot", "custom"] = "inherit"
    k: NonNegativeInt | None = None
    selected_examples: list[ExampleReference] | None = None
    excluded_examples: list[ExampleReference] | None = None


class FewShotConfig(Settings):
    """A question's pool is its own `few_shot_examples`; `global_examples` follow them."""

    source: Literal["disabled", "question_pool", "global", "both"] = "both"
    pool_mode: Literal["all", "k-shot", "custom"] = "all"
    pool_k: NonNegativeInt = 3
    question_configs: dict[str, QuestionFewShotConfig] = Field(default_factory=dict)
    global_examples: list[Example] = Field(default_factory=list)

    def resolve_examples(self, question_id: str, pool: Sequence[Example] | None) -> list[Example]:
        """The examples for a question, the same on every run and machine."""
        own = self._from_pool(question_id, pool) if pool and self.source in ("question_pool", "both") else []
        return own + self.global_examples if self.source in ("global", "both") else own

    def _from_pool(self, question_id: str, pool: Sequence[Example]) -> list[Example]:
        own = self.question_configs.get(question_id) or QuestionFewShotConfig()
        mode = self.pool_mode if own.mode == "inherit" else own.mode
        k = self.pool_k if own.k is None else own.k
        wanted = _indices(own.selected_examples, pool) if mode == "custom" else range(len(pool))
        excluded = set(_indices(own.excluded_examples, pool))
        examples = [pool[index] for index in wanted if index not in excluded]
        if mode == "k-shot" and len(examples) > k:
            return random.Random(int(md5_hex(question_id), 16) & 0x7FFFFFFF).sample(examples, k)
        return examples


def _indices(references: list[int | str] | None, pool: Sequence[Example]) -> list[int]:
    """Where the examples are in the pool. Unknown ones are skipped."""
    if not references:
        return []
    places: dict[int | str, int] = {}
    for index, example in enumerate(pool):
        places[index] = places[md5_hex(example["question"])] = index
    return [places[reference] for reference in references if reference in places]
