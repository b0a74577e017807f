import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from inkshield.stats import mean_interval, median_interval, paired_interval, wilson

RATE = (0.0, 1.0)
rates = st.lists(st.floats(0, 1), min_size=1, max_size=40)
numbers = st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=40)


def coverage(estimates, truth):
    return np.mean([low <= truth <= high for _, low, high in estimates])


@given(st.integers(1, 500).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_wilson_is_scipys(counts):
    expected = stats.binomtest(*counts).proportion_ci(method="wilson")
    assert wilson(*counts) == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.parametrize(("successes", "n"), [(0, 0), (-1, 5), (6, 5), (math.nan, 5)])
def test_impossible_counts_are_refused(successes, n):
    with pytest.raises(ValueError, match="successes"):
        wilson(successes, n)


@pytest.mark.parametrize("interval", [mean_interval, paired_interval, median_interval])
@pytest.mark.parametrize("scores", [[], [0.5, math.nan], [0.5, math.inf], [0.5, None]])
def test_what_was_not_scored_is_refused(interval, scores):
    with pytest.raises(ValueError, match="finite"):
        interval(scores, RATE)


@given(rates)
def test_a_bounded_interval_holds_its_value_and_is_never_a_point(scores):
    value, low, high = mean_interval(scores, RATE)
    assert value == pytest.approx(sum(scores) / len(scores))
    assert 0 <= low <= value <= high <= 1
    assert high - low > 1 / (len(scores) + 4)


@given(rates, st.randoms())
def test_order_and_scale_do_not_matter(scores, random):
    grades = [1 + 4 * round(score, 3) for score in scores]
    random.shuffle(grades)
    expected = [1 + 4 * end for end in mean_interval([round(score, 3) for score in scores], RATE)]
    assert mean_interval(grades, (1, 5)) == pytest.approx(expected)


@given(numbers, st.data())
def test_swapping_the_sides_mirrors_a_difference(changes, data):
    clusters = data.draw(st.lists(st.integers(0, 3), min_size=len(changes), max_size=len(changes)))
    value, low, high = paired_interval(changes, clusters=clusters)
    mirrored = paired_interval([-change for change in changes], clusters=clusters)
    assert mirrored == pytest.approx((-value, -high, -low))
    plain = paired_interval(changes)
    assert low <= plain.low <= value <= plain.high <= high


def test_symmetric_unbounded_scores_get_students_interval():
    scores = [1.0, 2.0, 4.0, 6.0, 7.0]
    assert mean_interval(scores)[1:] == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval())


def test_one_unbounded_score_fixes_no_end():
    assert mean_interval([3.0], (1, math.inf)) == (3, 1, math.inf)


def test_binary_pairs_get_bonett_and_prices_interval():
    up, down = (12 + 1) / 102, (4 + 1) / 102
    half = stats.norm.ppf(0.975) * math.sqrt((up + down - (up - down) ** 2) / 102)
    found = paired_interval([1] * 12 + [-1] * 4 + [0] * 84, RATE)
    assert found == pytest.approx((0.08, up - down - half, up - down + half))


def test_equal_clusters_get_students_interval_on_their_means():
    means = [0.0, 1.0, 5.0]
    found = paired_interval([mean + e for mean in means for e in (-0.1, 0.1)], clusters=list("aabbcc"))
    assert found[1:] == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval())


@pytest.mark.parametrize("n", [12, 24, 200])
def test_exact_coverage_of_a_rate(n):
    estimates = [mean_interval([1] * k + [0] * (n - k), RATE) for k in range(n + 1)]
    covered = [
        stats.binom.pmf([k for k, (_, low, high) in enumerate(estimates) if low <= p <= high], n, p).sum()
        for p in np.linspace(0.02, 0.98, 49)
    ]
    assert np.mean(covered) == pytest.approx(0.955, abs=0.01)
    assert min(covered) > 0.91


@pytest.mark.parametrize(("up", "down"), [(0.02, 0.02), (0.1, 0.0), (0.18, 0.03), (0.4, 0.4), (0.9, 0.0)])
@pytest.mark.parametrize("n", [12, 24, 60])
def test_exact_coverage_of_a_paired_difference(n, up, down):
    counts = [(a, b, n - a - b) for a in range(n + 1) for b in range(n + 1 - a)]
    chances = stats.multinomial.pmf(counts, n, [up, down, 1 - up - down])
    covered = 0
    for count, chance in zip(counts, chances, strict=True):
        if chance > 1e-6:
            _, low, high = paired_interval(np.repeat([1, -1, 0], count), RATE)
            covered += chance * (low <= up - down <= high)
    assert covered > 0.93


@pytest.mark.parametrize(
    ("draw", "truth", "bounds", "least"),
    [
        (lambda rng, size: rng.beta(0.2, 3, size), 0.2 / 3.2, RATE, 0.94),
        (lambda rng, size: (rng.random(size) < 0.05) * 0.9, 0.045, RATE, 0.94),
        (lambda rng, size: rng.integers(1, 6, size), 3, (1, 5), 0.94),
        (lambda rng, size: rng.normal(size=size), 0, (-math.inf, math.inf), 0.94),
        (lambda rng, size: rng.lognormal(0, 0.5, size), math.exp(0.125), (0, math.inf), 0.94),
        (lambda rng, size: rng.lognormal(0, 1, size), math.exp(0.5), (0, math.inf), 0.89),
    ],
    ids=["overlap", "rare leaks", "grades", "rewards", "perplexity", "very long tail"],
)
def test_coverage_of_a_mean_of_24(draw, truth, bounds, least):
    samples = draw(np.random.default_rng(0), (2000, 24))
    assert coverage((mean_interval(sample, bounds) for sample in samples), truth) >= least


def test_coverage_of_a_median():
    samples = np.random.default_rng(0).lognormal(size=(1000, 17))
    # The 5th and 13th of 17 hold the median with a chance of 95.1%.
    assert median_interval(samples[0])[1:] == tuple(np.sort(samples[0])[[4, 12]])
    assert coverage(map(median_interval, samples), 1) == pytest.approx(0.951, abs=0.02)
    assert median_interval([0.2] * 5, RATE) == (0.2, 0, 1)
