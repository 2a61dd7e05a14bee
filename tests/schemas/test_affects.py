"""Every setting says what it affects, and the fingerprints follow from that."""

from typing import Annotated

import pytest

from karenina.schemas import ModelConfig, PromptConfig, VerificationConfig
from karenina.schemas.setup import Setup
from karenina.schemas.validation import Affects


@pytest.mark.parametrize("settings", [VerificationConfig, ModelConfig, PromptConfig])
def test_each_setting_has_one_mark(settings):
    marks = {
        name: [m for m in field.metadata if isinstance(m, Affects)] for name, field in settings.model_fields.items()
    }
    assert [name for name, found in marks.items() if len(found) != 1] == []


@pytest.mark.parametrize(
    ("mark", "changed"),
    [
        (Affects.REPLY, {"answerer"}),
        (Affects.READING, {"judge"}),
        (Affects.VERDICT, {"checks", "grading"}),
        (Affects.RUBRIC_VERDICT, {"grading"}),
        (Affects.SCORES, {"grading"}),
        (Affects.PACE, set()),
    ],
)
def test_a_new_setting_is_in_the_fingerprints_that_its_mark_names(mark, changed):
    class Later(VerificationConfig):
        novelty: Annotated[int, mark] = 0

    def fingerprints(kind, **settings):
        model = ModelConfig(id="m", model_name="m", model_provider="openai")
        setup = Setup(kind(answering_models=[model], parsing_models=[model], **settings), "run")
        return setup.fingerprints("question", *setup.models)

    before, now = fingerprints(VerificationConfig), fingerprints(Later, novelty=1)
    assert fingerprints(Later) == before
    assert {name for name in now if now[name] != before[name]} == changed
