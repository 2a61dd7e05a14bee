"""What the report comes to, in words."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from karenina.analysis.comparisons import Comparison, shown_p
from karenina.analysis.html.selection import Unit
from karenina.analysis.html.text import span
from karenina.analysis.report import Report, report_on
from karenina.analysis.scores import Score, surest_first
from karenina.display import percent

_UNSETTLED = "The result depends on rows that are unscored or pending"


class Finding(NamedTuple):
    """What one judge's verdicts show. Two judges concur if they have the same `claim`."""

    claim: str
    headline: str
    evidence: str
    sequel: str | None = None
    """Takes the place of `evidence` right under the headline, where that would repeat it."""


def conclusion(report: Report) -> tuple[str, list[str]]:
    """A headline, and the sentences that bear it out."""
    if not (findings := _findings(report)):
        if any(score.scored for score in report.traits) and not any(score.is_open for score in report.scores):
            return "Scored by rubric alone", ["No row was checked against a template, so there are no pass rates."]
        return "Nothing has been scored", ["No row has a verdict, so there are no pass rates."]
    first, *others = findings.values()
    if not others:
        return first.headline, [first.sequel or first.evidence]
    evidence = [f"As judged by {report.labels[judge]}: {found.evidence}" for judge, found in findings.items()]
    if all(other.claim == first.claim for other in others):
        return first.claim, evidence
    return _across_judges(report, findings), evidence


def _across_judges(report: Report, findings: dict[str, Finding]) -> str:
    """Judges that read different answers can reach different claims without differing on any verdict."""
    settled = [judge for judge, found in findings.items() if found.claim != _UNSETTLED]
    read: dict[str, set[Unit]] = {judge: set() for judge in findings}
    for fact in report.pool.facts:
        if fact.is_scored:
            read[fact.judge].add(fact.unit)
    for pair in report.agreement:
        if (
            pair.disputed
            and pair.a in settled
            and pair.b in settled
            and findings[pair.a].claim != findings[pair.b].claim
        ):
            both = read[pair.a] & read[pair.b]
            facts = [fact for fact in report.pool.facts if fact.judge in (pair.a, pair.b) and fact.unit in both]
            on_the_same = _findings(report_on(replace(report.pool, facts=facts, untried={})))
            if on_the_same[pair.a].claim != on_the_same[pair.b].claim:
                return "The result depends on the judge"
    widest = max(findings, key=lambda judge: (len(read[judge]), judge in settled))
    claim = findings[widest].claim
    differing = [judge for judge, found in findings.items() if found.claim != claim]
    if claim == _UNSETTLED or all(judge in settled and read[judge] <= read[widest] for judge in differing):
        return claim
    return f"{claim}, as judged by {report.labels[widest]}"


def _findings(report: Report) -> dict[str, Finding]:
    by_judge: dict[str, list[Score]] = {}
    for score in surest_first(score for score in report.scores if score.scored or score.is_open):
        by_judge.setdefault(score.judge, []).append(score)
    return {judge: _finding(report, scores) for judge, scores in by_judge.items() if any(s.scored for s in scores)}


def _finding(report: Report, scores: list[Score]) -> Finding:
    """`scores` are one judge's, with the highest first."""
    pairs = [pair for pair in report.comparisons if pair.judge == scores[0].judge]
    wins = Counter(pair.winner for pair in pairs)
    best = next((score for score in scores if wins[score.answerer] == len(scores) - 1), scores[0])
    name, passes, has_won = report.labels[best.answerer], _passes(report, best), wins[best.answerer] == len(scores) - 1
    if len(scores) == 1:
        rate = (
            f"between {percent(best.rate_min)} and {percent(best.rate_max)}"
            if best.is_open
            else f"of {percent(best.rate)}"
        )
        return Finding(f"How {name} did", f"{name} has a pass rate {rate}", passes)
    own = [pair for pair in pairs if best.answerer in (pair.a, pair.b)]
    may_change = any(score.pending or not score.scored for score in scores) or any(
        (other.rate_max or 0) > (best.rate_min or 0) for other in scores if other is not best
    )
    if not has_won and (_may_yet_have_a_winner(scores, pairs) if own else may_change):
        unknown = [_passes(report, score) for score in scores if score.is_open and score is not best]
        return Finding(_UNSETTLED, _UNSETTLED, " ".join([passes, *unknown[:2]]))
    if not own:
        claim = f"{name} has the highest pass rate, but shares no question with the others"
        return Finding(claim, claim, passes)
    closest = max(own, key=lambda pair: (pair.winner != best.answerer, pair.p_value))
    if len(scores) > 2:
        claim = f"{name} beats the other {len(scores) - 1} answerers" if has_won else "No answerer beats all the others"
        lead_in = "In its closest comparison, " if closest.is_settled else ""
        return Finding(claim, claim, f"{passes} {lead_in}{closest.conclusion}")
    a, b = report.labels[closest.a], report.labels[closest.b]
    claim = f"{a} beats {b}" if has_won else f"{' and '.join(sorted([a, b]))} are too close to call"
    if closest.allowed_gap:
        return Finding(
            claim, claim, closest.conclusion, " ".join([*(_passes(report, s) for s in scores), closest.conclusion])
        )
    rates = {score.answerer: percent(score.rate) for score in scores}
    sequel = (
        f"The pass rate of {a} is {rates[closest.a]} against {rates[closest.b]}. Question by question, it leads by "
        f"{100 * closest.difference:z.1f} points (95% CI {100 * closest.low:z.1f} to {100 * closest.high:.1f}, "
        f"p {shown_p(closest.p_adjusted)})."
    )
    return Finding(claim, claim, closest.conclusion, sequel)


def _may_yet_have_a_winner(scores: list[Score], pairs: list[Comparison]) -> bool:
    """Whether the rows without a verdict could let one answerer beat all the others."""
    compared = {frozenset((pair.a, pair.b)): pair for pair in pairs}

    def may_beat(one: Score, other: Score) -> bool:
        if (pair := compared.get(frozenset((one.answerer, other.answerer)))) is None:
            return one.is_open or other.is_open
        return pair.winner == one.answerer or not pair.is_settled

    return any(all(may_beat(one, other) for other in scores if other is not one) for one in scores)


def _passes(report: Report, score: Score) -> str:
    name = report.labels[score.answerer]
    if not score.scored:
        return f"{name} has no scored row."
    passes = f"{name} passed {score.passed:,} of {score.scored:,}"
    if score.is_open:
        return f"{passes}, and its rows without a verdict allow {percent(score.rate_min)} to {percent(score.rate_max)}."
    return f"{passes} ({percent(score.rate)}, 95% CI {span(score.low, score.high)})."
