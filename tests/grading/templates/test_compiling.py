import gc
import sys
import weakref

import pytest

from karenina.grading.template import InvalidTemplateError, compile_template
from karenina.schemas.entities.answer import placeholder_template

HEAD = "class Answer(BaseAnswer):\n    "
TOTAL = "total: int = VerifiedField('The total', 5, NumericExact())\n"

HELPERS = """
import math
from dataclasses import dataclass
from pydantic import BaseModel

class Even(VerificationPrimitive):
    def check(self, extracted, expected):
        return extracted % 2 == 0

class Shouts(TracePrimitive):
    def check_trace(self, raw_trace):
        return raw_trace.isupper()

def length(point):
    return math.hypot(point.x, point.y)

class Route(BaseModel):
    end: "Point"

@dataclass
class Point:
    x: int
    y: int

class Trip(BaseAnswer):
    route: Route
    stops: Optional[int] = VerifiedField("Stops", None, Even())
    loud: bool = VerifiedField("Loud", True, Shouts())

    def verify(self):
        return length(self.route.end) == 5
"""


def passes(source, fields, trace=""):
    template = compile_template(source)
    return template.verify(template.read(fields, "q"), trace).passed


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"])
@pytest.mark.parametrize(("stops", "result"), [(2, True), (None, None)])
def test_top_level_names_and_own_primitives_work_inside_the_class(future, stops, result):
    template = compile_template(future + HELPERS)
    verdict = template.verify(template.read({"route": {"end": {"x": 3, "y": 4}}, "stops": stops}, "q"), "GO")
    assert verdict.passed
    assert verdict.field_results == {"stops": result, "loud": True}
    assert verdict.parsed["route"] == {"end": {"x": 3, "y": 4}}


def test_templates_do_not_share_names():
    source = "class Answer(BaseAnswer):\n    items: List['Item']\n    def verify(self): return True\nItem = {}"
    first, second = compile_template(source.format("int")), compile_template(source.format("str"))
    assert first.read({"items": ["1"]}, "q").items == [1]
    assert second.read({"items": ["1"]}, "q").items == ["1"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Answer(BaseAnswer)", "syntax error on line 1"),
        ("class Answer: pass", "no subclass of BaseAnswer"),
        ("class A(BaseAnswer): pass\nclass B(BaseAnswer): pass", "several answer classes: A, B"),
        ("\nimport absent_package", r"ModuleNotFoundError: .*absent_package.* \(template line 2\)"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        (HEAD + "total: int", "nothing checks the template's fields"),
        (HEAD + "total: 'Unknown'", "Unknown"),
        (HEAD + "correct: int", 'named "correct"'),
        (HEAD + TOTAL.replace("total:", "id:"), 'named "id"'),
        (HEAD + TOTAL.replace("Exact", "Tolerance"), "invalid NumericTolerance: tolerance: Field required"),
        (HEAD + "def ground_truth(self): 1 / 0", "ZeroDivisionError"),
        (HEAD + "def ground_truth(self): self.typo", "AttributeError"),
        (HEAD + "def model_post_init(self, _): self.correct = 5", "self.correct must be a dict"),
        (HEAD + "def ground_truth(self): self.regex = 'x'", "self.regex must be a dict"),
        (HEAD + "async def verify(self): return False", "remove `async`"),
        (HEAD + TOTAL + "    class VerificationStrategy: verify_strategy = 'any'", "must be an AllOf"),
        (HEAD + TOTAL.replace("int", "type[int] | type(len)"), "does not load"),
    ],
)
def test_an_invalid_template_says_why(source, message):
    with pytest.raises(InvalidTemplateError, match=message):
        compile_template(source)


def test_the_hook_is_not_tried_on_made_up_values():
    source = """
    class Answer(BaseAnswer):
        counts: dict[str, int]
        def ground_truth(self):
            self.correct = {"share": 1 / self.counts["a"]}
        def verify(self):
            return self.correct["share"] == 0.5
    """
    assert passes(source, {"counts": {"a": 2}})


def test_the_leaf_is_taken_whatever_its_name():
    source = f"class Base(BaseAnswer):\n    {TOTAL}class Leaf(Base): pass\nAlias = Leaf"
    answer_class = compile_template(source).answer_class
    assert (answer_class.__name__, answer_class.get_source_code()) == ("Leaf", source)


def test_the_placeholder_fails_every_answer():
    assert not passes(placeholder_template('A "quoted" \ud800 question\\'), {"response": "anything"})


def test_a_time_limit_gets_through_the_templates_code():
    with pytest.raises(KeyboardInterrupt):
        compile_template("raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        passes(HEAD + "def verify(self): raise KeyboardInterrupt", {})


@pytest.mark.parametrize("fields", [{"total": 5}, {"total": None}])
def test_a_dropped_template_is_freed(fields):
    template = compile_template(HEAD + TOTAL + "    notes: dict[str, int] = {}\n    def ground_truth(self): pass")
    template.verify(template.read(fields, "q"), "")
    module, reference = template.answer_class.__module__, weakref.ref(template.answer_class)
    del template
    gc.collect()
    assert reference() is None
    assert module not in sys.modules
