"""All that can be concluded from one or more runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from karenina.analysis.comparisons import Comparison, comparisons_of
from karenina.analysis.contrasts import Agreement, Suspect, agreement_of, suspects_of
from karenina.analysis.facts import Fact
from karenina.analysis.pooling import Pool, pool
from karenina.analysis.ranges import Marks
from karenina.analysis.scores import (
    KeywordScore,
    ModelUsage,
    Score,
    Unanswered,
    keyword_scores,
    score_of,
    unanswered_of,
    usage_of,
)
from karenina.analysis.sources import Source
from karenina.analysis.traits import TraitScore, trait_scores
from karenina.display import counted
from karenina.schemas.problems import some_of
from karenina.schemas.results.contents import traits_without_scores
from karenina.storage import files


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """Rates and differences are fractions. Models are named by their display strings."""

    rows: int
    questions: int
    notes: list[str]
    scores: list[Score]
    comparisons: list[Comparison]
    agreement: list[Agreement]
    keywords: list[KeywordScore]
    traits: list[TraitScore]
    usage: list[ModelUsage]
    failed_by_all: list[Suspect]
    labels: dict[str, str]
    """A shorter name for each model."""
    pool: Pool = field(compare=False)
    unanswered: list[Unanswered] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """What `karenina report --json` prints."""
        parts = {part.name: getattr(self, part.name) for part in fields(self) if part.name != "pool"}
        tables = {name: part for name, part in parts.items() if isinstance(part, list) and name != "notes"}
        return parts | {name: list(map(asdict, table)) for name, table in tables.items()}

    def to_html(self, location: files.Location) -> None:
        """Write the report to a path or URL, as one page that works offline."""
        from karenina.analysis.html.destination import check_destination
        from karenina.analysis.html.page import page_of

        check_destination(location, [source.name for source in self.pool.sources])
        files.write_bytes(location, page_of(self))

    def __repr__(self) -> str:
        heading = f"<Report: {self.rows:,} rows, {self.questions:,} questions>"
        return "\n".join([heading, *(comparison.conclusion for comparison in self.comparisons)])


def build_report(sources: Sequence[Source]) -> Report:
    return report_on(pool(sources))


def report_on(pooled: Pool) -> Report:
    pairs = _by_pair(pooled)
    marks = _marks(pooled, pairs)
    labels = _labels(name for pair in pairs for name in pair)
    scores = [score_of(*pair, facts, marks[pair], pooled.untried.get(pair, 0)) for pair, facts in pairs.items()]
    comparisons = list(_comparisons(marks, labels))
    traits = list(trait_scores(pairs, pooled.untried))
    return Report(
        rows=len(pooled.facts),
        questions=len({fact.question.id for fact in pooled.facts}),
        notes=[*pooled.notes, *_caveats(scores, comparisons, traits)],
        scores=scores,
        comparisons=comparisons,
        agreement=list(agreement_of(pooled.facts)),
        keywords=[
            score for pair, facts in pairs.items() for score in keyword_scores(*pair, facts, marks[pair].untried)
        ],
        traits=traits,
        usage=list(usage_of(pooled.facts)),
        failed_by_all=suspects_of(pooled.facts, marks),
        labels=labels,
        pool=pooled,
        unanswered=list(unanswered_of(pooled.facts)),
    )


def _by_pair(pooled: Pool) -> dict[tuple[str, str], list[Fact]]:
    pairs: dict[tuple[str, str], list[Fact]] = defaultdict(list)
    for fact in pooled.facts:
        pairs[fact.answerer, fact.judge].append(fact)
    every = [*pairs, *pooled.untried]
    answerers = list(dict.fromkeys(answerer for answerer, _ in every))
    return {pair: pairs[pair] for pair in sorted(every, key=lambda pair: answerers.index(pair[0]))}


def _marks(pooled: Pool, pairs: dict[tuple[str, str], list[Fact]]) -> dict[tuple[str, str], Marks]:
    """A triple without a row is taken to be like the rows that there are: its models' own, or else anyone's."""
    replicates = max((fact.replicate for fact in pooled.facts), default=1)
    marks = {}
    for pair, facts in pairs.items():
        is_rated = not pooled.facts or any(fact.is_rated for fact in facts or pooled.facts)
        marks[pair] = Marks.of(facts, pooled.untried.get(pair, 0) if is_rated else 0, replicates)
    return marks


def _labels(names: Iterable[str]) -> dict[str, str]:
    """Each name less its interface and the command line's default id, unless only those tell two apart."""
    short = {name: re.sub(r" \((answering|parsing)-1\)", "", name.partition(":")[2]) for name in names}
    uses = Counter(short.values())
    return {name: label if uses[label] == 1 else name for name, label in short.items()}


def _comparisons(marks: dict[tuple[str, str], Marks], labels: dict[str, str]) -> Iterator[Comparison]:
    for judge in dict.fromkeys(judge for _, judge in marks):
        yield from comparisons_of(judge, {pair[0]: found for pair, found in marks.items() if pair[1] == judge}, labels)


def _caveats(scores: list[Score], comparisons: list[Comparison], traits: list[TraitScore]) -> Iterator[str]:
    if pending := sum(score.pending for score in scores):
        yield f"The run is not finished, so these figures may change. Pending triples: {pending:,}."
    if unscored := sum(score.unscored for score in scores):
        left_out = counted(unscored, "row")
        yield f"The figures leave out {left_out} that could not be scored."
    scored = {score.trait for score in traits if score.scored}
    if never := traits_without_scores(dict.fromkeys(score.trait for score in traits), scored):
        yield f"No row has a score for {some_of(never)}. The rows' warnings say why."
    if not comparisons and len({score.answerer for score in scores if score.scored}) > 1:
        yield "No answerers are compared: no two have a question that the same judge scored."
