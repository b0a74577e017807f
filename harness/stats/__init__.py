"""Intervals and paired tests."""

from inkshield.stats.intervals import Estimate, mean_interval, median_interval, paired_interval, wilson

__all__ = ["Estimate", "mean_interval", "median_interval", "paired_interval", "wilson"]
