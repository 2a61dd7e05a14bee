"""Intervals and tests that hold wherever a run stops, even if it stopped because of what they showed.

They come from betting (Waudby-Smith and Ramdas). A gambler stakes a share of a purse on each question. If there is
nothing to find, the chance that the purse ever grows k-fold is at most 1/k. Averaging over many shares needs no tuning,
and makes the purse depend on the questions' results but not on their order.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from karenina.analysis.stats import ALPHA, Count, Interval, Paired, standard_error

TEST = "anytime-valid"
# Small shares are what find a small gap among very many questions, so they are closer together.
_SHARES = [((step + 0.5) / 64) ** 1.5 for step in range(64)]
_STEPS = 24


def _log_purse(values: Counter[float], claim: float) -> float:
    """Of bets that the mean of these values, from 0 to 1, is above the `claim`."""
    purses = [sum(n * math.log1p(share * (value / claim - 1)) for value, n in values.items()) for share in _SHARES]
    most = max(purses)
    return most + math.log(math.fsum(math.exp(purse - most) for purse in purses) / len(purses))


def _lowest(values: Counter[float]) -> float:
    """The lowest mean that the values have not ruled out."""
    low, high = 0.0, 1.0
    for _ in range(_STEPS):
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
