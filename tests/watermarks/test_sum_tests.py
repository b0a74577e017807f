import itertools
import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special

from inkshield.core import ConfigError, DataError
from inkshield.watermarks.tests.base import SMALLEST_PVALUE, TestResult, detection_test
from inkshield.watermarks.tests.convolution import score_sum_test, weighted_binomial_test
from inkshield.watermarks.tests.sums import ars_score, opt_score


def of_pivots(name, pivots, **options):
    return detection_test.recipe(name, options).build().of_pivots(np.asarray(pivots, float))


ars, log_test, indicator, opt = (partial(of_pivots, name) for name in ("ars", "log", "indicator", "opt"))


def binomial_test(successes, n, rate):
    return indicator(np.arange(n) < successes, threshold=1 - rate)


def likelihood(pivots):
    """A different score for each token, from a near-certain token to a very unlikely one."""
    chances = np.geomspace(0.001, 0.9, len(pivots))[:, None]
    return score_sum_test(pivots, lambda y: np.log(0.3 + 0.7 / chances * y ** (1 / chances - 1)))


def weighted_green(pivots):
    return weighted_binomial_test(np.array(pivots) > 0.75, np.linspace(0.1, 2, len(pivots)), 0.25)


CONTINUOUS = [ars, log_test, opt, likelihood]
ALL = [*CONTINUOUS, indicator, weighted_green]


@pytest.mark.parametrize("test", ALL)
@pytest.mark.parametrize("n", [1, 2, 5, 10, 50])
def test_null_pvalues_are_uniform_or_conservative(test, n):
    trials = 600
    pvalues = np.array([test(row).pvalue for row in np.random.default_rng(n).random((trials, n))])
    for alpha in (0.01, 0.1, 0.5):
        rate, noise = np.mean(pvalues <= alpha), 3.5 * math.sqrt(alpha * (1 - alpha) / trials)
        assert rate <= alpha + noise
        if test in CONTINUOUS and n >= 5:
            assert rate >= alpha - noise


@pytest.mark.parametrize("test", ALL)
@given(pivots=st.lists(st.floats(0, 1), min_size=1, max_size=30), power=st.floats(0.01, 1))
def test_larger_pivots_are_never_less_evidence(test, pivots, power):
    weaker, stronger = test(pivots), test(np.array(pivots) ** power)
    assert 0 < stronger.pvalue <= weaker.pvalue * (1 + 1e-6)
    assert math.isfinite(stronger.statistic - weaker.statistic)


@pytest.mark.parametrize("test", ALL)
def test_marked_pivots_are_detected_and_an_underflow_is_not_zero(test):
    assert test(np.random.default_rng(0).random(400) ** 0.2).pvalue < 1e-20
    assert test(np.ones(2000)).pvalue == SMALLEST_PVALUE


@pytest.mark.parametrize("test", ALL)
def test_no_pivots_are_no_evidence(test):
    assert test([]) == TestResult(0, 1)


def test_closed_forms():
    assert ars([0.9, 0.8]).pvalue == pytest.approx(0.02 * (1 - math.log(0.02)))
    assert log_test([0.9, 0.8]).pvalue == pytest.approx(1 - 0.72 * (1 - math.log(0.72)))
    assert indicator([0.9, 0.8, 0.1], threshold=0.8).pvalue == pytest.approx(3 * 0.2**2 * 0.8 + 0.2**3)
    assert binomial_test(300, 300, 0.25).pvalue == pytest.approx(0.25**300, rel=1e-10, abs=0)
    assert opt([0.5], delta=0.2).statistic == pytest.approx(math.log(0.5**0.25 + 0.5**4))


@pytest.mark.parametrize("delta", [0.1, 0.3, 0.5, 0.6, 2 / 3, 0.8])
def test_the_optimal_score_is_a_log_density(delta):
    assert integrate.quad(lambda y: np.exp(opt_score(y, delta)), 0, 1)[0] == pytest.approx(1)


@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from([-1, 0, 1])), min_size=1, max_size=9),
    st.sampled_from([1e-9, 0.01, 0.25, 0.9]),
)
def test_a_weighted_sum_on_the_lattice_matches_enumeration(terms, rate):
    hits, weights = np.array(terms).T
    outcomes = np.array(list(itertools.product([0, 1], repeat=len(terms))))
    chances = np.where(outcomes, rate, 1 - rate).prod(axis=1)
    exact = chances[outcomes @ weights >= hits @ weights].sum()
    assert exact * (1 - 1e-12) <= weighted_binomial_test(hits, weights, rate).pvalue <= exact * (1 + 1e-6)


def test_pvalues_of_uneven_weights_are_exactly_valid_and_no_larger_than_they_must_be():
    weights, rate = np.geomspace(0.01, 30, 9), 0.1
    outcomes = np.array(list(itertools.product([0, 1], repeat=9)))
    chances = np.where(outcomes, rate, 1 - rate).prod(axis=1)
    pvalues = np.array([weighted_binomial_test(hits, weights, rate).pvalue for hits in outcomes])
    for pvalue in pvalues:
        assert pvalue * (1 - 1e-5) <= chances[pvalues <= pvalue].sum() <= pvalue * (1 + 1e-12)


@pytest.mark.parametrize(("successes", "n"), [(0, 400), (90, 400), (130, 400), (350, 400), (6000, 20_000)])
def test_equal_weights_give_the_binomial_tail_however_small(successes, n):
    got = weighted_binomial_test(np.arange(n) < successes, np.full(n, 0.3), 0.25)
    assert got.pvalue == pytest.approx(binomial_test(successes, n, 0.25).pvalue, rel=1e-5, abs=0)


@pytest.mark.parametrize("power", [1, 0.8, 0.4])
def test_rounding_costs_almost_no_evidence(power):
    rows = np.random.default_rng(0).random((100, 400)) ** power
    exact = -special.ndtri([ars(row).pvalue for row in rows])
    rounded = -special.ndtri([score_sum_test(row, ars_score).pvalue for row in rows])
    assert abs(np.mean(rounded - exact)) < 0.03 + 0.005 * exact.mean()
    assert np.std(rounded - exact) < 0.15


def test_one_shared_score_equals_a_copy_for_each_token():
    pivots = np.random.default_rng(0).random(300) ** 0.3
    copied = score_sum_test(pivots, lambda y: opt_score(y, 0.1) + np.zeros((300, 1)))
    assert copied.pvalue == pytest.approx(opt(pivots).pvalue, rel=1e-7, abs=0)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (partial(opt, [2.0]), DataError),
        (partial(opt, [0.5], delta=1.0), ConfigError),
        (partial(indicator, [0.5], threshold=0.0), ConfigError),
        (partial(weighted_binomial_test, [True], [1, 2], 0.5), DataError),
        (partial(weighted_binomial_test, [True], [math.nan], 0.5), DataError),
        (partial(weighted_binomial_test, [True], [1], 0), ConfigError),
    ],
)
def test_bad_input_is_refused(call, error):
    with pytest.raises(error):
        call()
