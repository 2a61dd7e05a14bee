"""The statistics, against SciPy and statsmodels, and against simulations whose truth is known."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from karenina.analysis.stats import (
    Count,
    consistency,
    holm,
    kappa,
    paired_difference,
    pass_at,
    pass_rate,
    sign_test,
    t_critical,
    t_test,
)

PASS, FAIL = Count(1, 1), Count(0, 1)


@given(st.integers(0, 100_000), st.integers(1, 100_000), st.floats(0, 40))
def test_the_tails_are_scipys(wins, losses, t):
    assert sign_test(wins, losses) == pytest.approx(stats.binomtest(wins, wins + losses).pvalue, rel=1e-7, abs=1e-200)
    assert t_test(t, losses) == pytest.approx(2 * stats.t.sf(t, losses), rel=1e-5, abs=1e-200)
    assert t_critical(0.05, losses) == pytest.approx(stats.t.ppf(0.975, losses))


@given(st.integers(0, 300), st.integers(0, 300))
def test_single_replicates_get_wilsons_interval(passed, failed):
    found = pass_rate([PASS] * passed + [FAIL] * failed)
    if passed + failed:
        assert found[1:] == pytest.approx(proportion_confint(passed, passed + failed, method="wilson"), abs=1e-9)
    else:
        assert found is None


def test_replicates_that_always_agree_add_nothing():
    assert pass_rate([Count(5, 5)] * 700 + [Count(0, 5)] * 300) == pytest.approx(
        pass_rate([PASS] * 700 + [FAIL] * 300), abs=1e-4
    )


def test_the_interval_has_the_cluster_robust_standard_error():
    chance = random.Random(1)
    questions = [
        Count(sum(chance.random() < p for _ in range(n)), n)
        for p, n in ((chance.random(), chance.randint(2, 6)) for _ in range(2000))
    ]
    verdicts = [(index, row < passed) for index, (passed, scored) in enumerate(questions) for row in range(scored)]
    groups, passes = np.array(verdicts).T
    fit = OLS(passes, np.ones(len(passes))).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert pass_rate(questions)[1:] == pytest.approx(tuple(fit.conf_int()[0]), abs=1e-4)


@pytest.mark.parametrize(
    ("questions", "replicates", "a", "b"), [(100, 5, 1.4, 0.6), (40, 3, 0.5, 0.5), (50, 5, 0.9, 0.1), (20, 8, 6, 4)]
)
def test_the_intervals_cover_the_truth_95_times_in_100(questions, replicates, a, b):
    chance, runs, covered = np.random.default_rng(7), 2000, np.zeros(2)
    for _ in range(runs):
        ease = chance.beta(a, b, questions)
        first, second = (
            [Count(int(n), replicates) for n in chance.binomial(replicates, p)] for p in (ease, 0.9 * ease)
        )
        rate, gap = pass_rate(first), paired_difference(list(zip(first, second, strict=True))).difference
        covered += rate.low <= a / (a + b) <= rate.high, gap.low <= 0.1 * a / (a + b) <= gap.high
    assert all(0.93 <= share <= 0.97 for share in covered / runs), covered / runs


def test_the_intervals_at_the_ends_are_sensible():
    assert pass_rate([Count(0, 5)] * 20) == pytest.approx((0, 0, 0.161), abs=1e-3)
    assert pass_rate([Count(5, 5)] * 20) == pytest.approx((1, 0.839, 1), abs=1e-3)
    level = paired_difference([(Count(5, 5), Count(5, 5))] * 20)
    assert (level.p_value, level.difference) == (1, pytest.approx((0, -0.126, 0.126), abs=1e-3))
    assert paired_difference([(Count(5, 5), Count(0, 5))] * 3).p_value == pytest.approx(0.25)
    assert paired_difference([(PASS, FAIL)]).standard_error is None


@given(st.lists(st.integers(1, 60), min_size=4, max_size=4))
def test_mcnemar_and_kappa_are_statsmodels(cells):
    table = np.reshape(cells, (2, 2))
    pairs = [pair for pair, n in zip(itertools.product([PASS, FAIL], repeat=2), cells, strict=True) for _ in range(n)]
    assert paired_difference(pairs).p_value == pytest.approx(mcnemar(table, exact=True).pvalue)
    assert kappa([(a == PASS, b == PASS) for a, b in pairs]) == pytest.approx(
        cohens_kappa(table, return_results=False), abs=1e-12
    )


def test_replicates_get_scipys_paired_t_test():
    first, second = np.random.default_rng(2).binomial(4, [[0.6], [0.5]], (2, 200))
    found, known = (
        paired_difference([(Count(a, 4), Count(b, 4)) for a, b in zip(first, second, strict=True)]),
        stats.ttest_rel(first / 4, second / 4),
    )
    assert (found.p_value, *found.difference[1:]) == pytest.approx((known.pvalue, *known.confidence_interval()))


def test_few_gaps_get_scipys_exact_permutation_test():
    first, second = np.array([3, 3, 3, 3, 2, 1, 0, 3]), np.array([0, 0, 1, 0, 0, 1, 1, 2])
    found = paired_difference([(Count(a, 3), Count(b, 3)) for a, b in zip(first, second, strict=True)])
    assert found.p_value == pytest.approx(
        stats.permutation_test([first - second], np.sum, permutation_type="samples").pvalue
    )


@given(st.integers(0, 15), st.integers(0, 15), st.integers(1, 40))
def test_identical_replicates_change_no_conclusion_and_the_interval_agrees_with_the_test(won, lost, tied):
    single, tripled = (
        paired_difference(
            [(Count(a * n, n), Count(b * n, n)) for a, b in [(1, 0)] * won + [(0, 1)] * lost + [(1, 1)] * tied]
        )
        for n in (1, 3)
    )
    assert single[:3] == tripled[:3]
    _, low, high = single.difference
    assert (low >= 0 or high <= 0) if single.p_value < 0.05 else low <= 0 <= high


def test_a_difference_on_few_questions_is_not_overstated():
    chance, gap = np.random.default_rng(3), 0.05
    runs = (
        [(Count(3, 3), Count(int(n), 3)) for n in chance.choice([3, 0, 1], 50, p=[0.94, 0.03, 0.03])]
        for _ in range(1000)
    )
    assert np.mean([low <= gap <= high for _, low, high in (paired_difference(run).difference for run in runs)]) >= 0.93


def test_holm_is_statsmodels():
    p_values = [0.04, 0.001, 0.03, 0.03, 0.6, 0.011]
    assert holm(p_values) == pytest.approx(list(multipletests(p_values, method="holm")[1]))


def test_pass_at_k_is_the_share_of_draws_that_hold_a_pass():
    draws = list(itertools.combinations([True, True, False, False, False], 3))
    assert pass_at([Count(2, 5), Count(1, 2)])[3] == pytest.approx(sum(map(any, draws)) / len(draws))
    assert consistency([Count(2, 5), Count(0, 2), Count(3, 3), PASS]) == pytest.approx(2 / 3)
    assert kappa([(True, True)] * 3) is None
