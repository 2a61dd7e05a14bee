"""Putting the rows of several files together, so that none counts twice and no two experiments are mixed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from karenina.analysis.facts import Fact, Question, facts_in
from karenina.analysis.sources import Source
from karenina.display import counted
from karenina.exceptions import InputError
from karenina.schemas.problems import some_of
from karenina.schemas.results import Outcome
from karenina.schemas.results.contents import traits_without_scores

_Run = tuple[int, str | None]
_Answers = dict[tuple[str, int], int]


@dataclass(frozen=True)
class Pool:
    sources: Sequence[Source]
    facts: list[Fact]
    untried: dict[tuple[str, str], int]
    """The triples without a row, by answerer and judge."""
    notes: list[str]


def pool(sources: Sequence[Source]) -> Pool:
    facts = [fact for number, source in enumerate(sources) for fact in facts_in(source, number)]
    notes = list(_tell_questions_apart(sources, facts))
    untried = _untried(sources, facts)
    if not facts and not untried:
        raise InputError(
            f"{', '.join(source.name for source in sources)}: holds no rows, so there is nothing to report"
        )
    notes += _tell_runs_apart(sources, facts)
    kept: dict[tuple[str, str, int, str], Fact] = {}
    flips = 0
    for fact in facts:
        if (other := kept.setdefault(key := (*fact.unit, fact.judge), fact)) is not fact:
            flips += other.is_scored and fact.is_scored and other.passed != fact.passed
            older, kept[key] = sorted([other, fact], key=_worth)
            kept[key].traits = _traits_of_both(older, kept[key])
    if flips:
        notes.append(f"A judge's verdicts on the same answer differ in {counted(flips, 'case')}. The newer row counts.")
    facts = list(kept.values())
    return Pool(sources, facts, untried, [*notes, *_edited_templates(facts)])


def _worth(fact: Fact) -> tuple[bool, bool, str]:
    """Of two rows of one triple, the one that counts is final, then has a verdict, then is the newer."""
    return fact.outcome is not Outcome.PENDING, fact.is_rated, fact.timestamp


def _traits_of_both(older: Fact, newer: Fact) -> dict[str, bool | float | str | None]:
    """A score is kept even if the other row failed to get one."""
    old, new = older.traits or {}, newer.traits or {}
    scores = {name: score for traits in (old, new) for name, score in traits.items() if score is not None}
    return dict.fromkeys(traits_without_scores({**old, **new}, scores)) | scores


def _untried(sources: Sequence[Source], facts: list[Fact]) -> dict[tuple[str, str], int]:
    """Another file may have finished them: one that has more of the same models' rows, on the same questions."""
    if not any(source.untried for source in sources):
        return {}
    rows = Counter((fact.source, fact.answerer, fact.judge) for fact in facts)
    questions: dict[int, set[str]] = defaultdict(set)
    for fact in facts:
        questions[fact.source].add(fact.question.id)
    found = {}
    for number, source in enumerate(sources):
        wider = [other for other in range(len(sources)) if set() < questions[number] <= questions[other]]
        for item in source.untried:
            pair = item.answering.display_string, item.parsing.display_string
            since = max((rows[other, *pair] - rows[number, *pair] for other in wider), default=0)
            found[pair] = max(0, item.count - since)
    return found


def _tell_questions_apart(sources: Sequence[Source], facts: list[Fact]) -> Iterator[str]:
    """Two sheets that are both numbered from 1 share their ids, but not their questions."""
    texts: dict[str, str] = {}
    renamed: dict[tuple[str, str], Question] = {}
    for fact in facts:
        question = fact.question
        if texts.setdefault(question.id, question.text) != question.text:
            own = replace(question, id=f"{question.id} [{sources[fact.source].name}]")
            fact.question = renamed.setdefault((question.id, question.text), own)
    if renamed:
        ids = dict.fromkeys(question for question, _ in renamed)
        yield f"The ids {some_of(ids)} stand for different questions in different files, which are counted apart."


def _tell_runs_apart(sources: Sequence[Source], facts: list[Fact]) -> Iterator[str]:
    """Rename an answerer that gave other answers in another run: it may have had another prompt or temperature."""
    runs: dict[str, dict[_Run, list[Fact]]] = defaultdict(lambda: defaultdict(list))
    for fact in facts:
        runs[fact.answerer][fact.source, fact.run].append(fact)
    for answerer, own in runs.items():
        if len(own) < 2 or len(groups := _groups(own)) < 2:
            continue
        are_in_one_file = len({group[0][0] for group in groups}) < len(groups)
        for group in groups:
            source, run = group[0]
            name = f"{answerer} [{sources[source].name}{f': {run}' if are_in_one_file else ''}]"
            for fact in (fact for member in group for fact in own[member]):
                fact.answerer = name
        yield f"{answerer} answered the same questions in {len(groups)} runs, which are reported apart."


def _groups(runs: dict[_Run, list[Fact]]) -> list[list[_Run]]:
    groups: list[tuple[list[_Run], _Answers]] = []
    for run, facts in runs.items():
        answers = {
            (f.question.id, f.replicate): f.answer for f in facts if f.answer and f.outcome is not Outcome.PENDING
        }
        for members, known in groups:
            if all(known.get(unit, answer) == answer for unit, answer in answers.items()):
                members.append(run)
                known.update(answers)
                break
        else:
            groups.append(([run], answers))
    return [members for members, _ in groups]


def _edited_templates(facts: list[Fact]) -> Iterator[str]:
    templates: dict[str, str] = {}
    questions = (fact.question for fact in facts)
    if edited := dict.fromkeys(q.id for q in questions if templates.setdefault(q.id, q.template_id) != q.template_id):
        yield f"Not all rows were checked by the same template for {some_of(edited)}, so they may not be comparable."
