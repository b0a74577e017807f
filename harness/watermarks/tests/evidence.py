"""What each token of a text says about the mark, and where in a long text the mark lies."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from inkshield.core import Detection
from inkshield.watermarks.tests.base import SMALLEST_PVALUE, Floats, Integers, TestResult, as_pvalue

_SHORTEST_PASSAGE = 12
_STARTS_PER_LENGTH = 8


@dataclass(frozen=True)
class MarkedPassage:
    """Tokens `start` up to `end`. The p-value allows for every place that was searched."""

    start: int
    end: int
    pvalue: float


@dataclass(frozen=True)
class Evidence:
    """Scores that are independent in text written without the key, each at the position of its token.

    With a `rate`, a score counts successes in its `trials`. Without one, it is exponential with mean 1.
    """

    positions: Integers
    scores: Floats
    trials: Integers
    rate: float | None = None
    raw_score: float | None = None

    @property
    def pvalue(self) -> float:
        """Of the sum of all scores."""
        return as_pvalue(self._tail(self.scores.sum(), self.trials.sum()))

    def detection(self, alpha: float) -> Detection:
        """The exact test of that sum."""
        too_short = (self.rate or 0.0) ** int(self.trials.sum()) > alpha
        result = TestResult(float(self.scores.sum()), self.pvalue)
        return result.at(alpha, len(self.positions), too_short, self.raw_score)

    @property
    def token_pvalues(self) -> Floats:
        return self._tail(self.scores, self.trials)

    def _tail(self, totals: ArrayLike, trials: ArrayLike) -> Floats:
        totals, trials = np.asarray(totals, np.float64), np.asarray(trials, np.float64)
        tails = (
            special.gammaincc(trials, totals)
            if self.rate is None
            else special.betainc(totals, trials - totals + 1, self.rate)
        )
        return np.where(totals > 0, np.maximum(tails, SMALLEST_PVALUE), 1.0)

    def locate(self) -> MarkedPassage | None:
        """The stretch with the most evidence, or `None` if no token was scored.

        Windows are laid out by the count of scores alone, in lengths that grow by half. Each length gets
        an equal share of the error rate, which its windows share again (Bonferroni).
        """
        n = len(self.scores)
        if not n:
            return None
        totals, trials = np.append(0, self.scores.cumsum()), np.append(0, self.trials.cumsum())
        lengths = [n]
        while lengths[-1] / 1.5 >= _SHORTEST_PASSAGE:
            lengths.append(int(lengths[-1] / 1.5))
        found = []
        for length in lengths:
            starts = np.append(np.arange(0, n - length, max(1, length // _STARTS_PER_LENGTH)), n - length)
            sums, counts = (each[starts + length] - each[starts] for each in (totals, trials))
            tails = self._tail(sums, counts)
            best = int(np.lexsort((-sums, tails))[0])  # tails that underflow are told apart by their sums
            found.append((tails[best] * len(starts) * len(lengths), starts[best], starts[best] + length))
        pvalue, start, end = min(found)
        start, end = self._edges(start, end)
        return MarkedPassage(int(self.positions[start]), int(self.positions[end - 1]) + 1, as_pvalue(pvalue))

    def _edges(self, start: int, end: int) -> tuple[int, int]:
        """Move a window's ends to where the scores change between its level and that of unmarked text."""
        level = self.scores[start:end].sum() / self.trials[start:end].sum()
        midway = (level + (1.0 if self.rate is None else self.rate)) / 2
        gains = np.append(0, (self.scores - midway * self.trials).cumsum())
        middle = (start + end) // 2
        return int(gains[: middle + 1].argmin()), middle + 1 + int(gains[middle + 1 :].argmax())
