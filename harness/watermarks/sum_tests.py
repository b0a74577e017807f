"""Tests that add up one score per token: the baselines of the Tr-GoF paper, and the binomial test.

The null hypothesis of each pivot test is that the pivots are independent uniforms. No pivots give p = 1.
The scores work on arrays of any shape, and are finite at pivots of exactly 0 and 1.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from inkshield.core.errors import ConfigError, DataError
from inkshield.watermarks.convolution import score_sum_test
from inkshield.watermarks.result import NO_EVIDENCE, Floats, TestResult, as_pivots, as_pvalue

_RESOLUTION = 2.0**-53  # the gap between 1 and the float below it


def ars(pivots: ArrayLike) -> TestResult:
    """Aaronson's test: the sum of -ln(1 - pivot), which is Gamma(n) under the null."""
    scores = ars_score(as_pivots(pivots))
    if not len(scores):
        return NO_EVIDENCE
    total = float(scores.sum())
    return TestResult(total, as_pvalue(special.gammaincc(len(scores), total)))


def log_test(pivots: ArrayLike) -> TestResult:
    """The sum of ln(pivot), whose negative is Gamma(n) under the null."""
    scores = log_score(as_pivots(pivots))
    if not len(scores):
        return NO_EVIDENCE
    total = float(scores.sum())
    return TestResult(total, as_pvalue(special.gammainc(len(scores), -total)))


def indicator(pivots: ArrayLike, threshold: float = 0.5) -> TestResult:
    """The number of pivots at or above `threshold`, which is binomial under the null."""
    _check_share("threshold", threshold)
    values = as_pivots(pivots)
    return binomial_test(int(np.count_nonzero(values >= threshold)), len(values), 1 - threshold)


def opt(pivots: ArrayLike, delta: float = 0.1) -> TestResult:
    """The sum that is optimal when no token has a probability above 1 - `delta`.

    From Li, Ruan, Wang, Long and Su, "A Statistical Framework of Watermarks for Large Language Models".
    The p-value is exact for the sum of finely rounded scores.
    """
    _check_share("delta", delta)
    return score_sum_test(pivots, lambda values: opt_score(values, delta))


def binomial_test(successes: int, n: int, rate: float) -> TestResult:
    """The exact chance of `successes` or more in `n` independent trials. The statistic is the count."""
    if not 0 <= rate <= 1:
        raise ConfigError(f"The rate of successes must lie in [0, 1], but is {rate}.")
    if not 0 <= successes <= n:
        raise DataError(f"There cannot be {successes} successes in {n} trials.")
    if not successes:
        return NO_EVIDENCE
    return TestResult(float(successes), as_pvalue(special.betainc(successes, n - successes + 1, rate)))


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


def _check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ConfigError(f"The test's {name} must lie strictly between 0 and 1, but is {value}.")
