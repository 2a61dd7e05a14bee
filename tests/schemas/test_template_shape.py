import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.grading.template import compile_template
from karenina.schemas.entities.answer import shape_of

TEMPLATE = """class Answer(BaseAnswer):
    "Two fields."
    a: int | str | bool | list = VerifiedField(description="A", ground_truth={!r}, verify_with=LiteralMatch())
    b: int = VerifiedField(description="B", verify_with=NumericExact(), ground_truth={!r})
"""
scalars = st.integers() | st.booleans() | st.text() | st.sampled_from(["ground_truth=1,", "x', y='"])


@given(st.lists(st.tuples(scalars | st.lists(scalars, max_size=2), st.integers()), min_size=2, max_size=4))
def test_templates_of_one_shape_keep_their_own_truths(truths):
    templates = [compile_template(TEMPLATE.format(*pair)) for pair in truths]
    # All are read before any is verified, as in a lane.
    answers = [template.read({"a": truths[0][0], "b": None}) for template in templates]
    for template, answer, (a, b) in zip(templates, answers, truths, strict=True):
        verdict = template.verify(answer, "")
        assert verdict.expected == template.ground_truth() == {"a": a, "b": b}
        assert verdict.field_results == {"a": a == truths[0][0], "b": None}


def test_one_shape_is_one_class():
    first, second = (compile_template(TEMPLATE.format(*pair)) for pair in (("x", 1), (["y", 2], -2)))
    assert first.answer_class is second.answer_class


@pytest.mark.parametrize(
    "source",
    [
        TEMPLATE.format(1, 2) + "    def verify(self):\n        return True\n",
        TEMPLATE.format(1, 2) + "    c: int\n",
        TEMPLATE.format(1, 2).replace('"A"', '"say ground_truth=3, please"'),
        TEMPLATE.format(1, 2).replace("ground_truth=1", "ground_truth=1 + 1"),
        TEMPLATE.format(None, 2).replace('"A"', '"say ground_truth=3, please"'),
        "import os\n" + TEMPLATE.format(1, 2),
    ],
)
def test_a_template_that_could_tell_the_difference_has_no_shape(source):
    assert shape_of(source) is None
