"""An exact test of whether paired items got worse, and how much it can see.

If two runs differ only by sampling, any of an item's samples could as well have fallen to the other run.
The test assumes nothing else. Scores and losses are signed so that more is worse.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from inkshield.stats.intervals import CONFIDENCE

_POWER = 0.8
_RESOLUTION = 2048
_ROUNDING_ERROR = 1e-12
_SAME_SCORE = 1e-9
_NEGLIGIBLE = 1e-24

Samples = tuple[Sequence[float], Sequence[float]]
"""One item's scores before and after."""


class Significance(NamedTuple):
    pvalue: float
    least: float
    """The smallest p-value that any arrangement of these scores would give."""


class _Distribution(NamedTuple):
    """The chances of the whole numbers from `start` on."""

    start: int
    chances: NDArray[np.float64]


def sign_test(worse: int, better: int) -> float:
    """McNemar's exact one-sided p-value: at least `worse` heads from `worse + better` fair coins."""
    return float(special.bdtrc(worse - 1, worse + better, 0.5)) if worse else 1.0


def permutation_test(items: Iterable[Samples]) -> Significance:
    """The chance that the scores before sum to so little. With one binary score a side, McNemar's test.

    Scores are rounded to a grid so that the whole distribution can be computed, with no random draws.
    The rounding ignores which side a score is on, so the p-value stays exact for the rounded scores.
    """
    pools = [(len(before), [*before, *after]) for before, after in items]
    moved = [(count, pool) for count, pool in pools if max(pool) - min(pool) > _SAME_SCORE]
    if not moved:
        return Significance(1.0, 1.0)
    scale = max(_RESOLUTION, 8 * len(moved)) / sum(max(pool) - min(pool) for _, pool in moved)
    steps = [[math.ceil((score - min(pool)) * scale) for score in pool] for _, pool in moved]
    unit = math.gcd(*(step for own in steps for step in own))
    kinds, observed = Counter[tuple[int, tuple[int, ...]]](), 0
    for (count, _), own in zip(moved, steps, strict=True):
        kinds[count, tuple(sorted(step // unit for step in own))] += 1
        observed += sum(own[:count]) // unit
    parts = [(_sums_of_subsets(*kind), times) for kind, times in kinds.items()]
    start, chances = functools.reduce(_added, (_repeated(*part) for part in parts))
    pvalue = float(np.clip(chances[: max(observed - start + 1, 0)].sum(), _ROUNDING_ERROR, 1.0))
    return Significance(
        pvalue, min(pvalue, math.prod(float(one.chances[0]) ** times for one, times in parts))
    )


@functools.lru_cache(maxsize=4096)
def _sums_of_subsets(size: int, steps: tuple[int, ...]) -> _Distribution:
    ways = np.zeros((size + 1, sum(steps[-size:]) + 1))
    ways[0, 0] = 1
    for step in steps:
        ways[1:, step:] += ways[:-1, : ways.shape[1] - step].copy()
    least = sum(steps[:size])
    return _Distribution(least, ways[size, least:] / ways[size].sum())


def _added(one: _Distribution, other: _Distribution) -> _Distribution:
    """Without the far tails, so that the length grows only with the root of the items."""
    chances = np.convolve(one.chances, other.chances)
    first, last = np.flatnonzero(chances > _NEGLIGIBLE)[[0, -1]]
    return _Distribution(one.start + other.start + int(first), chances[first : last + 1])


def _repeated(one: _Distribution, times: int) -> _Distribution:
    if times == 1:
        return one
    half = _repeated(one, times // 2)
    return _added(_added(half, half), one) if times % 2 else _added(half, half)


def tarone_level(alpha: float, least: Sequence[float]) -> float:
    """Each test's share of `alpha`, when those whose `least` p-value is above it get none (Tarone, 1990)."""
    ordered = sorted(least)
    return alpha / next((k for k in range(1, len(ordered)) if ordered[k] > alpha / k), len(ordered) or 1)


def fewest_items(alpha: float) -> int:
    """With fewer pairs than this, the test cannot reject at `alpha` even if every item gets worse."""
    return math.ceil(-math.log2(alpha))


def detectable_loss(losses: Sequence[float], alpha: float, step: float | None) -> float | None:
    """About the smallest mean loss that would reject at `alpha`, amid this much noise; None if none would.

    For binary scores `step` is the distance between the two, and the answer is exact.
    """
    n = len(losses)
    if step is not None:
        better = sum(loss < 0 for loss in losses)
        enough = (worse for worse in range(better, n - better + 1) if sign_test(worse, better) <= alpha)
        return next(((worse - better) * step / n for worse in enough), None)
    z = -float(special.ndtri(alpha))
    return z * float(np.std(losses)) / math.sqrt(n - z**2) if n >= fewest_items(alpha) else None


def items_needed(losses: Sequence[float], margin: float, alpha: float, span: float) -> int | None:
    """About how many such items would settle, four times in five, whether the loss is within `margin`.

    `span` is the range of a score. The plan is for no true loss, unless these items have already shown one.
    """
    n, mean, variance = len(losses), float(np.mean(losses)), float(np.var(losses))
    z_power = float(special.ndtri(_POWER))
    if mean > margin:
        z = z_power - float(special.ndtri(alpha))
        return max(math.ceil(z**2 * (variance + mean**2) / mean**2), fewest_items(alpha), n + 1)
    z = z_power + float(special.ndtri((1 + CONFIDENCE) / 2))
    imagined = 2 * span**2 if math.isfinite(span) else 0.0  # the interval's two items at the extremes
    for room in (margin, margin - mean):
        if room > _ROUNDING_ERROR:
            # Solves room**2 = z**2 * (variance + imagined / items) / items.
            scale = (z / room) ** 2
            items = math.ceil(scale * (variance + math.sqrt(variance**2 + 4 * imagined / scale)) / 2)
            if items > n:
                return items
    return None
