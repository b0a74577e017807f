"""95% confidence intervals for means, medians and paired differences."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from inkshield.core import UNBOUNDED

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2
_Z = float(special.ndtri(1 - _TAIL))

Bounds = tuple[float, float]
K = TypeVar("K")


class Estimate(NamedTuple):
    """A value and its interval. An end that the data cannot fix is infinite."""

    value: float
    low: float
    high: float


def means_by(samples: Iterable[tuple[K, float | None]]) -> dict[K, float]:
    """Each item's mean over its samples, which are not independent of each other. `None` is left out."""
    scored = defaultdict(list)
    for item, score in samples:
        if score is not None:
            scored[item].append(score)
    return {item: statistics.fmean(scores) for item, scores in scored.items()}


def wilson(successes: float, n: int) -> Bounds:
    """Wilson's score interval for a proportion."""
    if n < 1 or not 0 <= successes <= n:
        raise ValueError(f"Need n >= 1 and 0 <= successes <= n, got {successes} of {n}.")
    centre = (successes + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(successes * (n - successes) / n + _Z**2 / 4) / (n + _Z**2)
    return (0.0 if successes == 0 else centre - half, 1.0 if successes == n else centre + half)


def mean_interval(scores: Sequence[float], bounds: Bounds = UNBOUNDED) -> Estimate:
    """The mean of independent scores that lie within `bounds`.

    Scores that are all at one bound or the other get Wilson's interval. Other bounded scores get Agresti
    and Coull's: a few imagined items at each bound, so that twenty equal scores do not pass for certainty.
    Unbounded scores get Student's t, lengthened on the side of their long tail.
    """
    values, (lowest, highest) = _checked(scores), bounds
    span = highest - lowest
    if math.isfinite(span) and ((values == lowest) | (values == highest)).all():
        low, high = wilson(int((values == highest).sum()), len(values))
        return _within(bounds, float(values.mean()), lowest + span * low, lowest + span * high)
    return _interval(values, bounds, imagined=_Z**2 / 2)


def paired_interval(
    differences: Sequence[float], bounds: Bounds = UNBOUNDED, clusters: Sequence[Hashable] | None = None
) -> Estimate:
    """The mean of per-item differences between two scores that each lie within `bounds`.

    One imagined item at each extreme makes this Bonett and Price's interval when the scores are binary.
    Items with the same label in `clusters` share some luck, such as a watermark key. Given two clusters or
    more, the interval also covers the mean over clusters that were not drawn.
    """
    values, span = _checked(differences), bounds[1] - bounds[0]
    mean, low, high = _interval(values, (-span, span), imagined=1.0)
    # A few clusters can agree by chance, so they may widen the items' interval but never narrow it.
    error, count = _jackknife(values, clusters or ())
    half = _student(count - 1) * error if error else 0.0
    return _within((-span, span), mean, min(low, mean - half), max(high, mean + half))


def cluster_pvalue(losses: Sequence[float], clusters: Sequence[Hashable]) -> float:
    """How well the luck of the clusters explains a mean loss this large. One cluster explains nothing: 0."""
    values = _checked(losses)
    error, count = _jackknife(values, clusters)
    return float(special.stdtr(count - 1, -values.mean() / error)) if error else 0.0


def median_interval(scores: Sequence[float], bounds: Bounds = UNBOUNDED) -> Estimate:
    """The median, between two order statistics. Fewer than six scores say nothing beyond `bounds`."""
    values = np.sort(_checked(scores))
    n = len(values)
    dropped = int((special.bdtr(np.arange(n), n, 0.5) <= _TAIL).sum())
    padded = [bounds[0], *values.tolist(), bounds[1]]
    return Estimate(float(np.median(values)), padded[dropped], padded[-1 - dropped])


def _checked(scores: Sequence[float]) -> NDArray[np.float64]:
    values = np.asarray(scores, dtype=np.float64)
    if not len(values) or not np.isfinite(values).all():
        raise ValueError("Need at least one score, and only finite ones. Leave out what was not scored.")
    return values


def _interval(values: NDArray[np.float64], bounds: Bounds, imagined: float) -> Estimate:
    n, mean = len(values), float(values.mean())
    if math.isfinite(bounds[1] - bounds[0]):
        total = n + 2 * imagined
        centre = (n * mean + imagined * sum(bounds)) / total
        squares = float(((values - centre) ** 2).sum()) + imagined * sum(
            (end - centre) ** 2 for end in bounds
        )
        half = _Z * math.sqrt(squares) / total
        return _within(bounds, mean, centre - half, centre + half)
    if n == 1:
        return Estimate(mean, *bounds)
    deviations, t = values - mean, _student(n - 1)
    spread = math.sqrt(float((deviations**2).sum()) / (n - 1))
    error = spread / math.sqrt(n)
    # The first Cornish-Fisher term (Johnson, 1978). A perplexity's sample rarely holds enough of its tail.
    skew = float(((deviations / spread) ** 3).mean()) if spread else 0.0
    shift = error * skew * (2 * t**2 + 1) / (6 * math.sqrt(n))
    return _within(bounds, mean, mean - t * error + min(shift, 0), mean + t * error + max(shift, 0))


def _jackknife(values: NDArray[np.float64], clusters: Sequence[Hashable]) -> tuple[float, int]:
    """The standard error from leaving out each cluster in turn, and how many there are."""
    numbers = {cluster: number for number, cluster in enumerate(dict.fromkeys(clusters))}
    if (count := len(numbers)) < 2:
        return 0.0, count
    members = np.array([numbers[cluster] for cluster in clusters])
    moves = np.bincount(members, values - values.mean()) / (len(values) - np.bincount(members))
    return math.sqrt((count - 1) / count * float((moves**2).sum())), count


def _student(degrees_of_freedom: int) -> float:
    return float(special.stdtrit(degrees_of_freedom, 1 - _TAIL))


def _within(bounds: Bounds, value: float, low: float, high: float) -> Estimate:
    return Estimate(value, min(value, max(bounds[0], low)), max(value, min(bounds[1], high)))
