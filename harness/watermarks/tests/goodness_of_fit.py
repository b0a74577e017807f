"""Tr-GoF, the truncated goodness-of-fit test for Gumbel pivots, with its exact null distribution.

From Li, Ruan, Wang, Long and Su, "Robust Detection of Watermarks for Large Language Models Under Human
Edits". The statistic is n times the largest divergence K_s(i/n, p_(i)) between a rank and its sorted
p-value p = 1 - pivot, over the p-values that are smaller than their rank. The paper prints its logarithm.
"""

import functools
import math
from typing import Literal, get_args

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from inkshield.core.errors import ConfigError, unknown
from inkshield.watermarks.tests.base import (
    Floats,
    PivotTest,
    TestResult,
    as_pivots,
    as_pvalue,
    check_alpha,
    detection_test,
)
from inkshield.watermarks.tests.crossing import crossing_probability

Rule = Literal["clamp", "drop"]

_RULES = get_args(Rule)
# Clamped p-values tie, so the statistic has atoms. A value this close to one, relatively, counts as on it.
_ATOM_WIDTH = 1e-9


@detection_test("trgof", version=1)
class TrGoF(PivotTest):
    """Truncated goodness of fit, which is robust to edits."""

    s: float = 2.0
    rule: Rule = "clamp"
    cutoff: float | None = None

    def of_pivots(self, pivots: Floats) -> TestResult:
        return trgof(pivots, self.s, self.rule, self.cutoff)

    def too_few(self, n: int, alpha: float) -> bool:
        # "drop" ignores the largest pivots, and just below them it has no least p-value.
        return n < 2 if self.rule == "drop" else super().too_few(n, alpha)


def trgof(pivots: ArrayLike, s: float = 2.0, rule: Rule = "clamp", cutoff: float | None = None) -> TestResult:
    """Test the null hypothesis that `pivots` are independent uniforms, against some being too large.

    `s`, in [-1, 2], picks the divergence: 2 is Higher Criticism and 1 is Berk-Jones. P-values under
    `cutoff` (default 1/n) are raised to it by `rule="clamp"` and ignored by `rule="drop"`. The second
    is the paper's rule; under it a very strong mark can score less than a weak one.

    The p-value is the exact P(T >= statistic). It is 1 when there are no pivots. (With `drop` and s <= 0
    it is too high by less than n * cutoff^(n - 1), which shows only on a handful of pivots.)
    """
    values = as_pivots(pivots)
    cutoff = _checked_cutoff(len(values), s, rule, cutoff)
    statistic = _statistic(np.sort(1 - values), float(s), rule == "drop", cutoff)
    return TestResult(statistic, _pvalue(statistic, len(values), s, rule, cutoff))


def trgof_statistic(
    pivots: ArrayLike, s: float = 2.0, rule: Rule = "clamp", cutoff: float | None = None
) -> float:
    """The statistic of `trgof`, without the cost of its p-value."""
    values = as_pivots(pivots)
    cutoff = _checked_cutoff(len(values), s, rule, cutoff)
    return _statistic(np.sort(1 - values), float(s), rule == "drop", cutoff)


@functools.lru_cache(maxsize=4096)
def trgof_critical_value(
    n: int, alpha: float = 0.01, s: float = 2.0, rule: Rule = "clamp", cutoff: float | None = None
) -> float:
    """The least t with P(T >= t) <= `alpha` for `n` unmarked pivots, to a relative 1e-10.

    So `statistic >= t` is the same verdict as `pvalue <= alpha`. Where the tail jumps over `alpha` at
    an atom of `clamp`, t lies just above that atom and the test's size is below `alpha`. Where `n` is too
    small for any outcome to be so rare, t lies just above the largest possible statistic.
    """
    from scipy.optimize import brentq

    if n < 1:
        raise ConfigError(f"A critical value needs at least one pivot, but n is {n}.")
    check_alpha(alpha)
    floor = _checked_cutoff(n, s, rule, cutoff)

    @functools.cache
    def excess(log_t: float) -> float:
        return math.log(_pvalue(math.exp(log_t), n, s, rule, floor)) - math.log(alpha)

    low, high, tolerance = -25.0, 2.0, 2e-11
    if excess(low) <= 0:
        return math.exp(low)
    while excess(high) > 0:
        low, high = high, high + 1
    return math.exp(brentq(excess, low, high, xtol=tolerance, maxiter=500) + 2 * tolerance)


def _checked_cutoff(n: int, s: float, rule: Rule, cutoff: float | None) -> float:
    if not -1 <= s <= 2:
        raise ConfigError(f"Tr-GoF's s must lie in [-1, 2], but is {s}.")
    if rule not in _RULES:
        raise ConfigError(unknown("truncation rule", rule, _RULES))
    if cutoff is None:
        return 1 / max(n, 1)
    if not 1e-100 <= cutoff <= 1:
        raise ConfigError(f"Tr-GoF's cutoff must lie in [1e-100, 1], but is {cutoff}. Omit it to get 1/n.")
    return float(cutoff)


def _pvalue(statistic: float, n: int, s: float, rule: Rule, cutoff: float) -> float:
    if statistic == 0:
        return 1.0
    bounds = _boundary(statistic / n, n, float(s), cutoff)
    return as_pvalue(crossing_probability(bounds, cutoff if rule == "drop" else 0.0))


@njit(cache=True, nogil=True, error_model="numpy")
def _statistic(ordered: Floats, s: float, drop: bool, cutoff: float) -> float:
    n = len(ordered)
    largest = 0.0
    for i in range(n if s > 0 else n - 1):  # for s <= 0 the divergence is infinite at rank 1
        rank, p = (i + 1) / n, max(ordered[i], cutoff)
        if p < rank and not (drop and ordered[i] < cutoff):
            largest = max(largest, _divergence(rank, p, s))
    return n * largest


@njit(cache=True, nogil=True, error_model="numpy")
def _boundary(level: float, n: int, s: float, cutoff: float) -> Floats:
    """For each rank, the largest p-value whose divergence reaches `level`; 0 if that is under the cutoff."""
    bounds = np.zeros(n)
    bound = 0.0
    for i in range(n):
        rank = (i + 1) / n
        if s > 0 or rank < 1:
            if bound == 0 and rank > cutoff and _divergence(rank, cutoff, s) >= level * (1 - _ATOM_WIDTH):
                bound = cutoff
            if bound > 0:
                bound = min(_root(rank, level, s, bound), 1 - 2.0**-53)
        bounds[i] = bound
    return bounds


@njit(cache=True, error_model="numpy")
def _root(rank: float, level: float, s: float, p: float) -> float:
    """Raise `p` until its divergence from `rank` has fallen to `level`."""
    if s == 2:
        return max(p, rank**2 / (rank + level + math.sqrt(level * (level + 2 * rank * (1 - rank)))))
    # The divergence is convex and falling in p, so Newton's steps from the left never overshoot.
    while p < rank:
        descent = _box_cox(rank / p, s) - _box_cox((1 - rank) / (1 - p), s)
        step = (_divergence(rank, p, s) - level) / descent
        if not step > 0:
            break
        p += step
        if step < max(1e-7 * min(p, rank - p), 1e-15 * p):  # what remains is about its square
            break
    return min(p, rank)


@njit(cache=True, error_model="numpy")
def _divergence(rank: float, p: float, s: float) -> float:
    """K_s(rank, p), in a form that stays accurate at and near s = 0 and s = 1."""
    if s == 2:
        return (rank - p) ** 2 / (2 * p * (1 - p))
    if s < 0.5:
        rank, p, s = p, rank, 1 - s
    upper = (1 - rank) * _box_cox((1 - p) / (1 - rank), 1 - s) if rank < 1 else 0.0
    return -(rank * _box_cox(p / rank, 1 - s) + upper) / s


@njit(cache=True, error_model="numpy")
def _box_cox(x: float, power: float) -> float:
    """(x^power - 1) / power, and its limit ln x at power 0."""
    return math.expm1(power * math.log(x)) / power if power else math.log(x)
