"""The metrics of lm-eval's own tasks, as metrics of a report."""

import math
from numbers import Real

from inkshield.core import UNBOUNDED, Metric

_SHARES = {"acc", "acc_norm", "acc_bytes", "acc_mutual_info", "exact_match"}
_MEANS = {"mean", "nanmean"}


def metric_name(metric: str, filter_name: str) -> str:
    return metric if filter_name == "none" else f"{metric}_{filter_name}"


def as_metric(metric: str, filter_name: str, higher_is_better: bool) -> Metric:
    bounds = (0.0, 1.0) if metric in _SHARES else UNBOUNDED
    return Metric(metric_name(metric, filter_name), higher_is_better, f"lm-eval's {metric}", bounds)


def is_mean(aggregation: object) -> bool:
    """Of a function or its name."""
    return str(getattr(aggregation, "__name__", aggregation)) in _MEANS


def not_a_mean(name: str) -> str:
    return f"{name} is not a mean of per-item scores, so it cannot be paired or gated, and is left out."


def as_score(value: object) -> float | None:
    value = value.item() if getattr(value, "ndim", None) == 0 else value  # type: ignore[attr-defined]
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None


def item_id(task: str, doc_id: int) -> str:
    """It seeds the item's sampling and picks its key, alike under pytest and under lm-eval."""
    return f"{task}:{doc_id}"
