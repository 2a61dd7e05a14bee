import json
from typing import Literal

import pytest
from pydantic import TypeAdapter

from karenina.grading.template import compile_template

SECRETIVE = '''
class SecretName(BaseAnswer):
    """Secret docstring."""

    city: str = VerifiedField("The city", "secret", ExactMatch(), 7, "Its English name", default="secret")
    rank: None | int = VerifiedField("Its rank", 1, NumericExact(), le=1, examples=["secret"], alias="secret")
    cites: bool = VerifiedField("Secret", True, TraceContains(substring="secret"))
    size: int = Field(description="Its size", ge=0)
    note: str = "none"
    regex: dict = {"secret": {"pattern": "secret", "expected": "secret"}}

    def ground_truth(self):
        self.correct = {"extra": "secret"}
'''


def properties(body, prelude=""):
    source = f"{prelude}\nclass Answer(BaseAnswer):\n    {body}\n    def verify(self): return True"
    return compile_template(source).judge_schema(hints=False)["properties"]


def test_the_judge_sees_names_types_and_descriptions_only():
    assert compile_template(SECRETIVE).judge_schema(hints=False) == {
        "type": "object",
        "properties": {
            "city": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": "The city"},
            "rank": {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "Its rank"},
            "size": {"type": "integer", "minimum": 0, "description": "Its size"},
            "note": {"type": "string", "default": "none"},
        },
        "required": ["city", "rank", "size"],
        "additionalProperties": False,
    }


def test_hints_are_shown_only_when_asked_for():
    template = compile_template(SECRETIVE)
    hinted = template.judge_schema(hints=True)
    assert hinted["properties"]["city"]["description"] == "The city\nExtraction hint: Its English name"
    assert "English" not in json.dumps(template.judge_schema(hints=False))


def test_the_ground_truth_is_available_apart():
    assert compile_template(SECRETIVE).ground_truth() == {"extra": "secret", "city": "secret", "rank": 1, "cites": True}


@pytest.mark.parametrize("body", ["pass", "cites: bool = VerifiedField('Cites', True, TraceRegex(pattern='x'))"])
def test_no_judge_is_needed_without_fields_to_extract(body):
    assert compile_template(f"class Answer(BaseAnswer):\n    {body}").judge_schema(hints=True) is None


@pytest.mark.parametrize(
    "annotation",
    ["bool", "float", "list[list[str]]", "int | str | None", "Literal['a', 'b']", "Literal[1, 2]", "set[int]", "list"],
)
def test_types_are_described_as_pydantic_would(annotation):
    expected = TypeAdapter(eval(annotation, {"Literal": Literal})).json_schema()
    assert properties(f"value: {annotation}") == {"value": expected}


def test_nested_models_share_definitions_and_hide_their_ground_truth():
    source = """
from pydantic import BaseModel
class Drug(BaseModel):
    name: str = VerifiedField("Its name", "secret", ExactMatch())
class Answer(BaseAnswer):
    first: Drug = VerifiedField("The first", {"name": "secret"}, LiteralMatch())
    others: list[Drug]
"""
    schema = compile_template(source).judge_schema(hints=True)
    assert schema["properties"]["first"]["anyOf"] == [{"$ref": "#/$defs/Drug"}, {"type": "null"}]
    assert list(schema["$defs"]) == ["Drug"]
    assert "secret" not in json.dumps(schema)


def test_a_verified_field_may_be_written_as_an_annotation():
    body = "value: Annotated[int, VerifiedField('N', 3, NumericExact(), le=3)]"
    assert properties(body, "from typing import Annotated") == {
        "value": {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "N"}
    }
