"""Exact tests for a sum of independent terms whose null distributions are known.

Scores are rounded to a lattice *before* anything is looked up, the observed ones with the rest. The
p-value is then the exact tail of the rounded sum: it is valid however coarse the lattice, and rounding
changes a z-score by under 1%. Rounding the null up instead would shift it by half a step per term.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from inkshield.core import ConfigError, DataError
from inkshield.watermarks.tests.base import NO_EVIDENCE, Floats, Integers, TestResult, as_pivots, as_pvalue

# Pivots fall into 64 cells, even on the logit scale: narrow near 1, where the evidence of a mark lies.
_EDGES = np.concatenate([[0.0], 1 / (1 + np.exp(-np.linspace(-6.0, 12.6, 63))), [1.0]])
_CELL_CENTRES, _CELL_CHANCES = (_EDGES[:-1] + _EDGES[1:]) / 2, np.diff(_EDGES)

_STEPS_PER_SD = 10  # lattice steps to a typical term's standard deviation
_TRIMMED = 1e-16  # tilted masses below this are cut from the ends of a partial sum
_LOST_PER_TERM = 1e-12  # added back to the tilted tail: more than trimming and round-off can take from it
_WINDOW_LOG_ODDS = 30.0  # the transform's window misses e^-30 of the tilted sum on each side


def score_sum_test(pivots: ArrayLike, score: Callable[[Floats], Floats]) -> TestResult:
    """Test that `pivots` are independent uniforms, by the sum over t of a score g_t(pivot t).

    `score` must broadcast. It is called with the pivots as a column (n, 1), and with a row (1, m) of
    values in (0, 1). For the row it returns (n, m), or (1, m) if all terms share one function; so give
    per-token parameters the shape (n, 1). They may depend on anything but the pivots.
    """
    values = as_pivots(pivots)
    if not len(values):
        return NO_EVIDENCE
    cells = np.searchsorted(_EDGES[1:-1], values)
    pvalue = _sum_pvalue(score(_CELL_CENTRES[None]), _CELL_CHANCES, cells)
    return TestResult(float(score(values[:, None]).sum()), pvalue)


def weighted_binomial_test(hits: ArrayLike, weights: ArrayLike, rate: float) -> TestResult:
    """Test that `hits` are independent and each true with chance `rate`, by the sum of their `weights`.

    The weights may depend on anything but the hits. With equal weights this is the binomial test.
    """
    outcomes, gains = np.asarray(hits, dtype=bool), np.asarray(weights, dtype=np.float64)
    if outcomes.ndim != 1 or outcomes.shape != gains.shape:
        raise DataError(f"Give one weight for each hit: their shapes are {gains.shape} and {outcomes.shape}.")
    if not 0 < rate < 1:
        raise ConfigError(f"The rate of hits must lie strictly between 0 and 1, but is {rate}.")
    if not len(outcomes):
        return NO_EVIDENCE
    scores = np.column_stack([np.zeros_like(gains), gains])
    pvalue = _sum_pvalue(scores, np.array([1 - rate, rate]), outcomes.astype(np.int64))
    return TestResult(float(gains[outcomes].sum()), pvalue)


def _sum_pvalue(scores: Floats, chances: Floats, outcomes: Integers) -> float:
    """The tail of a sum whose term t is `scores[t, k]` with `chances[k]`. One row may stand for all."""
    if not np.isfinite(scores).all():
        raise DataError("A score or weight is infinite or NaN. Clip the probabilities that it comes from.")
    n, rows = len(outcomes), len(scores)
    # Counting down from each term's best score keeps every tilting factor at or below 1.
    gaps = scores.max(axis=1, keepdims=True) - scores
    widest = gaps.max()
    if widest == 0:
        return 1.0
    gaps /= widest
    typical_sd = math.sqrt(np.mean(gaps**2 @ chances - (gaps @ chances) ** 2))
    # Short sums can afford a finer lattice. The floor bounds the work when one score dwarfs the rest.
    step = max(typical_sd / max(_STEPS_PER_SD, 100 / math.sqrt(n)), 1 / 4096)
    shortfalls = np.rint(gaps / step).astype(np.int64, order="C")
    observed = int(shortfalls[np.arange(n) % rows, outcomes].sum())
    return as_pvalue(_lower_tail(shortfalls, chances, n // rows, observed))


def _lower_tail(values: Integers, chances: Floats, repeats: int, observed: int) -> float:
    """P(sum <= observed), with each row of `values` drawn from `repeats` times.

    The terms are tilted until `observed` is a typical sum, so that errors which are small beside 1
    are also small beside the tail.
    """
    largest = int(values.max())
    low, high, tilt = 0.0, math.inf, 0.0
    while True:
        tilted, *moments = _tilt(values, chances, np.exp(-tilt * np.arange(largest + 1)))
        log_scale, mean, variance = (repeats * moment for moment in moments)
        miss = mean - max(observed, 0.5)
        if miss**2 <= variance / 4 + 1e-6 or (tilt == 0 and miss < 0):
            break
        low, high = (tilt, high) if miss > 0 else (low, tilt)
        newton = tilt + miss / max(variance, 1e-9)
        ceiling = min(high, 4 * tilt + 8 / largest)
        tilt = newton if low < newton < ceiling else (low + ceiling) / 2

    jump = largest * _WINDOW_LOG_ODDS / 3
    reach = jump + math.sqrt(jump**2 + 2 * variance * _WINDOW_LOG_ODDS)  # Bernstein's inequality
    start = max(0, int(mean - reach))
    stop = min(int(mean + reach) + 1, repeats * int(values.max(axis=1).sum())) + 1
    size = 1 << (stop - start).bit_length()

    # Direct convolution is the faster while the sums are narrow, and the transform once they are wide.
    group = math.isqrt(len(values)) + 1
    spectrum = np.ones(size // 2 + 1, dtype=np.complex128)
    for first in range(0, len(values), group):
        spectrum *= np.fft.rfft(_convolve(values[first : first + group], tilted[first : first + group], size))
    masses = np.fft.irfft(spectrum**repeats, size)

    sums = np.arange(start, min(observed + 1, stop))
    tail = masses[sums % size] @ np.exp(tilt * (sums - observed)) + _LOST_PER_TERM * len(values) * repeats
    return math.exp(log_scale + tilt * observed + math.log(tail))


@njit(cache=True, nogil=True, error_model="numpy")
def _tilt(values: Integers, chances: Floats, factors: Floats) -> tuple[Floats, float, float, float]:
    """Weigh value v by `factors[v]`: the new chances, and their sum's log normaliser, mean and variance."""
    tilted = np.empty(values.shape)
    log_scale = mean = variance = 0.0
    for t in range(len(values)):
        mass = first = second = 0.0
        for k in range(len(chances)):
            tilted[t, k] = weight = chances[k] * factors[values[t, k]]
            mass += weight
            first += weight * values[t, k]
            second += weight * values[t, k] ** 2
        for k in range(len(chances)):
            tilted[t, k] /= mass
        log_scale += math.log(mass)
        mean += first / mass
        variance += max(second / mass - (first / mass) ** 2, 0.0)
    return tilted, log_scale, mean, variance


@njit(cache=True, nogil=True, fastmath={"contract"})
def _convolve(values: Integers, chances: Floats, size: int) -> Floats:
    """The distribution of the sum of one draw from each row, modulo `size`."""
    masses, offset = np.ones(1), 0
    for t in range(len(values)):
        term = np.zeros(values[t].max() + 1)
        for k in range(values.shape[1]):
            term[values[t, k]] += chances[t, k]
        grown = np.zeros(len(masses) + len(term) - 1)
        for value in range(len(term)):
            chance = term[value]
            if chance > _TRIMMED:
                shifted = grown[value:]
                for k in range(len(masses)):
                    shifted[k] += chance * masses[k]
        start, stop = 0, len(grown)
        while grown[start] < _TRIMMED:
            start += 1
        while grown[stop - 1] < _TRIMMED:
            stop -= 1
        masses, offset = grown[start:stop], offset + start
    wrapped = np.zeros(size)
    for k in range(len(masses)):
        wrapped[(offset + k) % size] += masses[k]
    return wrapped
