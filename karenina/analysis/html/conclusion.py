"""What the report comes to, in words."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from karenina.analysis.contrasts import shown_p
from karenina.analysis.html.text import span
from karenina.analysis.scores import Score
from karenina.display import percent

if TYPE_CHECKING:
    from karenina.analysis.report import Report


class Finding(NamedTuple):
    """What one judge's verdicts show. Two judges concur if they have the same `claim`."""

    claim: str
    headline: str
    evidence: str
    sequel: str | None = None
    """Takes the place of `evidence` right under the headline, where that would repeat it."""


def conclusion(report: "Report") -> tuple[str, list[str]]:
    """A headline, and the sentences that bear it out."""
    by_judge: dict[str, list[Score]] = {}
    for score in sorted((score for score in report.scores if score.scored), key=lambda s: -s.passed / s.scored):
        by_judge.setdefault(score.judge, []).append(score)
    if not by_judge:
        if report.traits:
            return "Scored by rubric alone", ["No row was checked against a template, so there are no pass rates."]
        return "Nothing has been scored", ["Every row is unscored or pending, so there are no pass rates."]
    findings = {judge: _finding(report, scores) for judge, scores in by_judge.items()}
    first, *others = findings.values()
    if not others:
        return first.headline, [first.sequel or first.evidence]
    headline = first.claim if all(other.claim == first.claim for other in others) else "The result depends on the judge"
    return headline, [f"As judged by {report.labels[judge]}: {found.evidence}" for judge, found in findings.items()]


def _finding(report: "Report", scores: list[Score]) -> Finding:
    """`scores` are one judge's, with the highest first."""
    pairs = [pair for pair in report.comparisons if pair.judge == scores[0].judge]
    wins = Counter(pair.winner for pair in pairs)
    best = next((score for score in scores if wins[score.answerer] == len(scores) - 1), scores[0])
    name, rate = report.labels[best.answerer], percent(best.rate)
    passes = f"{name} passed {best.passed:,} of {best.scored:,} ({rate}, 95% CI {span(best.low, best.high)})."
    if len(scores) == 1:
        return Finding(f"How {name} did", f"{name} has a pass rate of {rate}", passes)
    if not (own := [pair for pair in pairs if best.answerer in (pair.a, pair.b)]):
        claim = f"{name} has the highest pass rate, but shares no question with the others"
        return Finding(claim, claim, passes)
    closest = max(own, key=lambda pair: (pair.winner != best.answerer, pair.p_value))
    has_won = wins[best.answerer] == len(scores) - 1
    if len(scores) > 2:
        claim = f"{name} beats the other {len(scores) - 1} answerers" if has_won else "No answerer beats all the others"
        return Finding(claim, claim, f"{passes} In its closest comparison, {closest.conclusion}")
    a, b = report.labels[closest.a], report.labels[closest.b]
    claim = f"{a} beats {b}" if has_won else f"{' and '.join(sorted([a, b]))} are too close to call"
    rates = {score.answerer: percent(score.rate) for score in scores}
    sequel = (
        f"The pass rate of {a} is {rates[closest.a]} against {rates[closest.b]}. Question by question, it leads by "
        f"{100 * closest.difference:z.1f} points (95% CI {100 * closest.low:z.1f} to {100 * closest.high:.1f}, "
        f"p {shown_p(closest.p_adjusted)})."
    )
    return Finding(claim, claim, closest.conclusion, sequel)
