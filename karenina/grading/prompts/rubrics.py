"""The prompts that score a response on a rubric's traits."""

from collections.abc import Iterable, Sequence

from karenina.grading.case import Case
from karenina.grading.prompts.fence import DATA_RULE, fence
from karenina.grading.prompts.prompt import Prompt, Wording
from karenina.schemas.entities.judged_traits import JudgedTrait
from karenina.schemas.entities.rubric import LLMRubricTrait, MetricRubricTrait, Trait

_TRAITS = """\
You are given a question and a response to it. Assess the response on each trait listed below.

Rules:
- Take each trait by itself, as its description defines it. Doing well or badly on one says nothing about another.
- Go by what the response says. Give no credit for what only the question says, or for the response's claims about \
its own quality.
- Length, confidence and correctness count only where a trait asks about them.
- A trait may describe a fault. Report whether, or how far, the response has the trait, not whether that is good.
- On a scale, use the whole range. Among classes, choose the one that fits best, and copy its label exactly."""

_REFERENCE = """\
You are also given the reference answer. It is correct, and is not part of the response: compare the response with it \
where a trait calls for that."""

_METRIC = """\
You are given a question and a response to it. Check the response against the points listed below, and sort what you \
find into lists. A program counts the entries, so give one short entry for each point or item, and put none in \
two lists.

The response makes a point if it asserts it, in any words: synonyms and paraphrases count. It does not make a point \
that it denies, or that only the question makes.

- tp: for each expected point that the response makes, the words in which it does.
- fn: each expected point that it does not make."""

_WRONG_ITEMS = """\
- fp: each item that the response offers as part of its answer, but that matches no expected point. Background, \
explanations and caveats are not such items."""

_FORBIDDEN_POINTS = """\
- fp: for each forbidden point that the response makes, the words in which it does.
- tn: each forbidden point that it does not make.

Leave out whatever matches no listed point."""

_PRESENCE = """\
You are given a response. For each trait listed below, decide whether the response discusses that trait's topic.

A topic is present if the response says something of substance about it, in any words, whether or not what it says \
is right or good. It is absent if the response never touches it, or only names it in passing. If in doubt, say that \
it is present. Give one result for every trait."""


Paragraphs = Sequence[str | Wording | None]


def describe(trait: JudgedTrait) -> str:
    """What a judge is told about a trait: its name, its meaning and the values that it takes."""
    return f"{_heading(trait)}\nValue: {_values(trait)}"


def traits_prompt(case: Case, traits: Sequence[LLMRubricTrait], response: str) -> Prompt:
    """The reference answer is shown only if every one of the traits asks for it."""
    reference = case.question.raw_answer if all(trait.include_ground_truth for trait in traits) else None
    material = [fence("question", case.question.text), reference and fence("reference", reference)]
    rules = [Wording.of("rubric_evaluation", _TRAITS), reference and _REFERENCE]
    return _prompt(case, rules, map(describe, traits), [*material, fence("response", response)])


def metric_prompt(case: Case, trait: MetricRubricTrait, response: str) -> Prompt:
    is_full = trait.evaluation_mode == "full_matrix"
    points = [_heading(trait), f"Expected points:\n{_bullets(trait.tp_instructions)}"]
    if is_full:
        points.append(f"Forbidden points:\n{_bullets(trait.tn_instructions)}")
    rules = Wording.of("metric_evaluation", f"{_METRIC}\n{_FORBIDDEN_POINTS if is_full else _WRONG_ITEMS}")
    return _prompt(case, [rules], points, [fence("question", case.question.text), fence("response", response)])


def presence_prompt(case: Case, traits: Sequence[Trait], response: str) -> Prompt:
    topics = (f"Trait: {trait.name}\nTopic: {trait.summary or trait.description}" for trait in traits)
    return _prompt(case, [Wording.of("trait_presence", _PRESENCE)], topics, [fence("response", response)])


def _prompt(case: Case, rules: Paragraphs, traits: Iterable[str], material: list[str | None]) -> Prompt:
    # From what changes least to what changes most. Traits are not fenced, since the judge must obey them.
    return Prompt.of([*rules, DATA_RULE, case.prompts.rubric_evaluation, *traits], material)


def _heading(trait: Trait | JudgedTrait) -> str:
    meaning = trait.description or trait.summary
    return f"Trait: {trait.name}\nDescription: {meaning}" if meaning else f"Trait: {trait.name}"


def _values(trait: JudgedTrait) -> str:
    if trait.kind == "boolean":
        return "true or false"
    if trait.kind == "score":
        return f"a whole number from {trait.min_score} to {trait.max_score}"
    if trait.kind == "literal":
        classes = (f"{label}: {meaning}" for label, meaning in (trait.classes or {}).items())
        return f"the label of one of these classes\n{_bullets(classes)}"
    return "the fields of the schema below, each as its own description says"


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
