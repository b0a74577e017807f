"""Intervals and paired tests."""

from inkshield.stats.intervals import (
    Estimate,
    mean_interval,
    means_by,
    median_interval,
    paired_interval,
    wilson,
)

__all__ = ["Estimate", "mean_interval", "means_by", "median_interval", "paired_interval", "wilson"]
