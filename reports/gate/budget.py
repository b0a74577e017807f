"""How the run's chance of a false alarm is spent, and when more samples are worth drawing."""

from collections.abc import Sequence

from inkshield.reports.gate.comparing import Comparison, Levels
from inkshield.reports.gate.outcomes import FALSE_ALARM_RATE
from inkshield.stats.paired import tarone_level

_FOR_CONFIRMING = 0.03
# By the samples drawn so far: the most often that an unchanged cell gets one more.
_WORTH_ANOTHER = (0.25, 0.12, 0.08, 0.05, 0.03)


def levels(comparisons: Sequence[Comparison], unseen: int, extra_samples: int) -> Levels:
    """A gate that could not have failed gets no share. `unseen` more gates are taken to need theirs."""
    confirming = _FOR_CONFIRMING if extra_samples else 0.0
    least = [each.first.evidence.least for each in comparisons] + [0.0] * unseen
    moved = len(_moved(comparisons)) + unseen
    return Levels(tarone_level(FALSE_ALARM_RATE - confirming, least), confirming / max(moved, 1))


def looks_real(comparisons: Sequence[Comparison], drawn: int) -> bool:
    """Whether a loss in one cell is worth one more sample. Stopping early can only spare a false alarm."""
    moved = _moved(comparisons)
    bar = _WORTH_ANOTHER[min(drawn, len(_WORTH_ANOTHER) - 1)]
    return any(each.exceeds_margin and len(moved) * each.pooled.evidence.pvalue <= bar for each in moved)


def _moved(comparisons: Sequence[Comparison]) -> list[Comparison]:
    return [each for each in comparisons if each.first.evidence.least < 1]
