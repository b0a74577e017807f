"""Metrics and differences, computed from items."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from inkshield.core import UNBOUNDED, Metric
from inkshield.reports.schema import (
    CellResult,
    CurvePoint,
    Difference,
    ItemResult,
    MetricResult,
    scores_by_item,
)
from inkshield.stats import Estimate, mean_interval, paired_interval, wilson
from inkshield.stats.intervals import Bounds

# Five changes that all point one way come about by chance once in sixteen times, whatever their size.
_FEWEST_CHANGES = 6

Group = TypeVar("Group", int, str)


@dataclass(frozen=True)
class ItemScores:
    """One metric of one cell, by item id."""

    scores: Mapping[str, float]
    keys: Mapping[str, int] = field(default_factory=dict)
    """The watermark key of each item, if the defense has any."""

    def without_keys(self) -> Self:
        """For a difference under the keys that were used, rather than over all keys."""
        return type(self)(self.scores)

    def only(self, items: Sequence[str]) -> Self:
        return type(self)({item: self.scores[item] for item in items}, self.keys)


def item_scores(name: str, items: Sequence[ItemResult]) -> ItemScores:
    keys = {item.id: item.key for item in items if item.key is not None}
    return ItemScores(scores_by_item(name, items), keys)


def measure(metric: Metric, items: Sequence[ItemResult]) -> MetricResult:
    scores = scores_by_item(metric.name, items)
    return MetricResult(
        **_fields(_estimate(metric, items, list(scores.values())) if scores else None, len(scores)),
        unscored=sum(item.scores.get(metric.name, 0) is None for item in items),
        higher_is_better=metric.higher_is_better,
        description=metric.description,
        headline=metric.headline,
        bounds=metric.bounds if all(map(math.isfinite, metric.bounds)) else None,
        aggregate=metric.aggregate,
    )


def _estimate(metric: Metric, items: Sequence[ItemResult], scores: Sequence[float]) -> Estimate:
    if metric.aggregate == "mean":
        return mean_interval(scores, metric.bounds)
    seen = [(item.category, score) for item in items if (score := item.scores.get(metric.name)) is not None]
    # What was seen is certain, so the interval of a maximum or a count starts there.
    if metric.aggregate == "max":
        largest = max(score for _, score in seen)
        return Estimate(largest, largest, metric.bounds[1])
    groups, found = len({group for group, _ in seen}), len({group for group, score in seen if score > 0})
    return Estimate(found, found, groups * wilson(found, groups)[1])


def difference(ours: ItemScores, theirs: ItemScores, bounds: Bounds | None) -> Difference | None:
    """`ours` minus `theirs`, over the items scored in both.

    The items of one key share its luck: after a chat template, every reply starts from the same context.
    So the interval also covers the variation between keys. With one key, it speaks of that key.
    """
    items = [item for item in ours.scores if item in theirs.scores]
    if not items:
        return None
    changes = [ours.scores[item] - theirs.scores[item] for item in items]
    keys = shared_keys(items, ours, theirs)
    count, estimate = len(set(keys)), paired_interval(changes, bounds or UNBOUNDED, keys)
    established = sum(map(bool, changes)) >= _FEWEST_CHANGES and not estimate.low <= 0 <= estimate.high
    return Difference(**_fields(estimate, len(items)), established=established, keys=count)


def shared_keys(items: Collection[str], *sides: ItemScores) -> list[int | None]:
    """The key of each item, on the side that has fewest. Empty if neither has any."""
    keyed = [[side.keys.get(item) for item in items] for side in sides if side.keys]
    return min(keyed, key=lambda each: len(set(each)), default=[])


def differences(cell: CellResult, baseline: CellResult) -> dict[str, Difference]:
    """`cell` minus `baseline` for each mean that both have. Headline metrics also go by key and category."""
    categories = {item.id: item.category for item in cell.items if item.category is not None}
    found = {}
    for name, metric in cell.metrics.items():
        ours, theirs = item_scores(name, cell.items), item_scores(name, baseline.items)
        if metric.aggregate == "mean" and (whole := difference(ours, theirs, metric.bounds)):
            if metric.headline:
                whole.by_key = _split("key", ours.keys or theirs.keys, ours, theirs, metric.bounds)
                whole.by_category = _split("category", categories, ours, theirs, metric.bounds)
            found[name] = whole
    return found


def _split(
    axis: str, groups: Mapping[str, Group], ours: ItemScores, theirs: ItemScores, bounds: Bounds | None
) -> list[CurvePoint]:
    members: dict[Group, list[str]] = defaultdict(list)
    for item in ours.scores:
        if item in groups:
            members[groups[item]].append(item)
    return [
        CurvePoint(at={axis: group}, value=part.value, low=part.low, high=part.high, n=part.n)
        for group in sorted(members)
        if (part := difference(ours.only(members[group]), theirs, bounds))
    ]


def _fields(estimate: Estimate | None, n: int) -> dict[str, Any]:
    value, low, high = (end if math.isfinite(end) else None for end in estimate or [math.nan] * 3)
    return {"value": value, "low": low, "high": high, "n": n}
