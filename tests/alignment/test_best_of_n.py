import itertools
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkshield.alignment import best_of_n, gaussian_bound
from inkshield.alignment.pools import (
    Candidate,
    Pools,
    best_of_n_curves,
    feasibility_curves,
    temperature_curves,
)

SIDES = ("marked", "unmarked")
# n: the bound, and the expected maximum of n standard normal values.
GAUSSIAN = {
    2: (0.5642, 0.5642),
    3: (0.7103, 0.8463),
    4: (0.7979, 1.0294),
    8: (0.9772, 1.4236),
    16: (1.1284, 1.766),
}


def pools(marked, unmarked, item="a", selector=None, temperature=1.0):
    sides = [
        [Candidate(reward, 10, selector=selector(reward) if selector else reward) for reward in side]
        for side in (marked, unmarked)
    ]
    return Pools(item, None, temperature, max(marked), *sides)


def values(points):
    return {tuple(point.at.values()): point.value for point in points}


@given(
    st.lists(st.tuples(st.floats(-9, 9), st.none() | st.integers(0, 3)), min_size=1, max_size=7), st.data()
)
def test_the_curve_is_the_mean_over_all_subsets(pool, data):
    n = data.draw(st.integers(1, len(pool)))
    winners = [
        max(subset, key=lambda pair: -1 if pair[1] is None else pair[1])[0]
        for subset in itertools.combinations(pool, n)
    ]
    scores, rewards = zip(*pool, strict=True)
    assert best_of_n(scores, n, rewards) == pytest.approx(statistics.fmean(winners), abs=1e-9)
    assert best_of_n(sorted(scores), n) == pytest.approx(best_of_n(scores, n))


def test_a_large_pool_does_not_overflow_and_a_small_one_is_refused():
    assert best_of_n(range(1024), 512) == pytest.approx(1025 * 512 / 513 - 1)
    with pytest.raises(ValueError, match="pool's size"):
        best_of_n([1, 2], 3)


def test_gaussian_rewards_give_the_known_gains_whatever_the_spread_between_prompts():
    rng, sigma, cost = np.random.default_rng(0), 2.0, 1.0
    levels, noise = rng.normal(0, 50, 1500), rng.normal(0, sigma, (1500, 2, 16))
    every = [
        pools((level - cost + ours).tolist(), (level + theirs).tolist(), str(index))
        for index, (level, (ours, theirs)) in enumerate(zip(levels, noise, strict=True))
    ]
    curves = best_of_n_curves(every, SIDES, oracle=False)
    found, gaps = values(curves["best_of_n"]), values(curves["gap_by_n"])
    for n, (bound, gain) in GAUSSIAN.items():
        assert (found["bound", n] - found["marked", 1]) / sigma == pytest.approx(bound, rel=0.015)
        for side in SIDES:
            assert (found[side, n] - found[side, 1]) / sigma == pytest.approx(gain, rel=0.015)
        assert found["random", n] == pytest.approx(found["marked", 1])
        assert gaps["one_unmarked", n] == pytest.approx(gain * sigma - cost, abs=0.08)
        assert gaps["best_of_n_unmarked", n] == pytest.approx(-cost, abs=0.08)


@given(st.floats(-9, 9), st.floats(-9, 9))
def test_the_bound_is_exact_for_a_pool_of_two(a, b):
    assert gaussian_bound([a, b], 2) == pytest.approx(max(a, b), abs=1e-9)


def test_another_selector_is_followed_and_the_oracle_is_named():
    found = values(best_of_n_curves([pools([1, 3], [2, 6], selector=lambda r: -r)], SIDES, True)["best_of_n"])
    assert [found[series, 2] for series in ("marked", "unmarked", "random", "oracle")] == [1, 2, 2, 3]


def test_seeds_of_one_prompt_count_once():
    curves = temperature_curves([pools([1, 3], [0, 0]), pools([3, 5], [2, 2])], SIDES)
    assert values(curves["gap_by_temperature"]) == {("marked", 1): 2, ("resampled", 1): 3}
    assert {point.n for points in curves.values() for point in points} == {1}


def test_feasibility_joins_seeds_by_prompt_and_keeps_to_the_margin():
    coupled = -99  # the first unmarked reply shares the marked one's draws, and is left out
    every = [
        pools([0, 0, 0], [coupled, -0.05], "a"),
        pools([50, 50, 50], [coupled, 60], "b"),
        pools([50, 50, 50], [coupled, 60], "b"),
        pools([0, 0, 6], [coupled, -1], "a"),
    ]
    found = values(feasibility_curves(every, margin=0.1)["feasibility"])
    assert found == pytest.approx(
        {(1, "wins"): 7 / 24, (1, "wins_by_1_sd"): 2 / 24, (1, "wins_by_2_sd"): 2 / 24}
    )


def test_a_measure_that_the_pool_is_too_small_for_is_absent_rather_than_zero():
    assert set(values(feasibility_curves([pools([0, 5], [0, 1])], 0.1)["feasibility"])) == {(1, "wins")}


def test_feasibility_is_repeated_where_the_detector_was_right():
    marked = [Candidate(5, 1, detected=True), Candidate(0, 1, detected=False)]
    unmarked = [
        Candidate(0, 1, detected=False),
        Candidate(1, 1, detected=False),
        Candidate(9, 1, detected=True),
    ]
    curves = feasibility_curves([Pools("a", 0, 1.0, 5, marked, unmarked)], 0.1)
    assert values(curves["feasibility"]) == {(1, "wins"): 0.25}
    assert values(curves["feasibility_where_detection_is_right"]) == {(1, "wins"): 1}
