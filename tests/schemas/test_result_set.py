import json

import pytest
from pydantic import ValidationError

from karenina.exceptions import InputError
from karenina.schemas.results import VerificationResultSet
from karenina.schemas.verification import VerificationResultDeepJudgment
from tests.support.result_rows import make_row

SMALL, LARGE, STRICT, LAX = (f"openai_endpoint:{name}" for name in ("small", "large", "strict", "lax"))
ROWS = [
    make_row("q2", replicate=1, rubric={"regex_trait_scores": {"cites": True}}),
    make_row("q2", replicate=2, failure="content"),
    make_row("q1", replicate=1, answerer="large", failure="timeout"),
    make_row("q1", replicate=2, judge="lax", answer="\ud800").model_copy(
        update={"deep_judgment": VerificationResultDeepJudgment(deep_judgment_performed=True)}
    ),
]
RESULTS = VerificationResultSet(results=ROWS)


def positions(rows):
    return [ROWS.index(row) for row in rows]


def test_a_set_is_a_sequence_of_its_rows():
    assert (len(RESULTS), list(RESULTS), RESULTS[-1], RESULTS[1:3]) == (4, ROWS, ROWS[3], ROWS[1:3])
    assert str(RESULTS) == repr(RESULTS) == "<VerificationResultSet: 4 rows, 2 questions>"
    assert RESULTS.get_question_ids() == ["q1", "q2"]
    assert RESULTS.get_model_names() == [LARGE, SMALL]


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        ({}, [0, 1, 2, 3]),
        ({"question_ids": [], "replicates": []}, [0, 1, 2, 3]),
        ({"question_ids": ["q1"]}, [2, 3]),
        ({"question_ids": "q1"}, [2, 3]),
        ({"answering_models": [LARGE]}, [2]),
        ({"parsing_models": [LAX]}, [3]),
        ({"replicates": [2], "question_ids": ["q2"]}, [1]),
        ({"completed_only": True}, [0, 3]),
        ({"has_template": True}, [0, 1, 3]),
        ({"has_rubric": True}, [0]),
        ({"has_judgment": True}, [3]),
    ],
)
def test_filter(conditions, kept):
    assert positions(RESULTS.filter(**conditions)) == kept


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (RESULTS.group_by_question(), {"q2": [0, 1], "q1": [2, 3]}),
        (RESULTS.group_by_replicate(), {1: [0, 2], 2: [1, 3]}),
        (RESULTS.group_by_model(), {SMALL: [0, 1, 3], LARGE: [2]}),
        (RESULTS.group_by_model("parsing"), {STRICT: [0, 1, 2], LAX: [3]}),
        (
            RESULTS.group_by_model("both"),
            {f"{SMALL} / {STRICT}": [0, 1], f"{LARGE} / {STRICT}": [2], f"{SMALL} / {LAX}": [3]},
        ),
    ],
)
def test_groups(groups, expected):
    assert {key: positions(group.results) for key, group in groups.items()} == expected


def test_an_unknown_grouping_lists_the_choices():
    with pytest.raises(InputError, match='"answering", "parsing" or "both", not \'judge\''):
        RESULTS.group_by_model("judge")


def test_a_set_survives_json_with_its_errors_and_scenarios():
    results = VerificationResultSet(results=ROWS, errors=[("q3", OSError("full"))], scenario_results=[{"id": "s"}])
    again = VerificationResultSet.model_validate_json(results.model_dump_json())
    assert (again.results, again.errors, again.scenario_results) == (ROWS, [("q3", "full")], [{"id": "s"}])


def test_every_export_shape_validates():
    rows = [row.model_dump() for row in ROWS]
    for shape in (rows, {"runs": {"a": rows[:1], "b": rows[1:]}}, {"format_version": "2.2", "results": rows}):
        assert VerificationResultSet.model_validate_json(json.dumps(shape)).results == ROWS


@pytest.mark.parametrize("text", ["{}", '{"runs": {"a": 1}}', '{"entries": []}', "3"])
def test_other_json_is_not_an_empty_set(text):
    with pytest.raises(ValidationError):
        VerificationResultSet.model_validate_json(text)
