"""Cells gathered the ways that tables and figures need, in the report's order."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from inkshield.reports.schema import CellResult, MetricResult


def group_by(cells: Iterable[CellResult], *fields: str) -> dict[Any, list[CellResult]]:
    """Keyed by the value of one field, or by a tuple for several."""
    groups, key = defaultdict(list), attrgetter(*fields)
    for cell in cells:
        groups[key(cell)].append(cell)
    return dict(groups)


def metrics_of(cells: Iterable[CellResult]) -> dict[str, MetricResult]:
    """Every metric that any of the cells has, for its name, direction and description."""
    return {name: metric for cell in cells for name, metric in cell.metrics.items()}
