"""Tests that add up one score per token: the baselines of the Tr-GoF paper, and the binomial test.

The null hypothesis of each pivot test is that the pivots are independent uniforms. No pivots give p = 1.
The scores work on arrays of any shape, and are finite at pivots of exactly 0 and 1.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from inkshield.core import Detection
from inkshield.core.options import Probability
from inkshield.watermarks.tests.base import (
    NO_EVIDENCE,
    DetectionTest,
    Floats,
    PivotTest,
    TestResult,
    Texts,
    as_pvalue,
    detection_test,
)
from inkshield.watermarks.tests.convolution import score_sum_test

_RESOLUTION = 2.0**-53  # the gap between 1 and the float below it


@detection_test("ars", version=1)
class AaronsonSum(PivotTest):
    """The sum of -ln(1 - pivot), which is Gamma(n) under the null."""

    def of_pivots(self, pivots: Floats) -> TestResult:
        total = float(ars_score(pivots).sum())
        return (
            TestResult(total, as_pvalue(special.gammaincc(len(pivots), total)))
            if len(pivots)
            else NO_EVIDENCE
        )


@detection_test("log", version=1)
class LogSum(PivotTest):
    """The sum of ln(pivot), whose negative is Gamma(n) under the null."""

    def of_pivots(self, pivots: Floats) -> TestResult:
        total = float(log_score(pivots).sum())
        return (
            TestResult(total, as_pvalue(special.gammainc(len(pivots), -total)))
            if len(pivots)
            else NO_EVIDENCE
        )


@detection_test("indicator", version=1)
class IndicatorSum(PivotTest):
    """The number of pivots at or above `threshold`, which is binomial under the null."""

    threshold: Probability = 0.5

    def of_pivots(self, pivots: Floats) -> TestResult:
        count, n = int(np.count_nonzero(pivots >= self.threshold)), len(pivots)
        tail = special.betainc(count, n - count + 1, 1 - self.threshold) if count else 1.0
        return TestResult(float(count), as_pvalue(tail))


@detection_test("opt", version=1)
class OptimalSum(PivotTest):
    """The sum that is optimal when no token has a probability above 1 - `delta`.

    From Li, Ruan, Wang, Long and Su, "A Statistical Framework of Watermarks for Large Language Models".
    The p-value is exact for the sum of finely rounded scores.
    """

    delta: Probability = 0.1

    def of_pivots(self, pivots: Floats) -> TestResult:
        return score_sum_test(pivots, lambda values: opt_score(values, self.delta))


@detection_test("binomial", version=1)
class Binomial(DetectionTest):
    """The count of green tokens, allowed steps or won rounds."""

    def run(self, mark: Any, texts: Texts, alpha: float) -> list[Detection]:
        found = mark.evidence_in(texts) if hasattr(mark, "evidence_in") else map(mark.evidence, texts)
        return [evidence.detection(alpha) for evidence in found]


def ars_score(pivots: Floats) -> Floats:
    return -log_score(1 - pivots)


def log_score(pivots: Floats) -> Floats:
    return np.log(np.maximum(pivots, _RESOLUTION))


def opt_score(pivots: Floats, delta: float) -> Floats:
    """The log density of a marked pivot when as many tokens as fit have probability 1 - `delta`."""
    top = 1 - delta
    count = math.floor(1 / top)
    rest = max(1 - count * top, _RESOLUTION**2)
    logs = log_score(np.minimum(pivots, 1 - _RESOLUTION))
    scores: Floats = np.logaddexp(math.log(count) + logs * (delta / top), logs * (1 / rest - 1))
    return scores
