import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.cli.job import positions
from karenina.exceptions import InputError


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9)), min_size=1), st.sampled_from([",", " , ", ",,"]))
def test_ranges_are_inclusive_and_may_overlap(spans, comma):
    text = comma.join(f"{first}-{first + more}" if more else str(first) for first, more in spans)
    assert positions(text, 40) == sorted({first + step for first, more in spans for step in range(more + 1)})


@pytest.mark.parametrize("text", ["", ",", "-1", "3-1", "5", "0-99999999999999999999", "1.5", "a", "1-2-3", "٣"])
def test_bad_positions_are_named(text):
    with pytest.raises(InputError, match="--questions"):
        positions(text, 5)


def test_repeated_ranges_are_not_walked_again():
    assert positions("0-199999," * 10_000, 200_000) == list(range(200_000))
