"""The tail probabilities that the report needs. SciPy has them, but would weigh more than all of karenina."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import count

_PRECISION = 1e-14
_TINY = 1e-300


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value of so uneven a split between two equally likely outcomes."""
    fewer, more = sorted((wins, losses))
    return 1.0 if more - fewer <= 1 else min(1.0, 2 * _incomplete_beta(0.5, more, fewer + 1))


def sign_flip_test(gaps: Sequence[int]) -> float:
    """The exact two-sided p-value of the gaps' sum, if each was as likely to have gone the other way."""
    ways = Counter([0])
    for gap in gaps:
        ways = Counter({total + gap: n for total, n in ways.items()}) + Counter(
            {total - gap: n for total, n in ways.items()}
        )
    seen = abs(sum(gaps))
    return sum(n for total, n in ways.items() if abs(total) >= seen) / ways.total()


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
