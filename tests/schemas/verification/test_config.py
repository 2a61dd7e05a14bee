import json
import pickle

import pytest
from pydantic import ValidationError

from karenina.schemas.config import ModelConfig
from karenina.schemas.recorded import ReplayStore
from karenina.schemas.verification import DeepJudgmentRubricCustomConfig, PromptConfig, VerificationConfig
from karenina.schemas.verification.config import DEFAULT_ANSWERING_SYSTEM_PROMPT

MODEL = {"id": "m", "model_name": "m", "interface": "openrouter"}


def config(**settings):
    return VerificationConfig(**{"answering_models": [MODEL], "parsing_models": [MODEL]} | settings)


def test_only_answerers_get_the_default_system_prompt():
    shared = ModelConfig(**MODEL)
    run = config(answering_models=[shared, MODEL | {"id": "own", "system_prompt": "Hi."}], parsing_models=[shared])
    assert [model.system_prompt for model in run.answering_models] == [DEFAULT_ANSWERING_SYSTEM_PROMPT, "Hi."]
    assert shared.system_prompt is run.parsing_models[0].system_prompt is None


def test_two_models_may_share_an_id():
    assert len(config(answering_models=[MODEL, MODEL | {"model_name": "other"}]).answering_models) == 2


def test_parsing_only_needs_no_answerer():
    assert VerificationConfig(parsing_models=[MODEL], parsing_only=True).answering_models == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"answering_models": []}, "answering_models.* is missing or empty"),
        ({"answering_models": [MODEL, MODEL | {"temperature": 1}]}, "models 0 and 1 are both openrouter:m"),
        ({"parsing_models": [MODEL, MODEL | {"mcp_urls_dict": {"a": "http://h"}}]}, "models 0 and 1"),
        ({"parsing_models": [MODEL | {"interface": "taskeval"}]}, "cannot judge"),
        ({"deep_judgment_rubric_mode": "custom"}, 'needs "deep_judgment_rubric_config"'),
        ({"agentic_parsing": True}, "needs judges whose interface is claude_agent_sdk"),
        ({"agentic_parsing": True, "evaluation_mode": "rubric_only"}, "Change one of them"),
        ({"answerer_concurrency_limits": {"m": 0}}, "a whole number of 1 or more"),
        ({"replicate_count": 0}, "greater than 0"),
        ({"replay_store": "store.json"}, "instance of ReplayStore"),
        ({"prompt_config": "Hi.", "parsing_instructions": "Hi."}, "prompt_config"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        config(**settings)


def test_derived_keys_are_ignored():
    assert not config(rubric_enabled=True, deep_judgment_rubric_search_enabled=True).rubric_enabled
    assert config(rubric_enabled=False, evaluation_mode="rubric_only").to_stored()["rubric_enabled"]


@pytest.mark.parametrize("given", [{"parsing": "Mine."}, PromptConfig(parsing="Mine.")])
def test_top_level_instructions_fill_only_unset_prompts(given):
    run = config(prompt_config=given, parsing_instructions="Other.", generation_instructions="Be brief.")
    assert run.prompt_config == PromptConfig(parsing="Mine.", generation="Be brief.")


@pytest.mark.parametrize(
    ("variable", "text", "field", "expected"),
    [
        ("KARENINA_ASYNC_ENABLED", "no", "async_enabled", False),
        ("KARENINA_ASYNC_ENABLED", "", "async_enabled", True),
        ("KARENINA_ASYNC_MAX_WORKERS", " 8 ", "async_max_workers", 8),
        ("KARENINA_ASYNC_MAX_WORKERS", "many", "async_max_workers", 2),
        ("KARENINA_ASYNC_MAX_WORKERS", "0", "async_max_workers", 2),
        ("KARENINA_MAX_CONCURRENT_LLM_REQUESTS", "5", "max_concurrent_requests", 5),
        ("EMBEDDING_CHECK", "YES", "embedding_check_enabled", True),
        ("EMBEDDING_CHECK_MODEL", "tiny", "embedding_check_model", "tiny"),
        ("EMBEDDING_CHECK_THRESHOLD", "0.5", "embedding_check_threshold", 0.5),
        ("EMBEDDING_CHECK_THRESHOLD", "nan", "embedding_check_threshold", 0.85),
    ],
)
def test_the_environment_fills_only_fields_that_were_not_given(monkeypatch, variable, text, field, expected):
    before = config()
    monkeypatch.setenv(variable, text)
    assert getattr(config(), field) == expected
    assert VerificationConfig.model_validate(before.to_stored()) == before


def test_the_engine_is_written_only_when_set():
    assert "engine" not in config().to_stored()
    assert config(engine="ray").to_stored()["engine"] == "ray"


def test_live_objects_are_not_stored():
    stored = config(
        replay_store=ReplayStore(),
        skip_triples={("q", "a", "j", None)},
        db_config={"storage_url": "postgresql://me:hunter2@db"},
        deep_judgment_search_tool=sorted,
    ).to_stored()
    assert stored == config(deep_judgment_search_tool="sorted").to_stored()
    assert not {"replay_store", "skip_triples"} & stored.keys()


def test_settings_survive_storing_dumping_and_pickling(tmp_path):
    run = config(
        workspace_output_dir=tmp_path,
        parsing_instructions="\ud83d",
        few_shot_config={"global_examples": [{"question": "\ud83d", "answer": "a"}]},
        custom_error_patterns=[{"pattern": "queue full", "category": "rate_limit"}],
    )
    assert VerificationConfig.model_validate(json.loads(json.dumps(run.to_stored()))) == run
    assert VerificationConfig(**run.model_dump()) == run
    assert pickle.loads(pickle.dumps(run)) == run


@pytest.mark.parametrize("spelling", ["global", "global_traits"])
def test_a_questions_deep_judgment_beats_the_global_one(spelling):
    custom = DeepJudgmentRubricCustomConfig.model_validate(
        {spelling: {"clear": {}}, "question_specific": {"q": {"clear": {"enabled": False}}}}
    )
    asked = [("q", "clear"), ("other", "clear"), ("q", "unlisted")]
    assert [custom.for_trait(*pair).enabled for pair in asked] == [False, True, False]


def test_the_originals_deep_judgment_file_is_read(samples):
    data = json.loads((samples / "deep_judgment_rubric.json").read_text())
    custom = config(deep_judgment_rubric_config=data).deep_judgment_rubric_config
    assert (list(custom.global_traits), len(custom.question_specific)) == (["is_clear", "depth"], 1)


def test_the_config_of_the_originals_state_is_written_back_key_for_key(samples):
    theirs = json.loads((samples / "interrupted/results.json.state").read_text())["config"]
    ours = VerificationConfig.model_validate(theirs).to_stored()
    for model in theirs["answering_models"] + theirs["parsing_models"]:
        model["endpoint_api_key"] = None
    assert ours == theirs
