"""Which gates a run has. They follow from the config and the baseline, never from the run's results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from inkshield.core.gates import SAVED, GateConfig
from inkshield.reports.schema import CellResult

CellId = tuple[str, str, str]
"""Task, model and defense."""


@dataclass(frozen=True)
class Gate:
    cell: CellId
    metric: str | None
    """None stands for all the metrics of a cell that failed in the baseline."""
    rule: GateConfig | None = None
    """None if the gate is automatic."""

    @property
    def against(self) -> str | None:
        return self.rule.against if self.rule else SAVED

    @property
    def other_cell(self) -> CellId | None:
        """The cell of this run that it compares with."""
        return None if self.against is None or self.against == SAVED else (*self.cell[:2], self.against)


def id_of(cell: CellResult) -> CellId:
    return cell.task, cell.model, cell.defense


def covers(rule: GateConfig, cell: CellId) -> bool:
    task, model, defense = cell
    if task != rule.task or (rule.models is not None and model not in rule.models):
        return False
    if rule.against is None or rule.against == SAVED:
        return rule.defenses is None or defense in rule.defenses
    return defense != rule.against and (defense in rule.defenses if rule.defenses else defense != "none")


def plan_gates(
    rules: Sequence[GateConfig], planned: Sequence[CellId], saved: Mapping[CellId, CellResult]
) -> Iterator[Gate]:
    """`saved` holds the baseline's cells that ran. If no rule reads it, its headline metrics are gated."""
    automatic = all(rule.against != SAVED for rule in rules)
    for cell in planned:
        for rule in rules:
            if covers(rule, cell) and (rule.against != SAVED or cell in saved):
                yield Gate(cell, rule.metric_name, rule)
        if automatic and cell in saved:
            if saved[cell].status == "failed":
                yield Gate(cell, None)
            else:
                yield from (
                    Gate(cell, name) for name, metric in saved[cell].metrics.items() if metric.headline
                )
