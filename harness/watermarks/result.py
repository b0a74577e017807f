"""What every detection test takes and returns."""

import math
from dataclasses import dataclass
from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inkshield.core.errors import DataError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

SMALLEST_PVALUE = math.ulp(0.0)


@dataclass(frozen=True)
class TestResult:
    """The outcome of testing the null hypothesis that a text carries no mark."""

    __test__ = False  # or pytest would try to collect it wherever a test imports it

    statistic: float
    """Larger means more evidence of a mark. The scale is the test's own."""
    pvalue: float
    """The chance of as much evidence in unmarked text. Never 0, even where it underflows."""


NO_EVIDENCE = TestResult(statistic=0.0, pvalue=1.0)


def as_pvalue(tail: SupportsFloat) -> float:
    """Bring a tail that underflowed, or was rounded to just over 1, back into (0, 1]."""
    return min(max(float(tail), SMALLEST_PVALUE), 1.0)


def as_pivots(pivots: ArrayLike) -> Floats:
    """Check the pivots of one text, and return them as an array."""
    values = np.asarray(pivots, dtype=np.float64)
    if values.ndim != 1:
        raise DataError(f"Pivots have shape {values.shape}. Pass those of one text, as a flat sequence.")
    if values.size and not (values.min() >= 0 and values.max() <= 1):
        raise DataError(f"Pivots must lie in [0, 1], but these run from {values.min()} to {values.max()}.")
    return values
