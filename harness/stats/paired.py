"""An exact test of whether paired items got worse, and how much it can see.

A loss is one item's change, signed so that a positive one is for the worse. If two runs differ only by
sampling, each loss was as likely to have had the other sign. The test assumes nothing else.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from inkshield.stats.intervals import CONFIDENCE

_POWER = 0.8
_RESOLUTION = 4096
_ROUNDING_ERROR = 1e-12


def sign_test(worse: int, better: int) -> float:
    """McNemar's exact one-sided p-value: at least `worse` heads from `worse + better` fair coins."""
    return float(special.bdtrc(worse - 1, worse + better, 0.5)) if worse else 1.0


def sign_flip_test(losses: Sequence[float]) -> float:
    """The chance of a total loss this large if every sign were a coin's toss. For binary scores, McNemar's.

    The sizes are rounded to a grid so that the whole distribution can be computed, with no random draws.
    The rounding ignores signs, so the p-value stays exact for the rounded losses.
    """
    moved = np.array([loss for loss in losses if loss])
    sizes = np.abs(moved)
    if not len(moved) or math.isclose(sizes.min(), sizes.max()):
        return sign_test(int((moved > 0).sum()), int((moved < 0).sum()))
    weights = np.ceil(sizes / sizes.sum() * max(_RESOLUTION, 8 * len(sizes))).astype(int)
    total = int(weights.sum())
    points = 1 << total.bit_length()
    half_angles = np.pi * np.arange(points // 2 + 1) / points
    # The transform of "the weights that fall on the worse side", a sum of independent two-point variables.
    transform = np.exp(-1j * total * half_angles)
    for weight, count in zip(*np.unique(weights, return_counts=True), strict=True):
        transform *= np.cos(weight * half_angles) ** count
    tail = np.fft.irfft(transform, points)[weights[moved > 0].sum() : total + 1].sum()
    return float(np.clip(tail, _ROUNDING_ERROR, 1.0))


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
