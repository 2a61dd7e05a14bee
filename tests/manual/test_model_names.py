"""The hosted models that we name are current, by the SDKs' own lists. No date is read."""

import inspect
import json
import re
from typing import get_args

from anthropic._data.deprecated_models import DEPRECATED_MODELS
from anthropic.types import Model
from openai.types.shared import chat_model

from karenina.models.providers import find_price
from karenina.schemas import ModelConfig
from karenina.schemas.config import models as suggested
from tests.manual.pages import ROOT

SUGGESTED = {value for name, value in vars(suggested).items() if name.endswith(("_OPENAI", "_ANTHROPIC"))}


def test_each_suggested_model_is_listed_priced_and_not_to_be_shut_down():
    retiring = re.findall(r'"([\w.-]+)"', inspect.getsource(chat_model).partition("Deprecated values")[2])
    assert "gpt-4.1-nano" in retiring
    current = {
        "openai": set(get_args(chat_model.ChatModel)) - set(retiring),
        "anthropic": set(get_args(get_args(Model)[0])) - set(DEPRECATED_MODELS),
    }
    for name in SUGGESTED:
        [provider] = [provider for provider, names in current.items() if name in names]
        assert find_price(ModelConfig(id=name, model_name=name, model_provider=provider))


def test_no_other_hosted_model_is_named():
    patterns = (
        "README.md",
        "docs/*.md",
        "configs/*.json",
        "cluster/*.*",
        "karenina/cli/**/*.py",
        "karenina/storage/*.py",
    )
    text = "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    assert set(re.findall(r"\b(?:gpt-\d|claude-(?:[a-z]+-)?\d)[\w.-]*(?<![.-])", text)) == SUGGESTED


def test_the_ollama_preset_names_the_model_that_is_made_with_a_long_context():
    preset = json.loads((ROOT / "configs/ollama.json").read_text())
    [name] = {model["model_name"] for role in ("answering", "parsing") for model in preset["config"][f"{role}_models"]}
    command = f"ollama create {name} -f configs/ollama.Modelfile"
    assert command in preset["description"]
    assert command in (ROOT / "docs/models.md").read_text()
    assert "PARAMETER num_ctx 32768" in (ROOT / "configs/ollama.Modelfile").read_text()
