"""A config in a few lines, as `preset show` and the wizard print it."""

from collections.abc import Iterator

from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.config.withholding import storable


def describe(config: VerificationConfig) -> Iterator[str]:
    features = {
        "abstention": config.abstention_enabled,
        "sufficiency": config.sufficiency_enabled,
        "embedding check": config.embedding_check_enabled,
        f"deep judgment ({config.deep_judgment_mode})": config.deep_judgment_mode != "disabled",
        f"deep judgment of rubrics ({config.deep_judgment_rubric_mode})": config.deep_judgment_rubric_mode
        != "disabled",
        "few-shot examples": config.few_shot_config and config.few_shot_config.source != "disabled",
        "agentic judges": config.agentic_parsing,
    }
    rows = [
        *(("Answerer", _model(model)) for model in config.answering_models),
        *(("Judge", _model(model)) for model in config.parsing_models),
        ("Replicates", config.replicate_count),
        ("Evaluation", config.evaluation_mode),
        ("Features", ", ".join(name for name, is_on in features.items() if is_on) or "none"),
        ("Workers", config.async_max_workers if config.async_enabled else 1),
    ]
    return (f"  {title:<12}{value}" for title, value in rows)


def _model(model: ModelConfig) -> str:
    route = [model.interface, model.model_provider, storable(model.anthropic_base_url or model.endpoint_base_url)]
    return f"{model.id}: {model.model_name} ({', '.join(filter(None, route))})"
