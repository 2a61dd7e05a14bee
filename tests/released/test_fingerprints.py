"""What 1.0 stored and we now withhold still has the fingerprint that 1.0 gave it. These were printed by its rules."""

from karenina.schemas import AgenticRubricTrait, ModelConfig, Rubric, VerificationConfig
from karenina.schemas.setup import Setup, rubric_fingerprint

MODEL = ModelConfig(
    id="m",
    model_name="m",
    interface="openai_endpoint",
    endpoint_base_url="http://127.0.0.1?code=Zx9fK2mQ7vLp",
    extra_kwargs={
        "persona": "a careful chemist",
        "seed": 7,
        "api_keys": ["Zx9fK2mQ7vLp"],
        "extra_body": {"api_key": "k", "note": "some words", "guided_json": {"key": "C major"}},
        "default_headers": {"X-Team": "genomics"},
        "stop": ("a", "b"),
        "response_format": {"token": 1},
    },
)
CONFIG = VerificationConfig(answering_models=[MODEL], parsing_models=[MODEL], evaluation_mode="template_and_rubric")


def test_a_models_fingerprint_is_the_same_before_and_after_storage():
    for config in (CONFIG, VerificationConfig.model_validate(CONFIG.to_stored())):
        assert Setup(config, "").judges[0].fingerprint == (
            "extra_kwargs.api_keys=c92c5d65 extra_kwargs.extra_body=1829c00a extra_kwargs.persona=c76ccee6 "
            "extra_kwargs.response_format=01e7b720 extra_kwargs.seed=e75017ca extra_kwargs.stop=d8d5ab45"
        )


def test_a_rubric_with_a_model_of_its_own_keeps_its_fingerprint():
    rubric = Rubric(
        agentic_traits=[AgenticRubricTrait(name="t", description="d", kind="boolean", model_override=MODEL)]
    )
    assert rubric_fingerprint(rubric, None, CONFIG) == "9cbe70551e01c264"
    assert "Zx9fK2mQ7vLp" not in str(rubric.model_dump())
