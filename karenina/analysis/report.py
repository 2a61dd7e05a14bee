"""All that can be concluded from one or more runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from karenina.analysis.contrasts import Agreement, Comparison, Suspect, agreement_of, comparisons_of, suspects_of
from karenina.analysis.facts import Fact
from karenina.analysis.pooling import Pool, pool
from karenina.analysis.scores import (
    KeywordScore,
    ModelUsage,
    Score,
    TraitScore,
    counts_of,
    keyword_scores,
    score_of,
    trait_scores,
    usage_of,
)
from karenina.analysis.sources import Source
from karenina.analysis.statistics import Count
from karenina.display import counted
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
    pooled = pool(sources)
    pairs = _by_pair(pooled)
    counts = {pair: counts_of((f.question.id, f.passed) for f in facts if f.is_scored) for pair, facts in pairs.items()}
    labels = _labels(name for pair in pairs for name in pair)
    scores = [
        score_of(*pair, facts, list(counts[pair].values()), pooled.untried.get(pair, 0))
        for pair, facts in pairs.items()
    ]
    comparisons = list(_comparisons(counts, labels))
    return Report(
        rows=len(pooled.facts),
        questions=len({fact.question.id for fact in pooled.facts}),
        notes=[*pooled.notes, *_caveats(scores, comparisons)],
        scores=scores,
        comparisons=comparisons,
        agreement=list(agreement_of(pooled.facts)),
        keywords=[score for pair, facts in pairs.items() for score in keyword_scores(*pair, facts, counts[pair])],
        traits=[score for pair, facts in pairs.items() for score in trait_scores(*pair, facts)],
        usage=list(usage_of(pooled.facts)),
        failed_by_all=suspects_of(pooled.facts, {answerer for (answerer, _), count in pooled.untried.items() if count}),
        labels=labels,
        pool=pooled,
    )


def _by_pair(pooled: Pool) -> dict[tuple[str, str], list[Fact]]:
    pairs: dict[tuple[str, str], list[Fact]] = defaultdict(list)
    for fact in pooled.facts:
        pairs[fact.answerer, fact.judge].append(fact)
    every = [*pairs, *pooled.untried]
    answerers = list(dict.fromkeys(answerer for answerer, _ in every))
    return {pair: pairs[pair] for pair in sorted(every, key=lambda pair: answerers.index(pair[0]))}


def _labels(names: Iterable[str]) -> dict[str, str]:
    """Each name less its interface and the command line's default id, unless only those tell two apart."""
    short = {name: re.sub(r" \((answering|parsing)-1\)", "", name.partition(":")[2]) for name in names}
    uses = Counter(short.values())
    return {name: label if uses[label] == 1 else name for name, label in short.items()}


def _comparisons(counts: dict[tuple[str, str], dict[str, Count]], labels: dict[str, str]) -> Iterator[Comparison]:
    for judge in dict.fromkeys(judge for _, judge in counts):
        yield from comparisons_of(judge, {pair[0]: found for pair, found in counts.items() if pair[1] == judge}, labels)


def _caveats(scores: list[Score], comparisons: list[Comparison]) -> Iterator[str]:
    if pending := sum(score.pending for score in scores):
        yield f"The run is not finished, so these figures may change. Pending triples: {pending:,}."
    if unscored := sum(score.unscored for score in scores):
        left_out = counted(unscored, "row")
        yield f"The figures leave out {left_out} that could not be scored. If those are harder, the rates are too high."
    if not comparisons and len({score.answerer for score in scores if score.scored}) > 1:
        yield "No answerers are compared: no two have a question that the same judge scored."
