"""Putting the rows of several files together, so that none counts twice and no two experiments are mixed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from karenina.analysis.facts import Fact, facts_in
from karenina.analysis.sources import Source
from karenina.exceptions import InputError
from karenina.schemas.problems import some_of
from karenina.schemas.results import Outcome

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
    untried = _untried(sources, facts)
    if not facts and not untried:
        raise InputError(
            f"{', '.join(source.name for source in sources)}: holds no rows, so there is nothing to report"
        )
    notes = list(_tell_runs_apart(sources, facts))
    kept: dict[tuple[str, str, int, str], Fact] = {}
    for fact in facts:
        key = (*fact.unit, fact.judge)
        if fact.outcome is not Outcome.PENDING or key not in kept:
            kept[key] = fact
    if repeats := len(facts) - len(kept):
        notes.append(f"Where a judge graded the same answer twice, only the later row counts. Left out: {repeats:,}.")
    facts = list(kept.values())
    return Pool(sources, facts, untried, [*notes, *_edited_questions(facts)])


def _untried(sources: Sequence[Source], facts: list[Fact]) -> dict[tuple[str, str], int]:
    """A later file that has the same pair of models may well have finished those triples."""
    last = {(fact.answerer, fact.judge): fact.source for fact in facts}
    return {
        pair: item.count
        for number, source in enumerate(sources)
        for item in source.untried
        if last.get(pair := (item.answering.display_string, item.parsing.display_string), 0) <= number
    }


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


def _edited_questions(facts: list[Fact]) -> Iterator[str]:
    versions: dict[str, tuple[str, str]] = {}
    edited: dict[str, None] = {}
    for question in (fact.question for fact in facts):
        version = question.text, question.template_id
        if versions.setdefault(question.id, version) != version:
            edited[question.id] = None
    if edited:
        yield f"Not all rows have the same text and template for {some_of(edited)}, so they may not be comparable."
