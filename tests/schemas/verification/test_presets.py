import json
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.exceptions import InputError, MissingFileError, StorageError
from karenina.schemas.config import ModelConfig
from karenina.schemas.validation import parse
from karenina.schemas.verification import ModelIdentity, VerificationConfig
from karenina.schemas.verification.config import find_preset, load_preset, read_preset_config

MODEL = {"id": "m", "model_name": "m", "interface": "openai_endpoint"}
SETTINGS = {"answering_models": [MODEL], "parsing_models": [MODEL]}
CONFIG = VerificationConfig(**SETTINGS)
SHIPPED = Path(__file__).parents[3] / "configs"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(data):
    Path("p.json").write_text(json.dumps(data))
    return "p.json"


def test_a_preset_is_saved_under_the_working_folder_and_found_by_name():
    saved = CONFIG.save_preset(" My  Run (v2)! ", "For June")
    assert saved.pop("filepath") == "presets/my-run-v2.json"
    assert json.loads(Path("presets/my-run-v2.json").read_text()) == saved | {"config": CONFIG.to_stored()}
    assert uuid.UUID(saved["id"]).version == 4
    for name in ("my-run-v2", "my-run-v2.json", "My Run v2", Path("presets/my-run-v2.json")):
        assert VerificationConfig.from_preset(name) == CONFIG


@pytest.mark.parametrize("folder", ["far/away", "memory://test-presets"])
def test_the_environment_moves_the_presets_folder(monkeypatch, folder):
    monkeypatch.setenv("KARENINA_PRESETS_DIR", folder)
    CONFIG.save_preset("run")
    assert find_preset("run") == f"{folder}/run.json"
    assert load_preset("run") == CONFIG


def test_a_file_beats_a_name_but_a_folder_does_not():
    CONFIG.save_preset("p")
    Path("p").mkdir()
    assert find_preset("p") == "presets/p.json"
    assert find_preset(write({})) == "p.json"


def test_a_missing_preset_lists_those_that_exist():
    CONFIG.save_preset("june")
    with pytest.raises(MissingFileError, match=r"july: no such preset file.*It has: june\."):
        find_preset("july")
    with pytest.raises(MissingFileError, match="ju/ne: no such preset file"):
        find_preset("ju/ne")


def test_a_preset_is_never_overwritten():
    CONFIG.save_preset("Run")
    with pytest.raises(InputError, match="already exists"):
        VerificationConfig(**SETTINGS, replicate_count=2).save_preset("run!")
    assert load_preset("run") == CONFIG


@pytest.mark.parametrize(("name", "file"), [("../up", "up"), ("日本語", "preset"), ("x" * 100, "x" * 96)])
def test_any_name_makes_a_plain_file_name(name, file):
    assert CONFIG.save_preset(name, presets_dir=Path("here"))["filepath"] == f"here/{file}.json"


@pytest.mark.parametrize(("name", "description"), [(" ", None), ("x" * 101, None), ("x", "y" * 501)])
def test_names_and_descriptions_have_limits(name, description):
    with pytest.raises(InputError, match="characters"):
        CONFIG.save_preset(name, description)


def test_an_unusable_folder_is_named():
    Path("presets").touch()
    with pytest.raises(StorageError, match="presets: cannot create it"):
        CONFIG.save_preset("run")


def test_a_plain_key_is_read_but_never_saved():
    config = load_preset(write({"config": SETTINGS | {"parsing_models": [MODEL | {"endpoint_api_key": "hunter2"}]}}))
    assert config.parsing_models[0].endpoint_api_key.get_secret_value() == "hunter2"
    assert "hunter2" not in Path(config.save_preset("run")["filepath"]).read_text()
    assert load_preset("run") == CONFIG


def test_a_manual_answerer_loads_without_its_traces():
    config = load_preset(write({"config": SETTINGS | {"answering_models": [{"interface": "manual"}]}}))
    assert config.answering_models[0].id == "manual"


def test_incomplete_settings_can_be_read_for_flags_to_complete():
    assert read_preset_config(write({"config": {"replicate_count": 2}})) == ("p.json", {"replicate_count": 2})


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ([], "p.json: not a preset"),
        ({"config": None}, "p.json: not a preset"),
        (SETTINGS, 'p.json: settings belong inside "config"'),
        ({"config": SETTINGS, "replicate_count": 3}, "Move these there: replicate_count."),
        ({"config": {"parsing_models": [MODEL]}}, '"answering_models" is missing'),
        (
            {"config": SETTINGS | {"parsing_models": [MODEL | {"temprature": 0}]}},
            'p.json, parsing_models[0]: unknown key "temprature". Did you mean "temperature"?',
        ),
        (
            {"config": SETTINGS | {"parsing_models": [{"interface": "manual"}]}},
            'p.json, parsing_models: "manual" cannot judge',
        ),
    ],
)
def test_a_bad_preset_names_the_file_and_the_field(preset, message):
    with pytest.raises(InputError) as refusal:
        load_preset(write(preset))
    assert message in str(refusal.value)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("\ud83d"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "\ud83d"]), inner),
    max_leaves=3,
)


@given(JUNK)
def test_any_value_in_any_field_is_refused_plainly_or_can_be_stored(value):
    changes = [{field: value} for field in VerificationConfig.model_fields]
    changes += [{"answering_models": [MODEL | {field: value}]} for field in ModelConfig.model_fields]
    for change in changes:
        try:
            stored = parse(VerificationConfig, SETTINGS | change, "p.json").to_stored()
        except InputError:
            continue
        assert VerificationConfig.model_validate(stored).to_stored().keys() == stored.keys()


@pytest.mark.parametrize("name", ["openai", "anthropic", "openrouter", "vllm", "ollama"])
def test_the_shipped_presets_load_and_hold_no_key(name):
    config = load_preset(SHIPPED / f"{name}.json")
    assert [model.endpoint_api_key for model in config.answering_models + config.parsing_models] == [None, None]


@pytest.mark.parametrize(
    ("name", "first_key"),
    [
        ("offline", "langchain:gpt-fake:ans:"),
        ("endpoint", "openai_endpoint:adder:good:"),
        ("nested", "langchain:gpt-fake:tools:calc|wiki"),
    ],
)
def test_the_originals_presets_lose_only_their_masks(samples, name, first_key):
    location, theirs = read_preset_config(samples / f"preset_{name}.json")
    config = load_preset(location)
    unset = dict.fromkeys(ModelConfig(**MODEL).to_stored())
    for role in ("answering_models", "parsing_models"):
        theirs[role] = [unset | model | {"endpoint_api_key": None} for model in theirs[role]]
    assert config.to_stored() == theirs
    assert ModelIdentity.from_model_config(config.answering_models[0]).canonical_key == first_key


def test_defaults_are_the_originals_but_for_the_timeout(samples):
    theirs = load_preset(samples / "preset_offline.json")
    default = VerificationConfig(answering_models=theirs.answering_models, parsing_models=theirs.parsing_models)
    assert (default.request_timeout, default.model_copy(update={"request_timeout": 120})) == (600, theirs)
    nested = load_preset(samples / "preset_nested.json").answering_models[0]
    ours = ModelConfig(**MODEL, agent_runtime={}, agent_middleware={})
    assert (ours.agent_runtime, ours.agent_middleware) == (nested.agent_runtime, nested.agent_middleware)


def test_settings_too_deep_to_walk_are_refused(tmp_path):
    (tmp_path / "deep.json").write_text('{"config": {"prompt_config": ' + "[" * 600 + "]" * 600 + "}}")
    with pytest.raises(InputError, match=r"deep\.json: is nested more than 100 deep"):
        load_preset(tmp_path / "deep.json")
