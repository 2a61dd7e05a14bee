import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from karenina.exceptions import InputError, MissingFileError
from karenina.replay import ReplayEntry, ReplayKey, ReplayMissError, ReplayPersistenceError, ReplayStore, dump, load
from tests.support.result_rows import make_row

ITEM = {"key": {"question_id": "q"}, "entry": {"raw_trace": "five"}}


def store_of(*slots, miss_policy="fall_through"):
    """A store for the question "q" whose traces name the model and replicate that they are stored under."""
    store = ReplayStore(miss_policy=miss_policy)
    for model, replicate in slots:
        key = ReplayKey(question_id="q", answering_model_id=model, replicate=replicate)
        store.register(key, ReplayEntry(raw_trace=f"{model} {replicate}"))
    return store


@pytest.mark.parametrize("skipped", range(4))
def test_the_most_specific_entry_wins(skipped):
    slots = [("m", 1), ("m", None), (None, 1), (None, None)][skipped:]
    store = store_of(("other", 1), ("m", 2), *reversed(slots))
    entry = store.lookup(question_id="q", answering_model_id="m", replicate=1)
    assert entry.raw_trace == "{} {}".format(*slots[0])
    assert store.find("q", "m", 1) is entry


def test_a_request_without_a_replicate_matches_only_the_wildcard():
    assert store_of(("m", 1)).lookup(question_id="q", answering_model_id="m") is None


def test_a_strict_miss_says_what_was_missing():
    store = store_of(("m", 1), miss_policy="strict")
    with pytest.raises(ReplayMissError, match="no entry for question 'q', answerer 'm', replicate 2"):
        store.lookup(question_id="q", answering_model_id="m", replicate=2)
    assert store.find("q", "m", 2) is None


def test_registering_again_replaces_in_place():
    store = store_of(("a", 1), ("b", 1))
    store.register(ReplayKey(question_id="q", answering_model_id="a", replicate=1), ReplayEntry(raw_trace="new"))
    assert [entry.raw_trace for _, entry in store.entries] == ["new", "b 1"]


def test_a_scenarios_entry_does_not_answer_its_question():
    key = ReplayKey(question_id="q", scenario_id="s", scenario_node="n")
    store = ReplayStore(entries=[(key, ReplayEntry(raw_trace="turn"))])
    assert store.lookup(question_id="q") is None
    assert store.lookup(scenario_id="s", scenario_node="n", visit_index=3).raw_trace == "turn"


def test_keys_are_frozen_and_need_a_subject():
    with pytest.raises(ValidationError, match="frozen"):
        ReplayKey(question_id="q").replicate = 2
    with pytest.raises(ValidationError, match='needs a "question_id"'):
        ReplayKey(replicate=1)


def test_a_misspelt_policy_is_refused():
    with pytest.raises(InputError, match='"fall_through" or "strict", not \'Strict\''):
        ReplayStore(miss_policy="Strict")


def test_stores_pickle():
    store = store_of(("m", 1), miss_policy="strict")
    assert pickle.loads(pickle.dumps(store)) == store != store_of(("m", 1))


@given(st.text(st.characters() | st.just("\ud800")))
def test_any_text_survives_saving(text):
    entry = ReplayEntry(raw_trace=text, parsed_answer_fields={text: text})
    keys = [ReplayKey(question_id=text), ReplayKey(scenario_id=text, scenario_node="n", visit_index=0)]
    store = ReplayStore("strict", [(key, entry) for key in keys])
    store.save("memory://replay/any-text.json")
    assert ReplayStore.load("memory://replay/any-text.json") == store


def test_loading_can_change_the_policy(tmp_path):
    dump(store_of(("m", 1), miss_policy="strict"), tmp_path / "r.json")
    assert load(tmp_path / "r.json", miss_policy="fall_through") == store_of(("m", 1))


def test_a_typed_file_may_quote_its_numbers_and_omit_the_policy(tmp_path):
    item = {"key": {"question_id": "q", "answering_model_id": "m", "replicate": "1"}, "entry": {"raw_trace": "m 1"}}
    (tmp_path / "r.json").write_text(json.dumps({"version": "1", "entries": [item]}))
    assert load(tmp_path / "r.json") == store_of(("m", 1))


def test_the_last_duplicate_in_a_file_wins(tmp_path):
    (tmp_path / "r.json").write_text(
        json.dumps({"version": 1, "entries": [ITEM, ITEM | {"entry": {"raw_trace": "six"}}]})
    )
    assert [entry.raw_trace for _, entry in load(tmp_path / "r.json").entries] == ["six"]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"version": 2, "entries": []}, '"version" is 2, but only version 1'),
        ({"entries": [ITEM]}, "not a replay store"),
        ([], "not a replay store"),
        ({"results": []}, "holds results"),
        ([make_row().model_dump()], "holds results"),
        ({"version": 1, "entries": [], "miss_policy": "loose"}, "miss_policy: .*'fall_through' or 'strict'"),
        ({"version": 1, "entries": [ITEM | {"entry": {}}]}, r'entries\[0\].entry: the key "raw_trace" is missing'),
        ({"version": 1, "entries": [ITEM | {"key": {"question_id": "q", "replicat": 1}}]}, 'Did you mean "replicate"'),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, document, message):
    (tmp_path / "r.json").write_text(json.dumps(document))
    with pytest.raises(ReplayPersistenceError, match=rf"r\.json.*{message}"):
        load(tmp_path / "r.json")


def test_missing_and_malformed_files(tmp_path):
    with pytest.raises(MissingFileError, match=r"r\.json"):
        load(tmp_path / "r.json")
    (tmp_path / "r.json").write_text('{"version": 1,')
    with pytest.raises(ReplayPersistenceError, match="not valid JSON"):
        load(tmp_path / "r.json")


@pytest.mark.parametrize(
    ("name", "count", "policy"), [("full_replay", 6, "strict"), ("captured_replay", 4, "fall_through")]
)
def test_reference_stores_are_saved_as_they_were_read(samples, tmp_path, name, count, policy):
    store = load(samples / f"{name}.json")
    assert (len(store.entries), store.miss_policy) == (count, policy)
    store.save(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_bytes()) == json.loads((samples / f"{name}.json").read_bytes())


@pytest.mark.parametrize(
    "usage", [{"input_tokens": "9"}, {"answer_generation": {"cost_usd": []}}, {"answer_generation": 1}]
)
def test_usage_that_the_journal_could_not_read_back_is_refused(tmp_path, usage):
    entries = [ITEM | {"entry": {"raw_trace": "five", "usage_metadata": usage}}]
    (tmp_path / "replay.json").write_text(json.dumps({"version": 1, "entries": entries}))
    with pytest.raises(ReplayPersistenceError, match=r"replay\.json, entries\[0\]\.entry\.usage_metadata"):
        load(tmp_path / "replay.json")
