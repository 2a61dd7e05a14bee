import hashlib

import pytest

from karenina.schemas.entities.question import IdMaker, Question, question_id


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("text", "slug"),
    [
        ("What is 2 plus 3?", "what-is-2-plus-3"),
        ("Well, is 1.5  BIG?!", "well-is-15--big!"),
        ("Où\test\nÇa", "où\test\nça"),
        ("a." * 60, "a" * 50),
    ],
)
def test_an_id_is_a_slug_and_a_hash(text, slug):
    assert question_id(text) == f"urn:uuid:question-{slug}-{md5(text)[:8]}"


def test_repeats_of_a_text_are_numbered_in_linear_time():
    class Counting(list):
        lookups = 0

        def __contains__(self, item):
            self.lookups += 1
            return super().__contains__(item)

    ids, taken, plain = IdMaker(), Counting(), question_id("Again?")
    for _ in range(200):
        taken.append(ids.unused("Again?", taken))
    assert taken == [plain, *(f"{plain}-{n}" for n in range(1, 200))]
    assert taken.lookups <= 3 * 200


def test_a_question_is_identified_by_its_text():
    question = Question(question="Why?", raw_answer="Because", tags=["logic"])
    assert (question.id, question.keywords) == (md5("Why?"), ["logic"])
    assert Question.model_validate(question.model_dump()) == question


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"question": ""}, "cannot be empty"),
        ({"id": "mine"}, "question_id="),
        ({"few_shot_examples": [{"question": "1 + 1?"}]}, 'needs a "question" and an "answer"'),
    ],
)
def test_an_unusable_question_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        Question(**{"question": "Why?", "raw_answer": "Because"} | fields)
