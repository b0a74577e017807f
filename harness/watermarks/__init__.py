"""Watermark schemes, their detection tests, and edits to try them under."""

from inkshield.watermarks.edits import model_free, rewrites  # noqa: F401 (they register their edits)
from inkshield.watermarks.edits.base import Edit, Original, edit
from inkshield.watermarks.schemes.base import Watermark
from inkshield.watermarks.schemes.gumbel import Gumbel
from inkshield.watermarks.schemes.kgw import KGW
from inkshield.watermarks.schemes.mcl import MCL
from inkshield.watermarks.schemes.processor import ProcessorWatermark
from inkshield.watermarks.schemes.served import Served
from inkshield.watermarks.schemes.synthid import SynthID
from inkshield.watermarks.tests import sums  # noqa: F401 (it registers its tests)
from inkshield.watermarks.tests.evidence import Evidence
from inkshield.watermarks.tests.goodness_of_fit import trgof, trgof_critical_value

__all__ = [
    "KGW",
    "MCL",
    "Edit",
    "Evidence",
    "Gumbel",
    "Original",
    "ProcessorWatermark",
    "Served",
    "SynthID",
    "Watermark",
    "edit",
    "trgof",
    "trgof_critical_value",
]
