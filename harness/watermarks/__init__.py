"""Watermark schemes and their detection tests."""

from inkshield.watermarks.goodness_of_fit import trgof, trgof_critical_value
from inkshield.watermarks.gumbel import Gumbel
from inkshield.watermarks.kgw import KGW

__all__ = ["KGW", "Gumbel", "trgof", "trgof_critical_value"]
