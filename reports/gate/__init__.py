"""The gate: from a run's cells, its `[[gates]]` and a saved report to a verdict. No model is needed."""

from inkshield.reports.gate.keeper import Gatekeeper, regated

__all__ = ["Gatekeeper", "regated"]
