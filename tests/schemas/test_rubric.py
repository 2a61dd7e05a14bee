import json
import os
import pickle
import sys
import threading

import pytest
from pydantic import BaseModel

from karenina.encoding import to_json
from karenina.schemas.config import ModelConfig
from karenina.schemas.entities.rubric import (
    AgenticRubricTrait,
    CallableRubricTrait,
    DynamicRubric,
    LLMRubricTrait,
    MetricRubricTrait,
    RegexRubricTrait,
    Rubric,
    merge_dynamic_rubrics,
    merge_rubrics,
)
from tests.support.traits import MOODS, Style, every_trait

SCORE = {"kind": "score", "min_score": 0, "max_score": 2}
LITERAL = {"kind": "literal", "classes": MOODS}
METRIC = {"metrics": ["recall"], "tp_instructions": ["a"]}


class Nested(BaseModel):
    style: Style


class NoDefault(BaseModel):
    note: str | None


class Fieldless(BaseModel):
    pass


def regex(name, **settings):
    return RegexRubricTrait(name=name, pattern="x", **settings)


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({}, "well, Sorry then", True),
        ({}, "sorry", False),
        ({"case_sensitive": False}, "SORRY", True),
        ({"invert_result": True}, "Sorry", False),
        ({"invert_result": True}, "", True),
    ],
)
def test_a_regex_trait_searches_the_text(settings, text, expected):
    assert RegexRubricTrait(name="t", pattern="Sorry", **settings).evaluate(text) is expected


@pytest.mark.parametrize(
    ("settings", "result", "value"),
    [
        ({"kind": "boolean"}, True, True),
        ({"kind": "boolean", "invert_result": True}, True, False),
        (SCORE, 0, 0),
        (SCORE, 2, 2),
        (SCORE | {"invert_result": True}, 1.5, 1.5),
        (LITERAL, "merry", 2),
    ],
)
def test_a_callable_trait_gives_its_value(settings, result, value):
    found = CallableRubricTrait.from_callable("t", lambda text: result, **settings).evaluate("")
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("settings", "result"),
    [
        ({"kind": "boolean"}, 1),
        ({"kind": "boolean"}, None),
        (SCORE, 3),
        (SCORE, -1),
        (SCORE, True),
        (SCORE, "1"),
        (SCORE, float("nan")),
        (LITERAL, "Merry"),
        (LITERAL, 1),
    ],
)
def test_a_callable_result_of_the_wrong_kind_is_an_error(settings, result):
    with pytest.raises(RuntimeError, match="trait 't' must return"):
        CallableRubricTrait.from_callable("t", lambda text: result, **settings).evaluate("")


@pytest.mark.parametrize(("func", "cause"), [(lambda text: 1 / 0, "ZeroDivisionError"), (sys.exit, "SystemExit")])
def test_a_callable_that_raises_is_a_runtime_error(func, cause):
    with pytest.raises(RuntimeError, match=cause):
        CallableRubricTrait.from_callable("t", func, "boolean").evaluate("text")


@pytest.mark.parametrize("func", [lambda: True, lambda text, other: True, "len"])
def test_a_callable_must_take_just_the_text(func):
    with pytest.raises(ValueError, match="one argument"):
        CallableRubricTrait.from_callable("t", func, "boolean")


def test_a_callable_that_cannot_be_pickled_is_refused():
    lock = threading.Lock()
    with pytest.raises(ValueError, match="cannot be saved"):
        CallableRubricTrait.from_callable("t", lambda text: lock.locked(), "boolean")


def test_only_evaluating_unpickles(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    trait = CallableRubricTrait(name="t", kind="boolean", callable_code=pickle.dumps(MakesAFolder()))
    copy = pickle.loads(pickle.dumps(CallableRubricTrait.model_validate(trait.model_dump())))
    assert not (tmp_path / "made").exists()
    with pytest.raises(RuntimeError):
        copy.evaluate("")
    assert (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("trait_class", "fields", "message"),
    [
        (RegexRubricTrait, {"name": "", "pattern": "x"}, "cannot be empty"),
        (RegexRubricTrait, {"name": "a.b", "pattern": "x"}, "holds a dot"),
        (RegexRubricTrait, {"pattern": "("}, "not a valid regular expression"),
        (RegexRubricTrait, {"pattern": "x{99999999999999999999}"}, "not a valid regular expression"),
        (RegexRubricTrait, {"pattern": "x", "invert": True}, "Extra inputs"),
        (CallableRubricTrait, {"kind": "score", "callable_code": b"", "min_score": 0}, "both min_score and max_score"),
        (CallableRubricTrait, SCORE | {"callable_code": b"", "max_score": float("inf")}, "must be finite"),
        (CallableRubricTrait, {"kind": "literal", "callable_code": b""}, "2 to 20 classes"),
        (CallableRubricTrait, {"kind": "boolean", "callable_code": "lambda t: True"}, "not base64"),
        (LLMRubricTrait, {"kind": "yes/no"}, 'should be "boolean"'),
        (LLMRubricTrait, {"kind": "score", "min_score": 6}, "must not be above"),
        (LLMRubricTrait, {"kind": "literal"}, "this one has 0"),
        (LLMRubricTrait, {"kind": "literal", "classes": {"a": "A"}}, "this one has 1"),
        (LLMRubricTrait, {"kind": "literal", "classes": {str(n): "N" for n in range(21)}}, "this one has 21"),
        (LLMRubricTrait, {"kind": "literal", "classes": {"a": "A", " ": "B"}}, "blank"),
        (LLMRubricTrait, {"kind": "literal", "classes": {"a": "A", "A": "B"}}, "only in case"),
        (LLMRubricTrait, {"kind": Style, "higher_is_better": True}, "must be None"),
        (LLMRubricTrait, {"kind": Nested}, "'style' must be an int"),
        (LLMRubricTrait, {"kind": NoDefault}, "'note' needs a default"),
        (
            LLMRubricTrait,
            {"kind": {"type": "template", "schema": Style.model_json_schema() | {"required": None}}},
            "list of field names",
        ),
        (LLMRubricTrait, {"kind": Fieldless}, "has fields"),
        (LLMRubricTrait, {"kind": "boolean", "deep_judgment_fuzzy_match_threshold": 80}, "less than or equal to 1"),
        (MetricRubricTrait, METRIC | {"metrics": []}, "metrics is empty"),
        (MetricRubricTrait, METRIC | {"metrics": ["auc"]}, "Choose from precision, recall, f1"),
        (MetricRubricTrait, METRIC | {"metrics": ["accuracy"]}, "full_matrix"),
        (MetricRubricTrait, METRIC | {"tp_instructions": []}, "tp_instructions is empty"),
        (MetricRubricTrait, METRIC | {"evaluation_mode": "full_matrix"}, "needs tn_instructions"),
        (AgenticRubricTrait, {"kind": "boolean"}, "description"),
    ],
)
def test_an_unusable_trait_is_refused(trait_class, fields, message):
    with pytest.raises(ValueError, match=message):
        trait_class(**{"name": "t"} | fields)


def test_a_bound_of_zero_is_kept_and_a_null_one_is_the_default():
    zero = LLMRubricTrait(name="t", kind="score", min_score=0, max_score=None)
    assert (zero.min_score, zero.max_score) == (0, 5)


def test_a_class_as_kind_is_kept_as_its_schema():
    trait = LLMRubricTrait(name="t", kind=Style)
    assert trait.kind == {"type": "template", "schema": Style.model_json_schema()}
    assert trait.higher_is_better is None


@pytest.mark.parametrize("kind", [Rubric, DynamicRubric])
def test_a_rubric_survives_json_and_pickling(kind):
    rubric = kind.from_traits(every_trait())
    assert kind.model_validate(json.loads(to_json(rubric.model_dump()))) == rubric
    assert pickle.loads(pickle.dumps(rubric)) == rubric


def test_a_dump_holds_no_key():
    model = ModelConfig(
        id="m", model_name="m", interface="claude_tool", anthropic_api_key="hush-1", extra_kwargs={"api_key": "hush-2"}
    )
    rubric = Rubric.from_traits([AgenticRubricTrait(name="t", description="d", kind="boolean", model_override=model)])
    assert b"hush" not in to_json(rubric.model_dump())


def test_a_rubric_describes_its_traits():
    chosen = {"habits", "air", "covers", "echo", "size", "no_sorry", "depth"}
    rubric = Rubric.from_traits(trait for trait in every_trait() if trait.name in chosen)
    assert rubric.get_trait_names() == ["depth", "no_sorry", "size", "echo", "covers", "air", "habits"]
    assert rubric.get_llm_trait_names() == ["depth"]
    assert rubric.get_regex_trait_names() == ["no_sorry"]
    assert rubric.get_callable_trait_names() == ["size", "echo"]
    assert rubric.get_metric_trait_names() == ["covers"]
    assert rubric.get_agentic_trait_names() == ["air", "habits"]
    assert rubric.get_trait_max_scores() == {"depth": 0, "size": 1, "echo": 2, "air": 2}
    assert rubric.get_trait_directionalities() == (
        dict.fromkeys(["no_sorry", "size", "echo", "air"], True) | dict.fromkeys(["depth", "covers", "habits"])
    )


def test_names_are_unique_across_the_lists():
    with pytest.raises(ValueError, match="duplicate trait name 'a'"):
        Rubric(regex_traits=[regex("a")], llm_traits=[LLMRubricTrait(name="a", kind="boolean")])


def test_only_traits_make_a_rubric():
    with pytest.raises(ValueError, match="cannot hold a str"):
        Rubric.from_traits(["polite"])


def test_a_dynamic_trait_needs_a_topic():
    with pytest.raises(ValueError, match="'c' needs a summary or description"):
        DynamicRubric(regex_traits=[regex("a", summary="s"), regex("b", description="d"), regex("c")])


def test_question_traits_follow_global_ones():
    general, own = Rubric.from_traits([regex("z")]), Rubric.from_traits([regex("a")])
    merged, provenance = merge_rubrics(general, own)
    assert merged.get_trait_names() == ["z", "a"]
    assert provenance == {"z": "global", "a": "question_specific"}
    assert merge_rubrics(general, None) == (general, {"z": "global"})
    assert merge_rubrics(None, own) == (own, {"a": "question_specific"})
    assert merge_rubrics(None, None) == (None, None)


def test_dynamic_rubrics_merge_alike():
    general, own = (DynamicRubric.from_traits([regex(name, summary="s")]) for name in "za")
    assert merge_dynamic_rubrics(general, own) == DynamicRubric.from_traits(general.traits + own.traits)


def test_a_name_in_both_rubrics_is_refused():
    with pytest.raises(ValueError, match="'a' is in both"):
        merge_rubrics(Rubric.from_traits([regex("a")]), Rubric.from_traits([LLMRubricTrait(name="a", kind="boolean")]))


def test_exported_rubric_definitions_load(samples):
    definition = json.loads((samples / "rubric_results.json").read_text())["shared_data"]["rubric_definition"]
    rubric = Rubric.model_validate(definition)
    assert rubric.get_trait_max_scores() == {"depth": 10, "register": 2, "length": 5000}
    assert rubric.model_dump()["callable_traits"] == definition["callable_traits"]
