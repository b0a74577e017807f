"""What a detection test is, and what it takes and returns."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inkshield.core import Component, ConfigError, DataError, Detection
from inkshield.core.registry import Registry

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Texts = Sequence[Sequence[int]]

SMALLEST_PVALUE = math.ulp(0.0)
_SURELY_ENOUGH = 128  # pivots; even a test of coin flips reaches 1e-38 with so many


@dataclass(frozen=True)
class TestResult:
    """The outcome of testing the null hypothesis that a text carries no mark."""

    __test__ = False  # or pytest would try to collect it wherever a test imports it

    statistic: float
    """Larger means more evidence of a mark. The scale is the test's own."""
    pvalue: float
    """The chance of as much evidence in unmarked text. Never 0, even where it underflows."""

    def at(self, alpha: float, n: int, too_short: bool, score: float | None = None) -> Detection:
        """The verdict at a level, on a text of which `n` tokens were scored."""
        return Detection(self.pvalue, self.statistic, n, self.pvalue <= alpha, too_short, score)


NO_EVIDENCE = TestResult(statistic=0.0, pvalue=1.0)


class DetectionTest(Component):
    """A watermark lists in `tests` those that it gives what they need."""

    _kind = "detection test"

    @abstractmethod
    def run(self, mark: Any, texts: Texts, alpha: float) -> list[Detection]: ...


class PivotTest(DetectionTest):
    """For a mark whose `pivots(token_ids)` are independent uniforms in text written without the key."""

    @abstractmethod
    def of_pivots(self, pivots: Floats) -> TestResult: ...

    def too_few(self, n: int, alpha: float) -> bool:
        """Whether even the largest pivots would not be detected."""
        return n < _SURELY_ENOUGH and self.of_pivots(np.ones(n)).pvalue > alpha

    def run(self, mark: Any, texts: Texts, alpha: float) -> list[Detection]:
        pivots = (mark.pivots(text)[1] for text in texts)
        return [self.of_pivots(each).at(alpha, len(each), self.too_few(len(each), alpha)) for each in pivots]


detection_test = Registry(DetectionTest)


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ConfigError(f"alpha must be between 0 and 1, got {alpha}.")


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
