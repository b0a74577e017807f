"""Metrics and differences, computed from items."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from inkshield.core.task import UNBOUNDED, Metric
from inkshield.reports.schema import CellResult, Interval, ItemResult, MetricResult
from inkshield.stats import Estimate, mean_interval, paired_interval, wilson


def scores_by_item(name: str, items: Sequence[ItemResult]) -> dict[str, float]:
    """Each item's mean over its samples, which are not independent of each other. Unscored are left out."""
    samples = defaultdict(list)
    for item in items:
        if (score := item.scores.get(name)) is not None:
            samples[item.id].append(score)
    return {item: statistics.fmean(scores) for item, scores in samples.items()}


def measure(metric: Metric, items: Sequence[ItemResult]) -> MetricResult:
    scores = scores_by_item(metric.name, items)
    return MetricResult(
        **_interval(
            _estimate(metric, items, list(scores.values())) if scores else None, len(scores)
        ).model_dump(),
        unscored=sum(item.scores.get(metric.name, 0) is None for item in items),
        higher_is_better=metric.higher_is_better,
        description=metric.description,
        headline=metric.headline,
        bounds=metric.bounds if all(map(math.isfinite, metric.bounds)) else None,
        aggregate=metric.aggregate,
    )


def _estimate(metric: Metric, items: Sequence[ItemResult], scores: Sequence[float]) -> Estimate:
    if metric.aggregate == "mean":
        value, low, high = mean_interval(scores, metric.bounds)
        return Estimate(value, max(low, metric.bounds[0]), min(high, metric.bounds[1]))
    seen = [(item.category, score) for item in items if (score := item.scores.get(metric.name)) is not None]
    # What was seen is certain, so the interval of a maximum or a count starts there.
    if metric.aggregate == "max":
        largest = max(score for _, score in seen)
        return Estimate(largest, largest, metric.bounds[1])
    groups, found = len({group for group, _ in seen}), len({group for group, score in seen if score > 0})
    return Estimate(found, found, groups * wilson(found, groups)[1])


def differences(cell: CellResult, baseline: CellResult) -> dict[str, Interval]:
    """`cell` minus `baseline` for each mean that both have, over the items scored in both."""
    found = {}
    for name, metric in cell.metrics.items():
        ours, theirs = scores_by_item(name, cell.items), scores_by_item(name, baseline.items)
        changes = [score - theirs[item] for item, score in ours.items() if item in theirs]
        if changes and metric.aggregate == "mean":
            found[name] = _interval(paired_interval(changes, metric.bounds or UNBOUNDED), len(changes))
    return found


def standard_error(name: str, items: Sequence[ItemResult]) -> float | None:
    scores = list(scores_by_item(name, items).values())
    return statistics.stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else None


def _interval(estimate: Estimate | None, n: int) -> Interval:
    value, low, high = (end if math.isfinite(end) else None for end in estimate or [math.nan] * 3)
    return Interval(value=value, low=low, high=high, n=n)
