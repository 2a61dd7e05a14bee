import dataclasses
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.grading.template import UnfitFieldsError, compile_template

TOTAL = "total: int = VerifiedField('The total', 5, NumericExact())"
THREE = """
a: int = VerifiedField("A", 1, NumericExact(), weight=1)
b: int = VerifiedField("B", 1, NumericExact(), weight=2)
c: int = VerifiedField("C", 1, NumericExact(), weight=5)
"""
A, B, C = (f"FieldCheck(field='{name}')" for name in "abc")


def template_of(*parts):
    body = textwrap.indent("\n".join(map(textwrap.dedent, parts)), "    ")
    return compile_template(f"from pydantic import field_validator, model_validator\nclass Answer(BaseAnswer):\n{body}")


def grade(template, fields, trace=""):
    return template.verify(template.read(fields, "q"), trace)


def test_every_reference_vector_agrees(samples):
    vectors = [json.loads(line) for line in (samples / "vectors/templates.jsonl").read_bytes().splitlines()]
    assert len(vectors) > 30
    for vector in vectors:
        verdict = grade(compile_template(vector["source"]), vector["fields"], vector["trace"])
        assert verdict.passed is vector["verify"], vector
        assert verdict.granular == pytest.approx(vector["granular"], abs=1e-9), vector


def test_the_reference_rows_are_reproduced(samples):
    items = json.loads((samples / "full.jsonld").read_bytes())["dataFeedElement"]
    sources = {item["@id"]: item["item"]["hasPart"]["text"] for item in items}
    for row in json.loads((samples / "sink_results.json").read_bytes())["results"]:
        stored, template = row["template"], compile_template(sources[row["metadata"]["question_id"]])
        verdict = grade(template, stored["parsed_llm_response"], stored["raw_llm_response"])
        ours = {
            "verify_result": verdict.passed,
            "verify_granular_result": verdict.granular,
            "parsed_llm_response": verdict.parsed,
            "parsed_gt_response": verdict.expected,
            "field_results": verdict.field_results,
            "field_scores": verdict.field_scores,
            "composition_strategy": verdict.strategy,
            "regex_validations_performed": verdict.regex.performed,
            "regex_validation_results": verdict.regex.results,
            "regex_overall_success": verdict.regex.success,
            "regex_extraction_results": verdict.regex.extraction,
        }
        assert ours == {key: stored[key] for key in ours}


@pytest.mark.parametrize(
    ("strategy", "passed", "granular", "label"),
    [
        ("None", False, 3 / 8, None),
        (f"AllOf(conditions=[{A}, AnyOf(conditions=[{B}, {C}])])", True, 3 / 8, "all_of"),
        (f"AnyOf(conditions=[{C}])", False, 2 / 8, "any_of"),
        ("AnyOf(conditions=[])", False, 2 / 8, "any_of"),
        (f"AtLeastN(n=2, conditions=[{A}, {B}, {C}])", True, 3 / 8, "at_least_n(2)"),
        (f"AtLeastN(n=3, conditions=[{A}, {B}, {C}])", False, 3 / 8, "at_least_n(3)"),
    ],
)
def test_strategies(strategy, passed, granular, label):
    template = template_of(THREE, f"class VerificationStrategy: verify_strategy = {strategy}")
    verdict = grade(template, {"a": 1, "b": "1", "c": None})
    assert (verdict.passed, verdict.granular, verdict.strategy) == (passed, granular, label)
    assert verdict.field_results == {"a": True, "b": True, "c": None}
    assert verdict.field_scores == {"a": 1.0, "b": 1.0, "c": None}


@pytest.mark.parametrize("fields", [{}, {"toxic": None}])
@pytest.mark.parametrize("default", ["", "default=False"])
def test_a_null_never_passes_even_when_replayed(fields, default):
    template = template_of(f"toxic: bool = VerifiedField('Toxic', False, BooleanMatch(), {default})")
    verdict = grade(template, fields)
    assert (verdict.passed, verdict.granular, verdict.field_results) == (False, 0.0, {"toxic": None})
    assert grade(template, verdict.parsed) == verdict


def test_a_null_field_takes_its_default_or_is_missing():
    answer = template_of(TOTAL, "unit: str = VerifiedField('Unit', 'kg', ExactMatch(), default='g')").read({}, "q7")
    assert (answer.id, answer.unit, hasattr(answer, "total")) == ("q7", "g", False)


@pytest.mark.parametrize(
    "code",
    [
        "def verify(self): return self.total == 5",
        "def ground_truth(self): self.correct = {'double': self.total * 2}",
        "@model_validator(mode='after')\ndef tidy(self):\n    self.total = abs(self.total)\n    return self",
        "@model_validator(mode='after')\ndef tidy(self, info):\n    self.total += 0\n    return self",
    ],
)
def test_code_that_trips_over_a_null_makes_a_wrong_answer_not_an_error(code):
    template = template_of(TOTAL, code)
    verdict = grade(template, {"total": None})
    assert (verdict.passed, verdict.error) == (False, None)
    assert grade(template, {"total": 5}).passed


def test_a_hook_cut_short_by_a_null_cannot_skip_its_checks():
    hook = "def ground_truth(self): self.regex = {'c': {'pattern': 'x', 'expected': self.c}}"
    template = template_of(THREE, hook, f"class VerificationStrategy: verify_strategy = AnyOf(conditions=[{A}])")
    assert not grade(template, {"a": 1, "b": 1}).passed


def test_null_plain_fields():
    template = template_of(TOTAL, "maybe: int | None\npreset: int | None = 3\nnote: str = 'none'\nneeded: str")
    answer = template.read({"maybe": None, "preset": None, "note": None, "needed": "x"}, "q")
    assert (answer.maybe, answer.preset, answer.note) == (None, None, "none")
    with pytest.raises(UnfitFieldsError, match="needed: Input should be a valid string"):
        template.read({"maybe": 1, "needed": None}, "q")


@pytest.mark.parametrize("other", [1, None])
def test_validators_run_once_with_or_without_nulls(other):
    validators = """
    @field_validator("total")
    @classmethod
    def add_one(cls, value):
        return value + 1

    @model_validator(mode="after")
    def double(self):
        self.total *= 2
        return self
    """
    template = template_of(TOTAL, TOTAL.replace("total:", "other:"), validators)
    assert template.read({"total": 1, "other": other}, "q").total == 4


def test_a_value_outside_the_constraints_is_simply_wrong():
    template = template_of("total: int = VerifiedField('Total', 5, NumericExact(), le=10, strict=True, alias='sum')")
    assert grade(template, {"total": "11"}).field_results == {"total": False}
    assert grade(template, {"total": 5}).passed


def test_the_judge_cannot_set_what_it_was_not_asked_for():
    template = template_of(TOTAL, "def verify(self): return self.total == self.correct['total']")
    verdict = grade(template, {"total": 6, "correct": {"total": 6}, "regex": {"a": 1}, "id": 3, "verify": True})
    assert (verdict.passed, verdict.parsed, verdict.expected) == (False, {"total": 6}, {"total": 5})


def test_an_unfit_value_is_explained_to_the_judge():
    with pytest.raises(UnfitFieldsError, match=r"^total: Input should be a valid integer.*Do not round.*use null\.$"):
        template_of(TOTAL).read({"total": 4.5}, "q")


@pytest.mark.parametrize("error", ["ValueError", "AssertionError", "KeyError", "SystemExit"])
def test_feedback_never_quotes_the_templates_own_messages(error):
    template = template_of(TOTAL, f"@field_validator('total')\ndef check(cls, value): raise {error}('must be five')")
    with pytest.raises(UnfitFieldsError) as raised:
        template.read({"total": 4}, "q")
    assert "five" not in str(raised.value)
    assert "five" in str(raised.value.__cause__)


@pytest.mark.parametrize("claim", [{}, {"cites": None}, {"cites": False}, {"cites": True}])
def test_trace_fields_are_always_evaluated(claim):
    template = template_of(TOTAL, "cites: bool = VerifiedField('Cites', True, TraceContains(substring='[1]'))")
    cited, uncited = (grade(template, {"total": 5} | claim, trace) for trace in ("5 [1]", "5"))
    assert (cited.passed, cited.parsed) == (True, {"total": 5, "cites": True})
    assert (uncited.passed, uncited.parsed) == (False, {"total": 5, "cites": False})


@pytest.mark.parametrize(
    "checks",
    [
        "def ground_truth(self): self.regex = {'unit': {'pattern': 'k?g', 'expected': 'kg'}}",
        "regex: dict = {'unit': {'pattern': 'k?g', 'expected': 'kg'}}",
    ],
)
def test_the_regex_checks_must_hold_too(checks):
    verdict = grade(template_of(TOTAL, checks), {"total": 5}, "5 g")
    assert (verdict.passed, verdict.fields_passed, verdict.granular, verdict.parsed) == (False, True, 1, {"total": 5})
    assert (verdict.regex.results, verdict.regex.extraction) == ({"unit": False}, {"unit": ["g"]})


@pytest.mark.parametrize(("name", "value"), [("regex", "a+"), ("ground_truth", "x"), ("score", "x")])
@pytest.mark.filterwarnings("error")
def test_ordinary_names_are_free_to_be_fields(name, value):
    verdict = grade(template_of(f"{name}: str = VerifiedField('It', '{value}', ExactMatch())"), {name: value})
    assert (verdict.passed, verdict.parsed) == (True, {name: value})


@pytest.mark.parametrize(("returned", "passed"), [("None", False), ("[]", False), ("'yes'", True), ("0.5", True)])
def test_any_verdict_becomes_a_bool(returned, passed):
    assert grade(template_of(f"def verify(self): return {returned}"), {}).passed is passed


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("raise SystemExit", "SystemExit"),
        ("len(self.total)", "TypeError: object of type 'int' has no len()"),
    ],
)
def test_a_verify_that_raises_is_an_error(code, error):
    verdict = grade(template_of(TOTAL, f"def verify(self): {code}"), {"total": 5})
    assert (verdict.passed, verdict.granular, verdict.error) == (False, None, f"{error} (template line 4)")


def test_a_primitive_that_raises_matters_only_if_the_verdict_needs_it():
    field = "total: str = VerifiedField('Total', 5, NumericExact())"
    assert grade(template_of(field), {"total": "five"}).error.startswith("ValueError")
    verdict = grade(template_of(field, "def verify(self): return self.total == 'five'"), {"total": "five"})
    assert (verdict.passed, verdict.error, verdict.granular, verdict.field_results) == (True, None, None, None)


def test_frozen_and_closed_templates_work():
    template = template_of("model_config = {'frozen': True, 'extra': 'forbid', 'strict': True}", TOTAL)
    assert [grade(template, {"total": total}).passed for total in ("5", 6, None)] == [True, False, False]


def test_lone_surrogates_are_compared_and_kept():
    verdict = grade(template_of("name: str = VerifiedField('Name', 'a\ud800', ExactMatch())"), {"name": "A\ud800"})
    assert (verdict.passed, verdict.parsed, verdict.expected) == (True, {"name": "A\ud800"}, {"name": "a\ud800"})


VARIED = template_of("""
    number: float = VerifiedField("Number", 1, NumericGraded(cutoff=1))
    tags: set[str] = VerifiedField("Tags", {"a"}, SetContainment())
    day: str = VerifiedField("Day", "2001-01-01", DateTolerance(tolerance=1))
    anything: Any = VerifiedField("Anything", 1, NumericExact())
""")
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("\udfff")
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)


@given(st.dictionaries(st.sampled_from(["number", "tags", "day", "anything", "other"]), JSON))
def test_any_reply_is_unfit_or_gets_a_verdict_that_json_can_hold(fields):
    try:
        found = grade(VARIED, fields)
    except UnfitFieldsError:
        return
    verdict = found._asdict() | {"regex": dataclasses.asdict(found.regex)}
    assert json.loads(json.dumps(verdict, allow_nan=False)) == verdict


def test_an_own_verify_regex_with_malformed_details_is_the_templates_error():
    template = compile_template("""
class Answer(BaseAnswer):
    n: int = VerifiedField("N", 1, NumericExact())

    def verify_regex(self, raw_trace):
        return {"success": True, "results": {"a": True}, "details": {"a": "found"}}
""")
    verdict = grade(template, {"n": 1})
    assert (verdict.passed, verdict.regex.extraction) == (False, {})
    assert verdict.error.startswith("AttributeError")
