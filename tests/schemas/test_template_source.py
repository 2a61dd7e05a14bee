import ast
import hashlib
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from karenina.exceptions import InputError
from karenina.schemas.entities.answer import inspect_source, is_placeholder, placeholder_template, template_id

CITES = 'cites: bool = VerifiedField("Cites", True, verify_with=TraceRegex(pattern="x"))'


def test_the_id_ignores_layout():
    digest = hashlib.md5(b"class A:\n    pass").hexdigest()
    assert template_id("\n  class A:  \n      pass\n\n") == template_id("class A:\r\n    pass\r") == digest
    assert template_id("") == template_id(" \n") == "no_template"


def test_ids_agree_with_the_reference_rows(samples):
    items = json.loads((samples / "full.jsonld").read_bytes())["dataFeedElement"]
    rows = json.loads((samples / "sink_results.json").read_bytes())["results"]
    ids = {item["@id"]: template_id(item["item"]["hasPart"]["text"]) for item in items}
    assert ids == {row["metadata"]["question_id"]: row["metadata"]["template_id"] for row in rows}


@given(st.text(st.characters() | st.sampled_from("\"'\\\n\0\ud800")))
@example('"""\nimport os\n"""')
@example("x" * 49 + "\\")
def test_any_question_makes_a_placeholder_that_only_quotes_it(question):
    source = placeholder_template(question)
    (definition,) = ast.parse(source).body
    opening = question[:50].encode(errors="replace").decode()
    assert ast.get_docstring(definition, clean=False) == f"Answer template for: {opening}..."
    assert is_placeholder(source)


@pytest.mark.parametrize(
    ("old", "new", "still"),
    [
        ("return False", "# To do.\n        return False", True),
        ("Why?", 'Say """hi"""', True),
        ("return False", "return self.response == 'yes'", False),
        ("return False", "if self.response:\n            return True\n        return False", False),
        ("response:", "city:", False),
        ("Answer template for:", "About", False),
    ],
)
def test_an_edited_placeholder(old, new, still):
    assert is_placeholder(placeholder_template("Why?").replace(old, new)) is still


@pytest.mark.parametrize(
    ("source", "needs_judge"),
    [
        ("class A(BaseAnswer):\n    def ground_truth(self):\n        self.regex = {}", False),
        (f"class A(BaseAnswer):\n    {CITES}\nclass B(A):\n    'More.'", False),
        ("class A(BaseAnswer):\n    x: bool = VerifiedField('X', True, TraceLength(max=3))", False),
        (f"class A(BaseAnswer):\n    {CITES}\n    city: str", True),
        ("class A(BaseAnswer):\n    x: int = VerifiedField('X', 1, NumericExact())", True),
        ("class A(BaseAnswer):\n    if True:\n        city: str", True),
        ("from shared import Base\nclass A(Base):\n    pass", True),
        ("if True:\n    class A(BaseAnswer):\n        city: str", True),
    ],
)
def test_whether_a_judge_is_needed(source, needs_judge):
    assert inspect_source(source).needs_judge is needs_judge


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class A(BaseAnswer):\n    x: = 1", "syntax error on line 2"),
        ("x = 1", "defines no class"),
        ("", "defines no class"),
        ("class A: pass\0", "null bytes"),
        ("x = " + "-" * 20_000 + "1", "cannot be read|syntax error"),
    ],
    ids=["syntax", "no class", "empty", "null byte", "deep"],
)
def test_a_bad_source_is_an_input_error(source, message):
    with pytest.raises(InputError, match=message):
        inspect_source(source)


@pytest.mark.filterwarnings("error")
def test_inspecting_runs_nothing_and_is_quiet():
    assert not inspect_source("raise SystemExit('\\d \ud800')\nclass A(BaseAnswer): pass").needs_judge
