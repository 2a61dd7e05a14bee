import hashlib
import random

import pytest
from pydantic import ValidationError

from karenina.encoding import md5_hex
from karenina.schemas.config import FewShotConfig

POOL = [{"question": f"{n}?", "answer": str(n)} for n in range(6)]
SHARED = [{"question": "Shared?", "answer": "g"}]


def chosen(own=None, pool=POOL, **settings):
    config = FewShotConfig(global_examples=SHARED, question_configs={"q": own} if own else {}, **settings)
    return "".join(example["answer"] for example in config.resolve_examples("q", pool))


@pytest.mark.parametrize(
    ("source", "expected"), [("both", "012345g"), ("question_pool", "012345"), ("global", "g"), ("disabled", "")]
)
def test_sources(source, expected):
    assert chosen(source=source) == expected


def test_a_question_may_have_no_pool():
    assert chosen(pool=None, pool_mode="k-shot") == "g"


def test_k_shot_is_seeded_by_the_question_id():
    seed = int.from_bytes(hashlib.md5(b"q").digest()) % 2**31
    assert chosen(pool_mode="k-shot") == "".join(random.Random(seed).sample("012345", 3)) + "g"


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"mode": "all"}, "012345g"),
        ({"k": 6}, "012345g"),
        ({"k": 0}, "g"),
        ({"mode": "custom"}, "g"),
        ({"mode": "custom", "selected_examples": [4, md5_hex("1?"), 99, -1, "unknown"]}, "41g"),
        ({"mode": "custom", "selected_examples": [4, 5, 0], "excluded_examples": [0]}, "45g"),
        ({"excluded_examples": [0, 1, md5_hex("5?")]}, "234g"),
    ],
)
def test_a_question_overrides_the_run_and_indexes_its_pool(own, expected):
    assert chosen(own, pool_mode="k-shot") == expected


def test_an_example_needs_both_parts():
    with pytest.raises(ValidationError, match='"question" and "answer"'):
        FewShotConfig(global_examples=[{"question": "Why?"}])
