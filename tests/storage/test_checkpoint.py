import copy
import gc
import json
import pickle
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from karenina.exceptions import InputError
from karenina.schemas.config import ModelConfig
from karenina.schemas.entities.question import BenchmarkData, StoredQuestion, question_id
from karenina.schemas.entities.rubric import AgenticRubricTrait, DynamicRubric, LLMRubricTrait, Rubric
from karenina.storage.checkpoint import load_checkpoint, save_checkpoint
from tests.support.traits import MOODS, every_trait

DATES = {"dateCreated": "2020-01-02T03:04:05", "dateModified": "2020-01-02T03:04:05"}

any_text = st.text(st.one_of(st.characters(), st.just("\ud83d")), max_size=20)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=5,
)


def properties(**values):
    return [
        {"@type": "PropertyValue", "name": name} | ({} if value is None else {"value": value})
        for name, value in values.items()
    ]


def rating(stored_as="karenina:GlobalRubricTrait", best=1.0, worst=0.0, name="t", **values):
    node = {"@type": "Rating", "name": name, "description": "About", "bestRating": best, "worstRating": worst}
    return node | {"additionalType": stored_as, "additionalProperty": properties(**values)}


def item(text="Why?", id=None, **keys):
    code = {"@type": "SoftwareSourceCode", "name": f"{text}... Answer Template", "text": "raise SystemExit"}
    question = {"@type": "Question", "text": text, "acceptedAnswer": {"@type": "Answer", "text": "Because"}}
    question |= {"hasPart": code | {"programmingLanguage": "Python"}} | keys
    return {"@type": "DataFeedItem", **({"@id": id} if id else {}), **DATES, "item": question}


def feed(*items, **keys):
    root = {"@context": {"@vocab": "https://schema.org/"}, "@type": "DataFeed", "name": "Mine", **DATES}
    return root | {"dataFeedElement": list(items)} | keys


def comparable(node):
    """The node with its properties by name, as their order and repeats mean nothing."""
    if isinstance(node, list):
        return [comparable(child) for child in node]
    if not isinstance(node, dict):
        return node
    found = {key: comparable(value) for key, value in node.items()}
    if isinstance(found.get("additionalProperty"), list):
        found["additionalProperty"] = {child["name"]: child for child in found["additionalProperty"]}
    return found


@pytest.fixture
def load(tmp_path):
    def load(document):
        (tmp_path / "in.jsonld").write_text(json.dumps(document))
        return load_checkpoint(tmp_path / "in.jsonld")

    return load


@pytest.fixture
def written(tmp_path):
    def written(checkpoint, **options):
        return json.loads(Path(save_checkpoint(checkpoint, tmp_path / "out.jsonld", **options)).read_bytes())

    return written


def only_entry(checkpoint):
    [entry] = checkpoint.entries.values()
    return entry


def test_every_trait_survives_in_every_place(load, written):
    static, dynamic = Rubric.from_traits(every_trait()), DynamicRubric.from_traits(every_trait())
    entry = StoredQuestion(id="q", text="Why?", raw_answer="", template="", rubric=static, dynamic_rubric=dynamic)
    checkpoint = BenchmarkData(name="All", entries={"q": entry}, global_rubric=static, global_dynamic_rubric=dynamic)
    once = load(written(checkpoint))
    assert once == checkpoint
    assert load(written(once)) == once
    assert list(once.global_rubric.llm_traits[3].classes) == list(MOODS)
    assert pickle.loads(pickle.dumps(once)) == once


@example(text="Why?", other="\ud800", value=None)
@given(text=any_text.filter(bool), other=any_text, value=any_json)
def test_any_text_and_metadata_survive(text, other, value):
    entry = StoredQuestion(
        id=text,
        text=text,
        raw_answer=other,
        template=other,
        keywords=[other],
        few_shot_examples=[{"question": text, "answer": other}],
        answer_notes=other,
        author={other: value},
        sources=[{other: value}],
        custom_metadata={other: value, "custom_custom_x": None},
    )
    rubric = Rubric.from_traits([LLMRubricTrait(name=text.replace(".", "-"), summary=other, kind="boolean")])
    checkpoint = BenchmarkData(
        name=text, creator=other, entries={text: entry}, custom_properties={other: value}, global_rubric=rubric
    )
    with tempfile.TemporaryDirectory() as folder:
        assert load_checkpoint(save_checkpoint(checkpoint, f"{folder}/any")) == checkpoint


def test_keys_and_properties_that_are_not_ours_survive(load, written):
    regex = rating("karenina:QuestionSpecificRegexTrait", pattern="x", case_sensitive=True, invert_result=False)
    regex["additionalProperty"] += properties(higher_is_better=True, reviewer="Ann", blank=None)
    document = feed(
        item(id="q", rating=[regex], additionalProperty=properties(finished=True, stage={"n": 1}, custom_x=1)),
        rating=[copy.deepcopy(regex) | {"additionalType": "karenina:GlobalRegexTrait"}],
        creator={"@type": "Person", "name": "Ann", "email": "ann@example.org"},
        additionalProperty=properties(benchmark_format_version="3.0.0-jsonld", licence="CC0"),
    )
    document["dataFeedElement"][0]["item"]["hasPart"] |= {"name": "Checker", "programmingLanguage": "Python 3"}
    for number, node in enumerate(list(nodes_in(document))):
        node |= {"comment": number, "id": "theirs", "type": None}
    saved = written(load(document))
    assert saved["dateModified"] > document["dateModified"]
    assert comparable(saved | DATES) == comparable(document)


def test_unknown_keys_go_with_the_trait_that_held_them(load, written):
    checkpoint = load(feed(rating=[rating(reviewer="Ann") | {"comment": "old"}]))
    checkpoint.global_rubric = None
    assert "rating" not in written(checkpoint)


def nodes_in(value):
    if isinstance(value, dict) and "@type" in value:
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nodes_in(child)


def test_the_file_is_indented_unescaped_and_without_nulls(tmp_path):
    entry = StoredQuestion(id="q", text="Où?", raw_answer="Là", template="", author={"name": "Zoë"})
    text = Path(save_checkpoint(BenchmarkData(name="Café", entries={"q": entry}), tmp_path / "b")).read_text("utf-8")
    assert '\n  "name": "Café",\n' in text
    assert r'"value": "{\"name\": \"Zoë\"}"' in text
    assert "null" not in text


@pytest.mark.parametrize(
    ("given_name", "name"),
    [("b", "b.jsonld"), ("b.txt", "b.jsonld"), ("b.json", "b.json"), ("b.v2.jsonld", "b.v2.jsonld")],
)
def test_other_suffixes_become_jsonld(tmp_path, given_name, name):
    (folder := tmp_path / "v1.0").mkdir()
    assert save_checkpoint(BenchmarkData(name="B"), folder / given_name) == str(folder / name)
    assert [path.name for path in folder.iterdir()] == [name]


def test_a_url_works_like_a_path(tmp_path):
    location = save_checkpoint(BenchmarkData(name="Far"), f"memory:/{tmp_path}/b")
    assert (location, load_checkpoint(location).name) == (f"memory:/{tmp_path}/b.jsonld", "Far")


def test_deep_judgment_settings_are_saved_on_request_and_always_for_dynamic_traits(load, written):
    plain = LLMRubricTrait(name="t", kind="boolean", summary="s")
    deep = plain.model_copy(update={"deep_judgment_enabled": True, "deep_judgment_excerpt_retry_attempts": 0})
    checkpoint = BenchmarkData(
        name="B", global_rubric=Rubric.from_traits([deep]), global_dynamic_rubric=DynamicRubric.from_traits([deep])
    )
    stripped = load(written(checkpoint))
    assert (stripped.global_rubric.traits, stripped.global_dynamic_rubric.traits) == ([plain], [deep])
    assert load(written(checkpoint, save_deep_judgment_config=True)).global_rubric.traits == [deep]


def test_the_key_of_an_agents_model_is_not_saved(load, written):
    model = ModelConfig(id="m", model_name="m", interface="claude_agent_sdk", anthropic_api_key="hush")
    trait = AgenticRubricTrait(name="t", description="d", kind="boolean", model_override=model)
    document = written(BenchmarkData(name="B", global_rubric=Rubric.from_traits([trait])))
    assert "hush" not in json.dumps(document)
    assert load(document).global_rubric.agentic_traits[0].model_override.anthropic_api_key is None


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (rating("GlobalRubricTrait"), {"kind": "boolean", "higher_is_better": True}),
        (rating(higher_is_better=None), {"higher_is_better": None}),
        (rating(best=10), {"kind": "score", "min_score": 0, "max_score": 10}),
        (rating(best=10, worst=2, min_score=None), {"min_score": 2, "max_score": 10}),
        (rating("GlobalLLMRubricTrait", best=2, classes=json.dumps(MOODS)), {"kind": "literal", "classes": MOODS}),
        (rating("GlobalCallableTrait", best=9, callable_code="AA=="), {"kind": "score", "max_score": 9}),
        (
            rating("GlobalMetricRubricTrait", metrics='["f1"]', tp_instructions='["a"]', tn_instructions=None),
            {"metrics": ["f1"], "tp_instructions": ["a"], "tn_instructions": [], "higher_is_better": None},
        ),
        (rating() | {"additionalProperty": properties(summary="old") + properties(summary="new")}, {"summary": "new"}),
    ],
)
def test_older_and_shorter_ratings_are_read(load, node, expected):
    [trait] = load(feed(rating=[node])).global_rubric.traits
    assert trait.model_dump(include=set(expected)) == expected


def test_a_dynamic_trait_without_a_type_is_an_llm_trait(load):
    entry = only_entry(load(feed(item(rating=[rating("karenina:QuestionSpecificDynamicRubricTrait")]))))
    assert (entry.rubric, entry.dynamic_rubric.get_llm_trait_names()) == (None, ["t"])


def test_traits_in_root_properties_join_the_global_rubric_once(load, written):
    legacy = properties(
        global_regex_rubric_traits=json.dumps([{"name": "r", "pattern": "x", "invert": True}]),
        global_callable_rubric_traits=json.dumps([{"name": "c", "kind": "boolean", "callable_code": "AA=="}]),
        global_metric_rubric_traits=[{"name": "m", "metrics": ["f1"], "tp_instructions": ["a"]}],
    )
    checkpoint = load(feed(rating=[rating()], additionalProperty=legacy))
    assert checkpoint.global_rubric.get_trait_names() == ["t", "r", "c", "m"]
    assert checkpoint.global_rubric.regex_traits[0].invert_result
    saved = written(checkpoint)
    assert "_rubric_traits" not in json.dumps(saved)
    assert load(saved | {"additionalProperty": legacy}).global_rubric == checkpoint.global_rubric


def test_absent_ids_are_computed_around_the_stated_ones(load):
    plain = question_id("Why?")
    checkpoint = load(feed(item(), item(), item("How?", id=f"{plain}-1")))
    assert list(checkpoint.entries) == [plain, f"{plain}-2", f"{plain}-1"]


@pytest.mark.parametrize(
    ("values", "finished"),
    [({}, False), ({"finished": None}, False), ({"finished": "false"}, False), ({"finished": True}, True)],
)
def test_a_question_is_finished_only_if_it_says_so(load, values, finished):
    assert only_entry(load(feed(item(additionalProperty=properties(**values))))).finished is finished


@pytest.mark.parametrize("encode", [json.dumps, copy.copy])
def test_structures_are_read_encoded_or_plain(load, encode):
    values = {"author": {"name": "A"}, "sources": [{}], "few_shot_examples": [{"question": "Q", "answer": "A"}]}
    encoded = properties(**{name: encode(value) for name, value in values.items()}, custom_custom_x="[1]")
    entry = only_entry(load(feed(item(additionalProperty=encoded))))
    assert {name: getattr(entry, name) for name in values} == values
    assert entry.custom_metadata == {"custom_x": "[1]"}


def test_keywords_move_from_the_item_to_its_question(load, written):
    [saved] = written(load(feed(item(keywords=["a"]) | {"keywords": ["a", "b"]})))["dataFeedElement"]
    assert (saved["item"]["keywords"], "keywords" in saved) == (["a", "b"], False)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], ": not a benchmark checkpoint"),
        ({"config": {}}, ": not a benchmark checkpoint"),
        (feed(name=""), ", name: cannot be empty"),
        (feed(item(), item("")), ", dataFeedElement[1].item.text: cannot be empty"),
        (feed(item(acceptedAnswer={})), ', dataFeedElement[0].item.acceptedAnswer: the key "text" is missing'),
        (feed(item(id="q"), item(id="q")), ", dataFeedElement[1]: its @id 'q' is also that of dataFeedElement[0]"),
        (feed(item(), hasPart=[{}]), ": holds both questions and scenarios"),
        (feed(item(additionalProperty=properties(finished="soon"))), ", dataFeedElement[0], finished: "),
        (feed(item(additionalProperty=properties(sources="[{"))), ", dataFeedElement[0], sources: should be JSON"),
        (feed(rating=[rating("GlobalVibe")]), ", trait 't': unknown additionalType 'GlobalVibe'. Use karenina:Global"),
        (feed(rating=[rating("QuestionSpecificRubricTrait")]), ", trait 't': a question's trait is among the global"),
        (feed(rating=[rating("GlobalDynamicRubricTrait", dynamic_trait_type="x")]), ", trait 't': unknown dynamic_"),
        (
            feed(rating=[rating("GlobalRegexTrait", invert_result=True)]),
            """, trait 't': the key "pattern" is missing""",
        ),
        (feed(rating=[rating("GlobalRegexTrait", pattern="(")]), ", trait 't', pattern: '(' is not a valid regular"),
        (feed(rating=[rating(classes="a, b")]), ", trait 't', classes: should be JSON"),
        (feed(rating=[rating(), rating()]), ": duplicate trait name 't'"),
        (feed(additionalProperty=properties(global_regex_rubric_traits="[")), ", global_regex_rubric_traits: should"),
    ],
)
def test_a_malformed_checkpoint_is_refused_by_place(load, tmp_path, document, message):
    with pytest.raises(InputError) as caught:
        load(document)
    assert str(caught.value).startswith(f"{tmp_path / 'in.jsonld'}{message}")


def test_a_missing_checkpoint_is_file_not_found(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.jsonld"):
        load_checkpoint(tmp_path / "absent.jsonld")


def test_the_garbage_collector_is_back_on_after_a_failed_load(load):
    with pytest.raises(InputError):
        load([])
    assert gc.isenabled()


def slots_in(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from slots_in(child)


@given(trait=st.sampled_from(every_trait()), value=any_json, data=st.data())
def test_a_damaged_checkpoint_is_refused_or_can_be_saved_again(trait, value, data):
    entry = StoredQuestion(
        id="q", text="Why?", raw_answer="", template="", rubric=Rubric.from_traits([trait]), author={}
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(save_checkpoint(BenchmarkData(name="B", entries={"q": entry}), f"{folder}/b"))
        document = json.loads(path.read_bytes()) | {"@context": "https://schema.org/"}
        parent, key = data.draw(st.sampled_from(list(slots_in(document))))
        parent[key] = value
        path.write_text(json.dumps(document))
        try:
            checkpoint = load_checkpoint(path)
        except InputError as error:
            outcome = str(error).startswith(str(path))
        else:
            outcome = load_checkpoint(save_checkpoint(checkpoint, path, True)).entries == checkpoint.entries
    assert outcome


@pytest.mark.parametrize("name", ["basic", "full", "scenario"])
def test_samples_survive_load_and_save(samples, written, name):
    original = json.loads((samples / f"{name}.jsonld").read_bytes())
    saved = written(load_checkpoint(samples / f"{name}.jsonld"), save_deep_judgment_config=True)
    saved["dateModified"] = original["dateModified"]
    # The sample escapes non-ASCII text inside the strings that hold JSON.
    original = json.loads(json.dumps(original).replace(r"\\u00b0", "°"))
    assert comparable(saved) == comparable(original)


def test_the_basic_sample(samples):
    checkpoint = load_checkpoint(samples / "basic.jsonld")
    entries = list(checkpoint.entries.values())
    assert [entry.finished for entry in entries] == [True, True, True, False]
    assert [entry.id for entry in entries] == [question_id(entry.text) for entry in entries]
    assert entries[0].id == "urn:uuid:question-what-is-2-plus-3-f25509dc"
    assert checkpoint.global_rubric.get_regex_trait_names() == ["states_sum"]


def test_the_full_sample(samples):
    checkpoint = load_checkpoint(samples / "full.jsonld")
    entries, rubric = list(checkpoint.entries.values()), checkpoint.global_rubric
    assert [len(traits) for _, traits in rubric] == [4, 1, 2, 1, 0]
    assert [len(traits) for _, traits in checkpoint.global_dynamic_rubric] == [1, 1, 0, 0, 0]
    assert [trait.kind for trait in rubric.llm_traits[:3]] == ["boolean", "score", "literal"]
    assert rubric.llm_traits[3].is_template_kind
    assert rubric.callable_traits[1].evaluate("four") == 4
    assert [len(entry.rubric.traits) if entry.rubric else 0 for entry in entries] == [2, 2, 0, 1, 0, 0]
    assert entries[0].custom_metadata == {"difficulty": 1, "tags": ["space"]}
    assert len(checkpoint.entries["boiling-point"].few_shot_examples) == 1
    assert (entries[3].keywords, entries[3].workspace_path) == (["flags", "files"], "flag_task")
    assert list(checkpoint.custom_properties) == ["licence", "review"]
    assert not checkpoint.unknown
    assert not any(entry.unknown for entry in entries)
