"""Templates as their authors try them: by hand, with no run."""

import json
import linecache
from datetime import date

import pytest

from karenina.schemas.entities import (
    BaseAnswer,
    ConditionalGroundTruth,
    ExactMatch,
    GroundTruthCase,
    NumericExact,
    NumericMaximum,
    SetContainment,
    TraceContains,
    VerifiedField,
    capture_answer_source,
)


class Capital(BaseAnswer):
    city: str = VerifiedField(description="The city", ground_truth="Lima", verify_with=ExactMatch(), weight=3)


class CitedCapital(Capital):
    cites: bool = VerifiedField(description="Cites", ground_truth=True, verify_with=TraceContains(substring="[1]"))


def test_verifying_by_hand():
    answer = CitedCapital(city="lima")
    with pytest.raises(ValueError, match="Set `_raw_trace`"):
        answer.verify()
    answer._raw_trace = "Lima"
    assert (answer.verify(), answer.verify_granular()) == (False, 0.75)
    answer._raw_trace = "Lima [1]"
    assert (answer.verify(), answer.verify_granular()) == (True, 1.0)


def test_the_json_schema_holds_no_ground_truth():
    text = json.dumps(Capital.model_json_schema())
    assert "The city" in text
    assert not any(secret in text for secret in ("Lima", "ExactMatch", "weight"))


def test_correct_is_a_fresh_copy_in_json_form():
    class Answer(BaseAnswer):
        tags: list[str] = VerifiedField("Tags", {"b", "a"}, SetContainment())
        day: str = VerifiedField("Day", date(2001, 2, 3), ExactMatch())

    Answer(tags=[], day="").correct["tags"].clear()
    assert Answer(tags=[], day="").correct == {"tags": ["a", "b"], "day": "2001-02-03"}


def test_model_post_init_takes_the_place_of_ground_truth():
    class Answer(BaseAnswer):
        def model_post_init(self, context):
            self.correct = {"from": "post init"}

        def ground_truth(self):
            self.correct = {"from": "ground truth"}

    assert Answer().correct == {"from": "post init"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((" ", 1, NumericExact()), "description"), (("N", 1, None), "primitive"), (("N", 1, NumericExact), "primitive")],
)
def test_a_verified_field_needs_a_description_and_a_primitive(arguments, message):
    with pytest.raises(ValueError, match=message):
        VerifiedField(*arguments)


def test_a_field_cannot_be_named_correct():
    with pytest.raises(TypeError, match='named "correct"'):

        class Answer(BaseAnswer):
            correct: bool


@pytest.mark.parametrize(
    ("scenario", "passing"),
    [
        (None, [4, 5]),
        ({"node_results": {"intake": {"parsed": {"adult": True}}}}, [4, 5]),
        ({"node_results": {"intake": {"parsed": {"adult": False}}}}, [5]),
        ({"node_results": "none"}, [4, 5]),
    ],
)
def test_conditional_ground_truth(scenario, passing):
    truth = ConditionalGroundTruth(
        source="node_results.intake.parsed.adult",
        cases={"False": GroundTruthCase(value=5)},
        default=GroundTruthCase(value=20, verify_with=NumericMaximum()),
    )

    class Answer(BaseAnswer):
        dose: int = VerifiedField("Dose", truth, NumericExact())

    answers = [Answer(dose=dose) for dose in (4, 5, 21)]
    for answer in answers:
        answer._scenario_context = scenario
    assert [answer.dose for answer in answers if answer.verify()] == passing
    assert answers[0].correct == {}


@pytest.mark.parametrize(
    ("check", "passes"),
    [
        ({"pattern": "[a-z]", "expected": "x"}, True),
        ({"pattern": r"\d", "expected": "1"}, False),
        ({"pattern": r"\d", "expected": "2", "match_type": "contains"}, True),
        ({"pattern": r"\d", "expected": 3, "match_type": "count"}, True),
        ({"pattern": r"\d", "expected": ["2", "1"], "match_type": "all"}, True),
        ({"pattern": r"\d", "expected": ["2", "3"], "match_type": "all"}, False),
        ({"pattern": r"\d", "expected": 3, "match_type": "all"}, False),
        ({"pattern": "x", "expected": "x", "match_type": "fuzzy"}, False),
        ({"pattern": "(", "expected": "x"}, False),
        ("x", False),
    ],
)
def test_regex_checks(check, passes):
    outcome = BaseAnswer(regex={"check": check}).verify_regex("1 1 2 x")
    assert (outcome["success"], outcome["results"]) == (passes, {"check": passes})


def test_no_regex_checks_is_a_success():
    assert BaseAnswer().verify_regex("") == {"success": True, "results": {}, "details": {}}


def test_the_source_includes_the_templates_that_it_extends():
    heads = [line for line in CitedCapital.get_source_code().splitlines() if line.startswith("class")]
    assert heads == ["class Capital(BaseAnswer):", "class CitedCapital(Capital):"]
    assert BaseAnswer.get_source_code() is None


def test_classes_of_one_name_each_keep_their_own_source(monkeypatch):
    first, second = (f"class Answer(BaseAnswer):\n    {name}: int\n" for name in ("first", "second"))
    cell = f"{first}Earlier = Answer\n@capture_answer_source\n{second}x = 1\n"
    namespace = {"__name__": "notebook", "BaseAnswer": BaseAnswer, "capture_answer_source": capture_answer_source}
    with monkeypatch.context() as patch:
        patch.setitem(linecache.cache, "<cell>", (len(cell), None, cell.splitlines(keepends=True), "<cell>"))
        exec(compile(cell, "<cell>", "exec"), namespace)
        assert namespace["Earlier"].get_source_code() == first
    assert namespace["Earlier"].get_source_code() is None
    assert namespace["Answer"].get_source_code() == second
