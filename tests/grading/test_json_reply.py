import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.grading.judge import find_object

SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}, "note": {"type": "string"}}}

tricky = st.text('{}[]",:\\\n a1é', max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | tricky
keys = st.just("total") | tricky
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6)
objects = st.fixed_dictionaries({"total": values}, optional={"note": values})
prose = st.text('"`:.\\\n json', max_size=20)
indents = st.sampled_from([None, 2])


@given(prose, objects, indents, prose)
def test_an_object_is_found_in_any_prose(before, value, indent, after):
    assert find_object(before + json.dumps(value, indent=indent) + after, SCHEMA) == value


@given(prose, objects, indents)
def test_no_part_of_an_object_is_taken_for_the_whole(before, value, indent):
    whole = json.dumps(value, indent=indent)
    for end in range(len(whole)):
        with pytest.raises(ValueError, match=r"never closed|no JSON object"):
            find_object(before + whole[:end], SCHEMA)


@given(st.lists(st.sampled_from([*'{}[]",:\\ 1', '"total"', '{"total": 1}'])).map("".join))
def test_any_text_gives_an_answer_or_a_value_error(reply):
    with suppress(ValueError):
        assert "total" in find_object(reply, SCHEMA)


@pytest.mark.parametrize(
    "reply",
    [
        '```json\n{"total": 3}\n```',
        'The set {1, 2} sums to \\boxed{3}: {"total": 3}',
        '{"total": 3} That is: {"total": 3}',
        f'For {json.dumps(SCHEMA)} I give {{"total": 3}}',
    ],
)
def test_what_surrounds_the_object_is_ignored(reply):
    assert find_object(reply, SCHEMA) == {"total": 3}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ('{"total": 3} or {"total": 4}', "several different"),
        ('{"total": 1} or {"total": true}', "several different"),
        ('{"total": 3} No, rather {"total": 4', "never closed"),
        ('{"total": 3} No, rather {"total": 4,}', "not valid"),
        ('{"total": 3, "total": 4}', 'gives "total" twice'),
        ('[{"total": 3}]', "a list"),
        ('{"result": {"total": 3}}', "none of the keys total, note"),
        ("{'total': 3}", "not valid"),
        ('{"total": NaN}', "not valid"),
        (json.dumps(SCHEMA), "repeats the schema"),
        (json.dumps(SCHEMA["properties"]), "repeats the schema"),
        pytest.param('{"total":' * 5000 + "1" + "}" * 5000, "not valid", id="deep"),
        pytest.param(('{"total":' + "[" * 101 + "]" * 101 + "}") * 2, "nested more than 100", id="too deep to compare"),
    ],
)
def test_a_doubtful_reply_is_refused_with_its_cause(reply, cause):
    with pytest.raises(ValueError, match=cause):
        find_object(reply, SCHEMA)
