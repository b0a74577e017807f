"""Watermark schemes, their detection tests, and edits to try them under."""

from inkshield.watermarks import rewrites as rewrites  # registers its edits
from inkshield.watermarks.edits import Edit, Original
from inkshield.watermarks.evidence import Evidence
from inkshield.watermarks.goodness_of_fit import trgof, trgof_critical_value
from inkshield.watermarks.gumbel import Gumbel
from inkshield.watermarks.keyed import Watermark
from inkshield.watermarks.kgw import KGW
from inkshield.watermarks.mcl import MCL
from inkshield.watermarks.processor import ProcessorWatermark
from inkshield.watermarks.synthid import SynthID

__all__ = [
    "KGW",
    "MCL",
    "Edit",
    "Evidence",
    "Gumbel",
    "Original",
    "ProcessorWatermark",
    "SynthID",
    "Watermark",
    "trgof",
    "trgof_critical_value",
]
