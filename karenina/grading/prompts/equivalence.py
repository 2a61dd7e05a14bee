"""The prompt that asks whether values that failed their check still mean the same as the expected ones."""

from karenina.grading.prompts.fence import DATA_RULE, fence
from karenina.grading.prompts.prompt import Prompt

_EQUIVALENCE = f"""\
You are given a question, the expected answer, and the answer that was found in a response, both as JSON. A program \
compared them and found a difference. Decide whether they are equivalent: whether, as answers to this question, they \
mean the same.

They are equivalent only if every expected value is matched by one that differs in form alone: in spelling, wording or \
notation, or as a synonym or abbreviation. They are not if a value is null or missing, is more or less specific in a \
way that matters, is negated, or is another number, date or thing, however alike it looks. Take the expected answer as \
right, and do not answer the question yourself. If in doubt, they are not equivalent.

{DATA_RULE}"""


def equivalence_prompt(question: str, expected: str, found: str) -> Prompt:
    return Prompt.of([_EQUIVALENCE], [fence("question", question), fence("expected", expected), fence("found", found)])
