import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from inkshield.core import ConfigError, DataError
from inkshield.watermarks import trgof, trgof_critical_value
from inkshield.watermarks.tests.base import SMALLEST_PVALUE, TestResult
from inkshield.watermarks.tests.crossing import crossing_probability
from inkshield.watermarks.tests.goodness_of_fit import trgof_statistic

PIVOTS = st.lists(st.floats(0, 1), min_size=1, max_size=40)
DIVERGENCES = st.sampled_from([-1, 0, 0.5, 1, 2]) | st.floats(-1, 2)
RULES = st.sampled_from(["clamp", "drop"])


@pytest.fixture(scope="module")
def vectors(shared):
    return json.loads((shared / "vectors" / "trgof.json").read_text())


def test_reference_statistics_and_pvalues(vectors):
    for case in vectors["cases"]:
        for want in case["results"]:
            got = trgof(case["pivots"], want["s"], want["rule"])
            assert got.statistic == pytest.approx(want["statistic"], rel=1e-6, abs=0)
            assert got.pvalue == pytest.approx(want["pvalue"], rel=1e-6, abs=0)


def test_reference_critical_values(vectors):
    for want in vectors["critical_values"]:
        got = trgof_critical_value(want["n"], want["alpha"], want["s"], want["rule"])
        assert got == pytest.approx(want["critical"], rel=1e-6)


@pytest.mark.parametrize("n", [1, 7, 400, 1025, 1026, 5000])
@pytest.mark.parametrize("slope", [1e-200, 0.3, 0.999])
def test_a_line_through_the_origin_is_crossed_with_the_chance_of_its_slope(n, slope):
    """Daniels' theorem."""
    bounds = slope * np.arange(1, n + 1) / n
    assert crossing_probability(bounds, 0.0) == pytest.approx(slope, rel=1e-8, abs=0)


@pytest.mark.parametrize(("n", "z"), [(400, 0.5), (400, 15), (3000, 1), (3000, 17), (100_000, 2)])
def test_a_shifted_diagonal_gives_the_kolmogorov_smirnov_tail(n, z):
    shift = z / math.sqrt(n)
    bounds = np.maximum(np.arange(1, n + 1) / n - shift, 0)
    assert crossing_probability(bounds, 0.0) == pytest.approx(special.smirnov(n, shift), rel=1e-8, abs=0)


@pytest.mark.parametrize("n", [1, 2, 5, 10, 60])
@pytest.mark.parametrize(
    ("s", "rule", "cutoff"),
    [(2, "clamp", None), (2, "drop", None), (1, "drop", 0.001), (0.3, "clamp", 0.01), (-1, "clamp", None)],
)
def test_the_pvalue_is_the_share_of_unmarked_texts_that_score_as_high(n, s, rule, cutoff):
    trials = 3000
    results = [trgof(row, s, rule, cutoff) for row in np.random.default_rng(n).random((trials, n))]
    statistics = np.array([result.statistic for result in results])
    for index in np.argsort(statistics)[[1500, 2700, 2970]]:
        share, pvalue = np.mean(statistics >= statistics[index]), results[index].pvalue
        assert abs(share - pvalue) <= 4 * math.sqrt(pvalue * (1 - pvalue) / trials)


@given(PIVOTS, DIVERGENCES, RULES, st.none() | st.floats(1e-100, 1))
def test_any_input_gives_a_finite_statistic_and_a_pvalue(pivots, s, rule, cutoff):
    result = trgof(pivots, s, rule, cutoff)
    assert 0 <= result.statistic < math.inf
    assert 0 < result.pvalue <= 1
    assert trgof_statistic(pivots[::-1], s, rule, cutoff) == result.statistic


@given(PIVOTS, DIVERGENCES, st.floats(0.01, 1))
def test_under_clamp_larger_pivots_are_never_less_evidence(pivots, s, power):
    assert trgof(np.array(pivots) ** power, s).pvalue <= trgof(pivots, s).pvalue * (1 + 1e-7)


def test_drop_ignores_the_strongest_evidence():
    pivots = [1 - 1e-9] * 200
    assert trgof(pivots, rule="drop") == TestResult(0, 1)
    assert trgof(pivots[:50]).pvalue == pytest.approx(50.0**-50, rel=1e-9, abs=0)


@pytest.mark.parametrize("s", [0, 0.5, 1, 2])
def test_the_special_values_of_s_are_limits_of_their_neighbours(s):
    pivots = np.random.default_rng(0).random(100) ** 0.6
    assert trgof(pivots, s - 1e-12).pvalue == pytest.approx(trgof(pivots, s).pvalue, rel=1e-8)


def test_marked_pivots_are_detected_and_an_underflow_is_not_zero():
    rng = np.random.default_rng(0)
    assert SMALLEST_PVALUE < trgof(rng.random(400) ** 0.02).pvalue < 1e-100
    assert trgof(rng.random(100_000) ** 0.01).pvalue == SMALLEST_PVALUE


def test_no_pivots_are_no_evidence():
    assert trgof([]) == TestResult(0, 1)


@pytest.mark.parametrize("n", [1, 2, 3, 10, 50])
@pytest.mark.parametrize("rule", ["clamp", "drop"])
@pytest.mark.parametrize("alpha", [0.01, 0.2])
def test_the_critical_value_gives_the_same_verdict_as_the_pvalue(n, rule, alpha):
    critical = trgof_critical_value(n, alpha, rule=rule)
    for pivots in np.random.default_rng(n).random((400, n)) ** 0.5:
        result = trgof(pivots, rule=rule)
        assert (result.statistic >= critical) == (result.pvalue <= alpha)


def test_the_critical_value_lies_just_above_an_atom_that_is_too_common():
    strongest = trgof([1.0, 1.0])
    assert strongest.pvalue == pytest.approx(0.25)
    assert strongest.statistic < trgof_critical_value(2) < strongest.statistic * (1 + 1e-8)


@pytest.mark.parametrize("pivots", [[0.5, math.nan], [1.5], [-0.1], [[0.5]], 0.5])
def test_bad_pivots_are_refused(pivots):
    with pytest.raises(DataError, match="Pivots"):
        trgof(pivots)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"s": 2.5}, "s must"),
        ({"rule": "clam"}, "Did you mean 'clamp'"),
        ({"cutoff": 0}, "cutoff must"),
        ({"alpha": 1}, "alpha must"),
        ({"n": 0}, "at least one"),
    ],
)
def test_bad_options_are_refused(option, message):
    with pytest.raises(ConfigError, match=message):
        trgof_critical_value(**{"n": 10} | option)
