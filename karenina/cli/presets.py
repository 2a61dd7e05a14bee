"""`karenina preset`."""

import json
import time
from collections.abc import Iterator

from karenina.cli.prompts import NoAnswerError, confirm
from karenina.cli.terminal import say, table
from karenina.display import counted
from karenina.exceptions import InputError
from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.config.masking import masked
from karenina.storage import files
from karenina.storage.presets import find_preset, find_to_delete, list_presets, load_preset, presets_folder


def show_all() -> None:
    if not (presets := list_presets()):
        say(f'No presets found in the folder "{presets_folder()}". Save one: karenina verify BENCHMARK --interactive')
        return
    times = (time.strftime("%Y-%m-%d %H:%M", time.localtime(files.modified(file))) for file in presets.values())
    table(["name", "modified"], zip(presets, times, strict=True), names=2)
    say(f'\nTotal: {counted(len(presets), "preset")} in the folder "{presets_folder()}".')


def show_one(name: str) -> None:
    location = find_preset(name)
    config = load_preset(location)
    say(json.dumps(config.to_stored(), indent=2, ensure_ascii=False))
    say(f"\nSummary of {location}", "bold")
    for line in summary_of(config):
        say(line)


def remove(name: str, *, asks: bool) -> None:
    location = find_to_delete(name)
    try:
        is_wanted = not asks or confirm(f"Delete {location}?", False)
    except NoAnswerError as error:
        raise InputError(f"{error.message}. To delete without being asked, add --yes.") from None
    if is_wanted:
        files.delete(location)
    say(f"{'Deleted' if is_wanted else 'Kept'} {location}.")


def summary_of(config: VerificationConfig) -> Iterator[str]:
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
        *(("Answerer", _described(model)) for model in config.answering_models),
        *(("Judge", _described(model)) for model in config.parsing_models),
        ("Replicates", config.replicate_count),
        ("Evaluation", config.evaluation_mode),
        ("Features", ", ".join(name for name, is_on in features.items() if is_on) or "none"),
        ("Workers", config.async_max_workers if config.async_enabled else 1),
    ]
    return (f"  {title:<12}{value}" for title, value in rows)


def _described(model: ModelConfig) -> str:
    route = [model.interface, model.model_provider, masked(model.anthropic_base_url or model.endpoint_base_url)]
    return f"{model.id}: {model.model_name} ({', '.join(filter(None, route))})"
