"""95% confidence intervals for means and paired differences of independent items."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

CONFIDENCE = 0.95
_Z = float(special.ndtri((1 + CONFIDENCE) / 2))

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)


class Estimate(NamedTuple):
    """A value and its interval. An end that the data cannot fix is infinite."""

    value: float
    low: float
    high: float


def wilson(successes: float, n: int) -> Bounds:
    """Wilson's score interval for a proportion."""
    if n < 1 or not 0 <= successes <= n:
        raise ValueError(f"Need n >= 1 and 0 <= successes <= n, got {successes} of {n}.")
    centre = (successes + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(successes * (n - successes) / n + _Z**2 / 4) / (n + _Z**2)
    return (0.0 if successes == 0 else centre - half, 1.0 if successes == n else centre + half)


def mean_interval(scores: Sequence[float], bounds: Bounds = UNBOUNDED) -> Estimate:
    """The mean of scores that lie within `bounds`.

    Scores that are all at one bound or the other get Wilson's interval. Other bounded scores get Agresti
    and Coull's: a few imagined items at each bound, so that twenty equal scores do not pass for certainty.
    Unbounded scores get Student's t.
    """
    lowest, highest = bounds
    if math.isfinite(highest - lowest) and all(score in bounds for score in scores):
        low, high = wilson(sum(score == highest for score in scores), len(scores))
        span = highest - lowest
        return Estimate(float(np.mean(scores)), lowest + span * low, lowest + span * high)
    return _interval(scores, bounds, imagined=_Z**2 / 2)


def paired_interval(differences: Sequence[float], bounds: Bounds = UNBOUNDED) -> Estimate:
    """The mean of per-item differences between two scores that each lie within `bounds`.

    One imagined item at each extreme makes this Bonett and Price's interval when the scores are binary.
    """
    span = bounds[1] - bounds[0]
    return _interval(differences, (-span, span), imagined=1.0)


def _interval(scores: Sequence[float], bounds: Bounds, imagined: float) -> Estimate:
    if not len(scores):
        raise ValueError("Need at least one score.")
    n, mean = len(scores), float(np.mean(scores))
    if math.isfinite(bounds[1] - bounds[0]):
        values, weights = np.array([*scores, *bounds]), np.array([1.0] * n + [imagined] * 2)
        centre = float(np.average(values, weights=weights))
        half = _Z * math.sqrt(np.average((values - centre) ** 2, weights=weights) / weights.sum())
    elif n > 1:
        centre = mean
        half = float(special.stdtrit(n - 1, (1 + CONFIDENCE) / 2) * np.std(scores, ddof=1) / math.sqrt(n))
    else:
        centre, half = mean, math.inf
    return Estimate(mean, min(mean, max(bounds[0], centre - half)), max(mean, min(bounds[1], centre + half)))
