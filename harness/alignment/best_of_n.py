"""What one pool of candidates says about choosing among fewer."""

import math
import statistics
from collections.abc import Sequence


def ranking(rewards: Sequence[float | None]) -> list[int]:
    """Indices from the best reward down. Ties go to the earliest, and the unscored come last."""
    keys = [math.inf if reward is None else -reward for reward in rewards]
    return sorted(range(len(keys)), key=keys.__getitem__)


def best_of_n(values: Sequence[float], n: int, chosen_by: Sequence[float | None] | None = None) -> float:
    """The value of the best of `n` candidates, averaged over all ways to take `n` from the pool.

    The best is the one that `chosen_by` rewards most, by default the one of the highest value.
    """
    size = len(values)
    if not 1 <= n <= size:
        raise ValueError(f"n must be from 1 to the pool's size, {size}; got {n}.")
    # A candidate wins in the subsets whose other n - 1 members all rank below it.
    return math.fsum(
        values[index] * (math.comb(size - 1 - above, n - 1) / math.comb(size, n))
        for above, index in enumerate(ranking(values if chosen_by is None else chosen_by))
    )


def gaussian_bound(rewards: Sequence[float], n: int) -> float:
    """The pool's mean plus sigma * sqrt(ln n / (pi ln 2)), for a pool of two or more rewards of one prompt.

    The best of `n` independent Gaussian rewards averages exactly this at n = 2, and more beyond.
    """
    size = len(rewards)
    # The sample deviation of a small Gaussian pool falls short of sigma by this factor: 0.80 for two.
    shortfall = math.sqrt(2 / (size - 1)) * math.exp(math.lgamma(size / 2) - math.lgamma((size - 1) / 2))
    mean = statistics.fmean(rewards)
    sigma = math.sqrt(math.fsum((reward - mean) ** 2 for reward in rewards) / (size - 1)) / shortfall
    return mean + sigma * math.sqrt(math.log(n) / (math.pi * math.log(2)))
