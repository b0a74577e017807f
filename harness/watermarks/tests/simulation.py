"""The model-free study of the Tr-GoF paper: how sparse and how faint may a mark be and still be found?

Of n pivots a share n^-p is marked. Each marked one comes from five tokens, the likeliest with probability
1 - n^-q and the rest equal. As n grows, Tr-GoF detects the mark wherever q + 2p < 1, which no test can
better, and a sum test only where p + q < 1/2.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from inkshield.core import ConfigError
from inkshield.core.progress import progress
from inkshield.watermarks.tests.base import Floats, Integers
from inkshield.watermarks.tests.goodness_of_fit import trgof_statistic
from inkshield.watermarks.tests.sums import ars_score, log_score, opt_score

VOCABULARY = 5
_LONGEST = 1_000_000
_MOST_OUTCOMES = 20_000_000  # trials times grid points; each holds one float per test

_SUM_SCORES: dict[str, Callable[[Floats], Floats]] = {
    "ars": ars_score,
    "log": log_score,
    "indicator": lambda pivots: (pivots >= 0.5).astype(np.float64),
    "opt": partial(opt_score, delta=0.1),
}


@dataclass(frozen=True)
class ErrorSurface:
    """How one test fares over the grid, at one length."""

    test: str
    n: int
    p: list[float]
    q: list[float]
    errors: list[list[float]]
    """`errors[i][j]` is the smallest Type I plus Type II error, over all thresholds, at `q[i]`, `p[j]`."""
    contour: list[float | None]
    """For each q, the p at which that error first reaches 50%. None if it starts above or stays below."""


@dataclass(frozen=True)
class BoundaryStudy:
    trials: int
    seed: int
    surfaces: list[ErrorSurface]


def optimal_boundary(q: float) -> float:
    """The p beyond which, in the limit, no test detects the mark."""
    return (1 - q) / 2


def sum_test_boundary(q: float) -> float:
    """The p beyond which, in the limit, no sum test detects the mark."""
    return 1 / 2 - q


def run_study(
    lengths: Sequence[int], s: Sequence[float], *, trials: int, steps: int, seed: int
) -> BoundaryStudy:
    """Measure Tr-GoF, for each `s` and with cutoff 1/n^2, and the four sum tests.

    p and q run from 0 to 1 in steps of 1/`steps`, less the q too small for the top token to be the
    likeliest. The results at one length do not depend on which others are asked for.
    """
    if not lengths or not all(2 <= n <= _LONGEST for n in lengths):
        raise ConfigError(f"Give one or more lengths from 2 to {_LONGEST:,}, not {list(lengths)}.")
    if trials < 1 or steps < 1 or seed < 0:
        raise ConfigError(f"Need trials >= 1, steps >= 1 and seed >= 0, not {trials}, {steps} and {seed}.")
    if trials * (steps + 1) ** 2 > _MOST_OUTCOMES:
        raise ConfigError(f"trials x (steps + 1)^2 is over {_MOST_OUTCOMES:,}. Lower trials or steps.")
    grid = [step / steps for step in range(steps + 1)]
    surfaces = []
    for n in dict.fromkeys(lengths):
        surfaces += _surfaces(n, grid, list(dict.fromkeys(s)), trials, np.random.default_rng([seed, n]))
    return BoundaryStudy(trials, seed, surfaces)


def marked_pivots(uniforms: Floats, picks: Floats, top: float) -> Floats:
    """Pivots of tokens drawn by `picks`: one of probability w has the law of a uniform to the power w."""
    pivots: Floats = uniforms ** np.where(picks < top, top, (1 - top) / (VOCABULARY - 1))
    return pivots


def smallest_error(unmarked: Floats, marked: Floats) -> float:
    """The least Type I plus Type II error of any rule that says "marked" at or above a threshold."""
    thresholds = np.sort(marked)
    false_alarms = 1 - np.searchsorted(np.sort(unmarked), thresholds) / len(unmarked)
    misses = np.searchsorted(thresholds, thresholds) / len(marked)
    return float((false_alarms + misses).min())


def half_error_point(p: Sequence[float], errors: Sequence[float]) -> float | None:
    """The p at which `errors` first reaches one half, by linear interpolation."""
    first = next((j for j, error in enumerate(errors) if error >= 0.5), 0)
    return float(np.interp(0.5, errors[first - 1 : first + 1], p[first - 1 : first + 1])) if first else None


def _surfaces(
    n: int, p: list[float], s: list[float], trials: int, rng: np.random.Generator
) -> list[ErrorSurface]:
    q = [value for value in p if 1 - n**-value >= 1 / VOCABULARY]
    # Column 0, with nothing marked, is the null.
    counts = np.array([0] + [math.ceil(n ** (1 - value) - 1e-9) for value in p])
    names = [f"trgof s={value:g}" for value in s] + list(_SUM_SCORES)
    outcomes = np.empty((len(names), len(q), len(counts), trials))
    with progress(f"Simulating {n:,} pivots", trials) as advance:
        for trial in range(trials):
            # All grid points share a trial's draws, so neighbours differ by their mark and not by luck.
            plain, picks = rng.random((2, n))
            for row, value in enumerate(q):
                marked = marked_pivots(plain, picks, 1 - n**-value)
                outcomes[:, row, :, trial] = _statistics(plain, marked, counts, s)
            advance(1)
    surfaces = []
    for name, rows in zip(names, outcomes, strict=True):
        errors = [[smallest_error(row[0], marked) for marked in row[1:]] for row in rows]
        surfaces.append(ErrorSurface(name, n, p, q, errors, [half_error_point(p, row) for row in errors]))
    return surfaces


def _statistics(plain: Floats, marked: Floats, counts: Integers, s: list[float]) -> Floats:
    """Each test's statistic (rows) when the first `count` pivots are marked, for each count (columns)."""
    cutoff = len(plain) ** -2.0
    mixtures = (np.concatenate([marked[:count], plain[count:]]) for count in counts)
    fits = [[trgof_statistic(pivots, value, cutoff=cutoff) for value in s] for pivots in mixtures]
    sums = []
    for score in _SUM_SCORES.values():
        scores = score(plain)
        sums.append(np.cumsum(np.concatenate([[scores.sum()], score(marked) - scores]))[counts])
    return np.vstack([np.transpose(fits), sums])
