"""Gathers the results of a run into its report."""

import platform
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from inkshield.core.secrets import hide_secrets
from inkshield.reports.aggregate import differences
from inkshield.reports.alignment import ONE_KEY, guards
from inkshield.reports.equal_power import add_equal_power
from inkshield.reports.gate.planning import id_of
from inkshield.reports.pairing import why_unpaired
from inkshield.reports.schema import CellResult, Report
from inkshield.running.plan import BASELINE, Cell, Plan, check_cell_names
from inkshield.running.run import not_applicable

_LIBRARIES = ("inkshield", "torch", "transformers", "tokenizers", "numpy", "scipy")


def build_report(plan: Plan, results: Iterable[CellResult], left_out: Iterable[Cell], command: str) -> Report:
    """The cells in the plan's order, whichever worker ran them. `left_out` are listed as not applicable."""
    cells = {cell: not_applicable(cell, plan.not_applicable[cell]) for cell in left_out}
    cells |= {Cell(result.task, result.model, result.defense): result for result in results}
    rank = {cell: place for place, cell in enumerate([*plan.cells, *plan.not_applicable])}
    ordered = [cells[cell] for cell in sorted(cells, key=lambda cell: (rank.get(cell, len(rank)), cell))]
    return compared(ordered, plan.config.model_dump(mode="json", exclude_none=True), environment(command))


def compared(cells: list[CellResult], config: dict[str, Any], made_in: dict[str, Any]) -> Report:
    """A report in which each defense is set against its baseline."""
    check_cell_names(Cell(*id_of(cell)) for cell in cells)
    baselines = {(cell.task, cell.model): cell for cell in cells if cell.defense == BASELINE}
    for cell in cells:
        if baseline := baselines.get((cell.task, cell.model)):
            add_differences(cell, baseline)
    add_equal_power(cells)
    return Report(config=config, environment=made_in, cells=cells, guards=guards(cells))


def add_differences(cell: CellResult, baseline: CellResult) -> None:
    if baseline is cell or not baseline.status == cell.status == "ok":
        return
    if not (note := why_unpaired(cell, baseline)):
        cell.differences = differences(cell, baseline)
        note = ONE_KEY if any(each.keys == 1 and each.n > 1 for each in cell.differences.values()) else None
    if note and note not in cell.notes:
        cell.notes.append(note)


def environment(command: str) -> dict[str, Any]:
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": hide_secrets(command),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": {name: version(name) for name in _LIBRARIES},
    }
