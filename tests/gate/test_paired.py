import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from inkshield.stats import paired_interval
from inkshield.stats.paired import (
    detectable_loss,
    fewest_items,
    items_needed,
    permutation_test,
    sign_test,
    tarone_level,
)


def sign_flip_test(losses):
    return permutation_test(([0], [loss]) for loss in losses).pvalue


@given(st.integers(0, 300), st.integers(1, 300), st.integers(0, 50))
def test_binary_scores_get_mcnemars_exact_test(worse, better, same):
    expected = binomtest(worse, worse + better, alternative="greater").pvalue
    assert sign_flip_test([1] * worse + [-1] * better + [0] * same) == pytest.approx(expected, rel=1e-9)


def test_other_scores_agree_with_trying_every_sign():
    rng = np.random.default_rng(0)
    signs = np.array(list(itertools.product([-1, 1], repeat=12)))
    for _ in range(20):
        losses = rng.normal(0.5, 1, 12)
        expected = np.mean(signs @ np.abs(losses) >= losses.sum() - 1e-9)
        assert sign_flip_test(losses) == pytest.approx(expected, rel=0.05, abs=1e-3)


@given(st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=6))
def test_the_pvalue_is_valid_whatever_the_sizes(sizes):
    signs = itertools.product([-1, 1], repeat=len(sizes))
    pvalues = np.sort([sign_flip_test(np.multiply(each, sizes)) for each in signs])
    assert (pvalues >= np.arange(1, len(pvalues) + 1) / len(pvalues) - 1e-9).all()


def test_many_items_approach_the_normal_tail():
    losses = np.random.default_rng(1).normal(0, 1, 20_000)
    losses += 3 / np.sqrt(len(losses)) - losses.mean()
    assert sign_flip_test(losses) == pytest.approx(0.00135, rel=0.25)


def test_no_change_is_no_evidence():
    assert sign_flip_test([0, 0, 0]) == 1


@given(st.integers(1, 5000))
def test_fewest_items_is_where_rejection_becomes_possible(gates):
    alpha = 0.05 / gates
    assert sign_test(fewest_items(alpha), 0) <= alpha < sign_test(fewest_items(alpha) - 1, 0)


def test_the_detectable_loss_is_the_first_that_rejects():
    worse = 2 + round(100 * detectable_loss([-1] * 2 + [1] * 3 + [0] * 95, 0.01, step=1))
    assert sign_test(worse, 2) <= 0.01 < sign_test(worse - 1, 2)
    assert detectable_loss([0.1, 0.2, 0], 0.01, step=None) is None

    noise = np.random.default_rng(0).normal(0, 1, 100)
    shift = detectable_loss(noise, 0.01, step=None) - noise.mean()
    assert sign_flip_test(noise + shift) == pytest.approx(0.01, rel=0.2)


def test_the_items_needed_pass_an_unchanged_model_four_times_in_five():
    needed = items_needed([1, -1] * 3 + [0] * 24, margin=0.05, alpha=0.01, span=1)
    draws = np.random.default_rng(0).choice([1, -1, 0], (500, needed), p=[0.1, 0.1, 0.8])
    assert 0.74 < np.mean([paired_interval(losses, (0, 1)).high <= 0.05 for losses in draws]) < 0.86


@given(
    st.lists(st.lists(st.integers(0, 4), min_size=2, max_size=5), min_size=1, max_size=3), st.integers(1, 3)
)
def test_unequal_sides_agree_with_trying_every_arrangement(pools, before):
    before = min(before, *(len(pool) - 1 for pool in pools))
    sums = np.array(
        [
            sum(map(sum, each))
            for each in itertools.product(*(itertools.combinations(pool, before) for pool in pools))
        ]
    )
    observed = sum(sum(pool[:before]) for pool in pools)
    pvalue, least = permutation_test((pool[:before], pool[before:]) for pool in pools)
    # Rounding to the grid may break ties either way.
    assert np.mean(sums < observed) < pvalue <= np.mean(sums <= observed) + 1e-9
    assert least == pytest.approx(np.mean(sums == sums.min()))


def test_a_baseline_that_alone_was_right_among_nine_samples():
    assert permutation_test([([0], [1] * 8)] * 3) == pytest.approx((9**-3, 9**-3))


@pytest.mark.parametrize(
    ("least", "shares"),
    [([], 1), ([1] * 141 + [2**-9], 1), ([0.04, 0.04], 2), ([0, 0, 0.02, 0.5], 3), ([0] * 40, 40)],
)
def test_only_tests_that_could_reject_take_a_share(least, shares):
    assert tarone_level(0.05, least) == 0.05 / shares


@given(st.lists(st.floats(0, 1), max_size=30))
def test_the_shares_never_sum_to_more_than_the_whole_and_shrink_with_more_tests(least):
    level = tarone_level(0.05, least)
    assert level * sum(each <= level for each in least) <= 0.05 + 1e-12
    assert tarone_level(0.05, [*least, 0]) <= level
