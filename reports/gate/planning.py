"""Which gates a run has. They follow from the config and the baseline, never from the run's results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from inkshield.core.gates import SAVED, GateConfig
from inkshield.reports.schema import CellResult

CellId = tuple[str, str, str]
"""Task, model and defense."""

UNSCORED = "unscored_rate"
"""The gate works it out from the items: the share that lack a score for a headline metric."""
CUT_SHORT = "cut_short_rate"
"""Likewise: outputs that were cut off at under half the length of their item's longest, on either side."""
DERIVED = (UNSCORED, CUT_SHORT)
HEALTH = (*DERIVED, "empty_rate", "degenerate_rate", "truncated_rate")
"""Silence and gibberish leak nothing and harm no one, so a rise in these can make the rest look better."""


@dataclass(frozen=True)
class Gate:
    cell: CellId
    metric: str | None
    """None stands for the whole cell."""
    rule: GateConfig | None = None
    """None if the gate is automatic."""

    @property
    def against(self) -> str | None:
        return self.rule.against if self.rule else SAVED

    @property
    def strict(self) -> bool:
        return self.rule is not None and self.rule.strict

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
    """`saved` holds the baseline's cells that ran. A written gate replaces only its own automatic one."""
    for cell in planned:
        written = [rule for rule in rules if covers(rule, cell) and (rule.against != SAVED or cell in saved)]
        yield from (Gate(cell, rule.metric_name, rule) for rule in written)
        if cell in saved:
            taken = {rule.metric_name for rule in written if rule.against == SAVED}
            yield from (Gate(cell, name) for name in _gated_metrics(saved[cell]) if name not in taken)


def _gated_metrics(saved: CellResult) -> list[str | None]:
    if saved.status == "failed":
        return [None]
    metrics = saved.metrics.items()
    return [
        *(name for name, each in metrics if each.headline or (each.n and each.bounds == (0, 1))),
        *DERIVED,
    ]
