import contextvars
import json
import math
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.schemas import entities, primitives
from karenina.schemas import primitives as p
from karenina.schemas.primitives.comparisons import text_similarity


def test_every_reference_vector_agrees(samples):
    vectors = [json.loads(line) for line in (samples / "vectors/primitives.jsonl").read_bytes().splitlines()]
    assert len(vectors) > 250
    for vector in vectors:
        primitive = getattr(p, vector["primitive"])(**vector["args"])
        if isinstance(primitive, p.TracePrimitive):
            assert primitive.check_trace(vector["extracted"]) is vector["result"], vector
            continue
        pair = vector["extracted"], vector["expected"]
        assert primitive.check(*pair) is vector["result"], vector
        assert primitive.score(*pair) == pytest.approx(vector.get("score", float(vector["result"])), abs=1e-9), vector


@pytest.mark.parametrize(
    ("primitive", "expected", "passing", "failing"),
    [
        (p.BooleanMatch(), False, [False, 0, "", "false", " No ", "0"], [True, "yes", None]),
        (p.BooleanMatch(), "False", [False], [True]),
        (p.BooleanMatch(), None, [None], [False]),
        (p.LiteralMatch(), 2, [2, 2.0], ["2"]),
        (p.ExactMatch(), "Oslo", [" OSLO\n"], ["Oslo.", "\ud800"]),
        (p.ExactMatch(normalize=["remove_punctuation", "collapse_whitespace"]), "a b", ["a - b!"], ["A b"]),
        (p.ExactMatch(normalize=["lowercase", {"mapping": {"uk": "britain"}}]), "Britain", ["UK"], ["the UK"]),
        (p.ContainsAny(substrings=["Fe", "iron"]), None, ["cast iron"], ["IRON"]),
        (p.ContainsAll(substrings=["Na", "Cl"], normalize=["lowercase"]), None, ["nacl"], ["NaOH"]),
        (p.RegexMatch(pattern="^b", flags=["I", "MULTILINE", "compile"]), None, ["a\nB"], ["ab"]),
        (p.NumericExact(), 12, ["12.0", 12], [12.000001]),
        (p.NumericTolerance(tolerance=0.25), -8, [-10, -6], [-10.5, 8]),
        (p.NumericTolerance(tolerance=9), 0, [0], [1e-9]),
        (p.NumericTolerance(tolerance=1, mode="absolute"), 0, [-1, 1], [1.5]),
        (p.NumericRange(min=0, max=2, exclusive_max=True), None, [0, 1.9], [2, -1, math.nan]),
        (p.NumericMinimum(exclusive=True), 3, [4], [3]),
        (p.NumericMaximum(), 3, [3, -9], [3.1]),
        (p.SetContainment(), [1, 2], [[2, 1, 1]], [[1]]),
        (p.SetContainment(mode="subset"), [1, 2], [[], [1]], [[3]]),
        (p.SetContainment(mode="superset"), [1, 2], [[1, 2, 3]], [[1]]),
        (p.SetContainment(mode="overlap", min_overlap=2), [1, 2, 3], [[1, 3, 9]], [[1, 1]]),
        (p.OrderedMatch(), ["do", "re"], [["Do ", "RE"]], [["re", "do"], ["do"]]),
        (p.DateMatch(), "1969-07-20", ["July 20, 1969 20:17", date(1969, 7, 20)], ["20 July", "moon day", "9" * 40]),
        (p.DateMatch(format="%d.%m.%Y"), "02.01.2000", ["2.1.2000"], ["2000-01-02"]),
        (p.DateTolerance(tolerance=1, unit="hours"), "2001-01-01", ["2001-01-01 01:00"], ["2001-01-01 00:00Z", "?"]),
        (p.DateRange(min="2001", max=date(2001, 6, 1)), None, ["2001-01-01"], ["2001-06-01 00:01", "2001-02-01 0:00Z"]),
    ],
)
def test_what_passes(primitive, expected, passing, failing):
    assert [value for value in [*passing, *failing] if primitive.check(value, expected)] == passing


def test_missing_date_parts_do_not_come_from_today():
    assert p.DateMatch().check("1848", "1848-01-01")
    assert p.DateMatch().check("May 1848", "1848-05-01")
    assert p.DateMatch().check("February 29", "29 Feb")
    assert not p.DateMatch().check("January 1", f"{date.today().year}-01-01")


@given(st.text("0123456789-/:.+ TZMarchpm,e", max_size=25) | st.text())
@pytest.mark.filterwarnings("ignore::dateutil.parser.UnknownTimezoneWarning")
def test_any_text_gets_a_date_verdict(text):
    for primitive in (p.DateMatch(), p.DateTolerance(tolerance=1), p.DateRange(min="2000-01-01T00:00Z")):
        assert primitive.check(text, "2020-01-01T00:00Z") in (True, False)


@pytest.mark.parametrize(
    ("primitive", "outcomes"),
    [
        (p.NumericGraded(cutoff=0.5), {10: (True, 1), 12.5: (True, 0.5), 16: (False, 0)}),
        (p.NumericGraded(cutoff=4, full_credit=0, mode="absolute", decay="quadratic"), {12: (False, 0.75)}),
        (p.NumericRangeGraded(min=0, max=4, margin=0.5, mode="relative"), {4: (True, 1), -1: (False, 0.5)}),
        (p.NumericThresholdGraded(direction="min", margin=0.4, exclusive=True), {10: (False, 1), 9: (False, 0.75)}),
    ],
)
def test_graded_credit(primitive, outcomes):
    for value, outcome in (outcomes | {math.nan: (False, 0), -math.inf: (False, 0)}).items():
        assert (primitive.check(value, 10), primitive.score(value, 10)) == outcome


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: p.NumericGraded(cutoff=0), "greater than 0"),
        (lambda: p.NumericGraded(cutoff=1, full_credit=1), "less than cutoff"),
        (lambda: p.NumericRangeGraded(min=1, max=1, margin=1), "less than max"),
        (lambda: p.NumericThresholdGraded(direction="up", margin=1), "'max' or 'min'"),
        (lambda: p.ExactMatch(normalize=["upper"]).check("a", "a"), "Unknown normalizer 'upper'. Use lowercase"),
        (lambda: p.NumericExact().check("twelve", 12), "could not convert"),
    ],
)
def test_misuse_is_a_value_error(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_trace_primitives():
    trace = "One [1] two [2]"
    assert p.TraceRegex(pattern=r"\[\d]", count_min=2).check_trace(trace)
    assert not p.TraceRegex(pattern=r"\[\d]", count_min=3).check_trace(trace)
    assert not p.TraceContains(substring="one").check_trace(trace)
    assert p.TraceLength(min=4, max=4, unit="words").check_trace(trace)
    assert not p.TraceLength(max=4).check_trace(trace)


def test_semantic_match_uses_the_similarity_that_it_is_given():
    context = contextvars.copy_context()
    context.run(text_similarity.set, lambda first, second: 0.85)
    assert context.run(p.SemanticMatch().check, "car", "auto")
    assert not context.run(p.SemanticMatch(threshold=0.9).check, "car", "auto")


def test_every_import_path_gives_the_same_objects():
    from karenina.schemas.entities import composition
    from karenina.schemas.primitives import comparisons, trace

    for module in (composition, comparisons, trace):
        for name in module.__all__:
            assert getattr(module, name) is getattr(entities, name) is getattr(primitives, name)
