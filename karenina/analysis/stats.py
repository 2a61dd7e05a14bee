"""Rates, paired differences and agreement. The question is the unit, since its replicates are not independent."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import count
from statistics import NormalDist, fmean, linear_regression, multimode
from typing import NamedTuple

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)
# With no more questions than this on which two answerers differ, the t test finds differences too readily.
_FEW_GAPS = 50
# Gaps are counted in these parts of one, which is exact for up to ten replicates.
_STEPS = 2520
_SCORE_STEPS = 120
_MOST_KS = 5
# The chance of a significant result that "would settle it" stands for.
_POWER = 0.8


class Count(NamedTuple):
    """One question's rows."""

    passed: int
    scored: int


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Paired(NamedTuple):
    difference: Interval
    standard_error: float | None
    p_value: float
    test: str


def pass_rate(questions: Collection[Count]) -> Interval | None:
    """Wilson's interval, on as many independent rows as the questions are worth. None if nothing was scored."""
    scored = sum(question.scored for question in questions)
    if not scored:
        return None
    rate = sum(question.passed for question in questions) / scored
    size = _effective_size(questions, rate, scored)
    # With replicates that size is itself an estimate. Korn and Graubard allow for it with Student's t.
    z = t_critical(ALPHA, len(questions) - 1) if scored > len(questions) > 1 and 0 < rate < 1 else _Z
    centre, spread = rate + z**2 / (2 * size), z * math.sqrt(rate * (1 - rate) / size + (z / size / 2) ** 2)
    low, high = ((centre + side * spread) / (1 + z**2 / size) for side in (-1, 1))
    return Interval(rate, low if rate > 0 else 0.0, high if rate < 1 else 1.0)


def _effective_size(questions: Collection[Count], rate: float, scored: int) -> float:
    if rate in (0, 1) or len(questions) < 2:
        # Nothing shows how alike replicates are, so they are taken to be the same.
        return scored**2 / sum(question.scored**2 for question in questions)
    squares = sum((question.passed - rate * question.scored) ** 2 for question in questions)
    variance = squares / scored**2 * len(questions) / (len(questions) - 1)
    # The 1 makes this the number of questions when each has one row, or rows that all agree.
    return min(scored, 1 + rate * (1 - rate) / variance) if variance else scored


def paired_difference(pairs: Collection[tuple[Count, Count]]) -> Paired:
    """The mean over questions of the first's pass rate less the second's."""
    gaps = [a.passed / a.scored - b.passed / b.scored for a, b in pairs]
    return _paired(gaps, _STEPS, is_single=all(a.scored == b.scored == 1 for a, b in pairs))


def paired_scores(gaps: Collection[float]) -> Paired:
    """The same for scores on any scale, given the gap on each question."""
    scale = max(map(abs, gaps)) or 1.0
    found = _paired([gap / scale for gap in gaps], _SCORE_STEPS, is_single=False)
    error = found.standard_error
    return found._replace(
        difference=Interval(*(scale * figure for figure in found.difference)), standard_error=error and scale * error
    )


def _paired(gaps: list[float], parts: int, *, is_single: bool) -> Paired:
    mean, error, size = fmean(gaps), standard_error(gaps), len(gaps)
    steps = [step for gap in gaps if (step := round(gap * parts))]
    if len({abs(step) for step in steps}) <= 1:
        p_value = sign_test(sum(step > 0 for step in steps), sum(step < 0 for step in steps))
        return Paired(_padded(gaps, p_value), error, p_value, "exact McNemar" if is_single else "exact sign-flip")
    if len(steps) <= _FEW_GAPS or error is None:
        return Paired(_padded(gaps, p_value := sign_flip_test(steps)), error, p_value, "exact sign-flip")
    margin = t_critical(ALPHA, size - 1) * error
    return Paired(
        Interval(mean, max(-1, mean - margin), min(1, mean + margin)), error, t_test(mean / error, size - 1), "paired t"
    )


def _padded(gaps: list[float], p_value: float) -> Interval:
    """Bonett and Price's: one more question won by each side keeps the interval honest where the two rarely differ."""
    mean, usual = fmean(gaps), math.sqrt(fmean([gap * gap for gap in gaps if gap] or [1.0]))
    padded = [*gaps, usual, -usual]
    centre = fmean(padded)
    margin = _Z * math.sqrt(fmean((gap - centre) ** 2 for gap in padded) / len(padded))
    low, high = max(-1.0, min(mean, centre - margin)), min(1.0, max(mean, centre + margin))
    # The interval is approximate and the test exact, so at zero the test decides.
    if p_value >= ALPHA:
        return Interval(mean, min(low, 0.0), max(high, 0.0))
    return Interval(mean, max(low, 0.0), high) if mean > 0 else Interval(mean, low, min(high, 0.0))


def standard_error(values: Collection[float]) -> float | None:
    mean, size = fmean(values), len(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(size * (size - 1)) if size > 1 else None


def mean_score(questions: Collection[Sequence[float]]) -> Interval | None:
    """The mean of all the questions' scores, with Student's interval. None unless the questions show some spread."""
    scores = [score for question in questions for score in question]
    mean, usual = fmean(scores), len(scores) / len(questions)
    if not (error := standard_error([(math.fsum(own) - mean * len(own)) / usual for own in questions])):
        return None
    margin = t_critical(ALPHA, len(questions) - 1) * error
    return Interval(mean, mean - margin, mean + margin)


def questions_to_settle(found: Paired, questions: int, differing: int, alpha: float) -> int | None:
    """About how many more questions would show the gap, if it is as large as it looks. None if there is no gap."""
    if abs(gap := found.difference.value) < _PRECISION:
        return None
    z = NormalDist().inv_cdf(1 - alpha / 2) + NormalDist().inv_cdf(_POWER)
    # However one-sided they are, an exact test needs so many questions on which the two differ.
    fewest = math.ceil(math.log2(2 / alpha))
    growth = max((z * (found.standard_error or 0) / gap) ** 2, fewest / differing)
    return max(1, math.ceil(float(f"{questions * (growth - 1):.2g}")))


class Rectified(NamedTuple):
    estimate: Interval
    centre: float
    standard_error: float
    """With the `centre`, it gives the interval before that is cut to the possible values."""


# Made-up pairs of a verdict and a label. A small sample often shows no error of a judge that does err, so the interval
# is worked out as if it held one error each way, as Agresti and Coull's is for a rate.
RATE_PADDING = ((0.0, 1.0), (1.0, 0.0), (0.0, 0.0), (1.0, 1.0))
GAP_PADDING = ((0.0, 1.0), (0.0, -1.0), (1.0, 1.0), (-1.0, -1.0))


def rectified(
    verdicts: Collection[float], labelled: Sequence[tuple[float, float]], padding: Sequence[tuple[float, float]]
) -> Rectified:
    """The mean that labels on every question would give, by prediction-powered inference (PPI++).

    `verdicts` has the judge's figure for each question. `labelled` has the judge's and people's for a random few.
    """
    judged, least = fmean(verdicts), min(label for _, label in padding)
    padded = [*labelled, *padding]
    value, centre = (_weight(pairs) * judged + fmean(_residuals(pairs)) for pairs in (labelled, padded))
    error = math.hypot(standard_error(_residuals(padded)) or 0, _weight(padded) * (standard_error(verdicts) or 0))
    margin = t_critical(ALPHA, len(padded) - 2) * error
    value, low, high = (min(1.0, max(least, figure)) for figure in (value, centre - margin, centre + margin))
    return Rectified(Interval(value, min(low, value), max(high, value)), centre, error)


def _weight(pairs: Sequence[tuple[float, float]]) -> float:
    """How far to trust the judge: the weight that gives the narrowest interval, from 0 (labels alone) to 1."""
    verdicts, labels = zip(*pairs, strict=True)
    return min(1.0, max(0.0, linear_regression(verdicts, labels).slope)) if len(set(verdicts)) > 1 else 1.0


def _residuals(pairs: Sequence[tuple[float, float]]) -> list[float]:
    weight = _weight(pairs)
    return [label - weight * verdict for verdict, label in pairs]


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
    return adjusted


def pass_at(questions: Collection[Count]) -> dict[int, float]:
    """The chance that one of k replicates passes, by k. Each k uses the questions that have the usual number."""
    usual = max(multimode(question.scored for question in questions), default=1)
    enough = [question for question in questions if question.scored >= usual]
    ks = range(1, usual + 1) if usual <= _MOST_KS else (1, 2, _MOST_KS, usual)
    return {
        k: fmean(1 - math.comb(scored - passed, k) / math.comb(scored, k) for passed, scored in enough)
        for k in ks
        if usual > 1
    }


def consistency(questions: Collection[Count]) -> float | None:
    """The share of the questions with several replicates on which all have the same verdict."""
    same = [passed in (0, scored) for passed, scored in questions if scored > 1]
    return fmean(same) if same else None


def kappa(verdicts: Collection[tuple[bool, bool]]) -> float | None:
    """Cohen's. None if both judges gave one and the same verdict throughout, as chance then explains it all."""
    first, second = (fmean(pair[side] for pair in verdicts) for side in (0, 1))
    chance = first * second + (1 - first) * (1 - second)
    return (fmean(a == b for a, b in verdicts) - chance) / (1 - chance) if chance < 1 else None


# The tail probabilities that the report needs. SciPy has them, but would weigh more than all of karenina.
_PRECISION = 1e-14
_TINY = 1e-300


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value of so uneven a split between two equally likely outcomes."""
    fewer, more = sorted((wins, losses))
    return 1.0 if more - fewer <= 1 else min(1.0, 2 * _incomplete_beta(0.5, more, fewer + 1))


def sign_flip_test(gaps: Sequence[int]) -> float:
    """The exact two-sided p-value of the gaps' sum, if each was as likely to have gone the other way."""
    unit = math.gcd(*gaps) or 1
    # The number of ways in which the gaps that go one way can add up to each total.
    ways = [1]
    for gap in gaps:
        shift = [0] * (abs(gap) // unit)
        ways = [a + b for a, b in zip(ways + shift, shift + ways, strict=True)]
    seen, whole = abs(sum(gaps)) // unit, len(ways) - 1
    return sum(n for total, n in enumerate(ways) if abs(2 * total - whole) >= seen) / sum(ways)


def t_test(t: float, freedom: int) -> float:
    """The two-sided p-value of Student's t."""
    return _incomplete_beta(freedom / (freedom + t * t), freedom / 2, 0.5)


@cache
def t_critical(p: float, freedom: int) -> float:
    """The t whose two-sided p-value is `p`."""
    low, high = 0.0, 1000.0
    while high - low > 1e-10:
        middle = (low + high) / 2
        low, high = (middle, high) if t_test(middle, freedom) > p else (low, middle)
    return high


def _incomplete_beta(x: float, a: float, b: float) -> float:
    """Regularised, by its continued fraction and Lentz's method."""
    if not 0 < x < 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(1 - x, b, a)
    front = math.exp(math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log1p(-x))
    fraction, upper, lower = 1.0, 1.0, 0.0
    for step in count(1):
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) / ((a + step - 1) * (a + step))
        upper, lower = (1 + term / upper) or _TINY, 1 / ((1 + term * lower) or _TINY)
        fraction *= upper * lower
        if abs(upper * lower - 1) < _PRECISION:
            break
    return front / (a * fraction)


TEST = "anytime-valid"
# What follows holds wherever a run stops, even if it stopped because of what the figures showed. It comes from betting
# (Waudby-Smith and Ramdas). A gambler stakes a share of a purse on each question. If there is nothing to find, the
# chance that the purse ever grows k-fold is at most 1/k. Averaging over many shares needs no tuning, and makes the
# purse depend on the questions' results but not on their order.

# Small shares are what find a small gap among very many questions, so they are closer together.
_SHARES = [((step + 0.5) / 64) ** 1.5 for step in range(64)]
_HALVINGS = 24


def _log_purse(values: Counter[float], claim: float) -> float:
    """Of bets that the mean of these values, from 0 to 1, is above the `claim`."""
    purses = [sum(n * math.log1p(share * (value / claim - 1)) for value, n in values.items()) for share in _SHARES]
    most = max(purses)
    return most + math.log(math.fsum(math.exp(purse - most) for purse in purses) / len(purses))


def _lowest(values: Counter[float]) -> float:
    """The lowest mean that the values have not ruled out."""
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if _log_purse(values, middle) >= math.log(2 / ALPHA) else (low, middle)
    return low


def _interval(values: Counter[float]) -> Interval:
    mean = math.fsum(value * n for value, n in values.items()) / values.total()
    return Interval(mean, _lowest(values), 1 - _lowest(Counter({1 - value: n for value, n in values.items()})))


def sequential_rate(questions: Collection[Count]) -> Interval | None:
    """A confidence sequence for the pass rate. None if nothing was scored."""
    if not (shares := Counter(passed / scored for passed, scored in questions if scored)):
        return None
    rate = sum(count.passed for count in questions) / sum(count.scored for count in questions)
    _, low, high = _interval(shares)
    return Interval(rate, min(low, rate), max(high, rate))


def lead_p_value(gaps: Iterable[float]) -> float:
    """The two-sided p-value of the first answerer's lead, given the gap on each question. It is 1 without a lead."""
    purse = _log_purse(Counter((1 + gap) / 2 for gap in gaps), 0.5)
    return min(1.0, 2 * math.exp(-max(purse, 0.0)))


def sequential_difference(pairs: Collection[tuple[Count, Count]]) -> Paired:
    gaps = [a.passed / a.scored - b.passed / b.scored for a, b in pairs]
    gap = Interval(*(2 * end - 1 for end in _interval(Counter((1 + gap) / 2 for gap in gaps))))
    p_value = lead_p_value(gaps if gap.value >= 0 else (-gap for gap in gaps))
    return Paired(gap._replace(value=math.fsum(gaps) / len(gaps)), standard_error(gaps), p_value, TEST)


def bonferroni(p_values: Sequence[float]) -> list[float]:
    """A pair is decided by itself, whatever becomes of the others later, so each gets an equal share of the risk."""
    return [min(1.0, p * len(p_values)) for p in p_values]
