"""Gathers the results of a run into its report."""

import platform
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version

from inkshield.reports.aggregate import differences
from inkshield.reports.schema import CellResult, Report
from inkshield.running.plan import BASELINE, Cell, Plan
from inkshield.running.run import not_applicable

_LIBRARIES = ("inkshield", "torch", "transformers", "tokenizers", "numpy", "scipy")


def build_report(plan: Plan, results: Iterable[CellResult], left_out: Iterable[Cell], command: str) -> Report:
    """The cells in the plan's order, whichever worker ran them. `left_out` are listed as not applicable."""
    cells = {cell: not_applicable(cell, plan.not_applicable[cell]) for cell in left_out}
    cells |= {Cell(result.task, result.model, result.defense): result for result in results}
    for cell, result in cells.items():
        baseline = cells.get(cell._replace(defense=BASELINE))
        if baseline and baseline is not result and baseline.status == result.status == "ok":
            result.differences = differences(result, baseline)
    rank = {cell: place for place, cell in enumerate([*plan.cells, *plan.not_applicable])}
    return Report(
        config=plan.config.model_dump(mode="json", exclude_none=True),
        environment={
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": command,
            "python": platform.python_version(),
            "platform": platform.platform(),
            "packages": {name: version(name) for name in _LIBRARIES},
        },
        cells=[cells[cell] for cell in sorted(cells, key=lambda cell: (rank.get(cell, len(rank)), cell))],
    )
