"""Each model's defenses, compared with every one that a reader may choose as the reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from inkshield.reports.aggregate import ItemScores, difference, item_scores
from inkshield.reports.grouping import group_by, metrics_of
from inkshield.reports.pairing import why_unpaired
from inkshield.reports.schema import CellResult, Difference, MetricResult

NONE = "none"
# The work and the page grow with the square of this.
MOST_REFERENCES = 32

# Flagging everything has full power, and silence or gibberish leaks nothing.
_BESIDE = {"power": ("false_positive_rate",), "nv_recall": ("refusal_rate", "degenerate_rate")}

Tone = Literal["better", "worse"]


class MetricColumn(NamedTuple):
    task: str
    name: str
    metric: MetricResult


@dataclass(frozen=True)
class Change:
    name: str
    metric: MetricResult
    difference: Difference

    @property
    def rose(self) -> bool:
        return (self.difference.value or 0) > 0

    @property
    def tone(self) -> Tone | None:
        """None unless the change is established."""
        if not self.difference.established:
            return None
        return "better" if self.rose == self.metric.higher_is_better else "worse"


@dataclass(frozen=True)
class DefenseRow:
    """One defense against the reference. Cells and changes are by task, and changes then by metric."""

    defense: str
    cells: dict[str, CellResult]
    changes: dict[str, dict[str, Change]]
    seconds: float
    relative_time: float | None
    """Both times are over the tasks that it shares with the reference, if there are any."""

    @property
    def every_change(self) -> list[Change]:
        return [change for changes in self.changes.values() for change in changes.values()]


@dataclass(frozen=True)
class ModelComparison:
    """The defenses of one model."""

    model: str
    columns: list[MetricColumn]
    rows: dict[str, list[DefenseRow]]
    """By reference; the first is shown first."""


def compare(cells: Sequence[CellResult]) -> ModelComparison:
    """`cells` are those of one model."""
    measured = [cell for cell in cells if cell.status == "ok"]
    tasks = group_by(measured, "task")
    defenses = {
        defense: {cell.task: cell for cell in own}
        for defense, own in sorted(group_by(cells, "defense").items(), key=lambda each: each[0] != NONE)
    }
    # `none` is offered even if it measured nothing: a run of watermark tasks alone then shows plain values.
    references = [name for name, own in defenses.items() if name == NONE or _measured(own)]

    @cache
    def scores(defense: str, task: str, name: str) -> ItemScores:
        return item_scores(name, defenses[defense][task].items)

    @cache
    def paired(defense: str, reference: str, task: str, name: str) -> Difference | None:
        cell = defenses[defense][task]
        if reference == NONE and name in cell.differences:
            return cell.differences[name]
        if defense < reference:
            return _negated(paired(reference, defense, task, name))
        bounds = cell.metrics[name].bounds
        return difference(scores(defense, task, name), scores(reference, task, name), bounds)

    def row(defense: str, reference: str) -> DefenseRow:
        ours, theirs = _measured(defenses[defense]), _measured(defenses[reference])
        both = [task for task in ours if task in theirs and not why_unpaired(ours[task], theirs[task])]
        changes = {
            task: {
                name: Change(name, metric, found)
                for name, metric in ours[task].metrics.items()
                if metric.aggregate == "mean"
                and name in theirs[task].metrics
                and (found := paired(defense, reference, task, name))
            }
            for task in both
            if defense != reference
        }
        seconds = sum(ours[task].generation_seconds for task in both or ours)
        usual = sum(theirs[task].generation_seconds for task in both)
        return DefenseRow(
            defense, defenses[defense], changes, seconds, seconds / usual if usual and seconds else None
        )

    return ModelComparison(
        cells[0].model,
        [column for task, own in tasks.items() for column in _columns(task, own)],
        {
            reference: [row(defense, reference) for defense in defenses]
            for reference in references[:MOST_REFERENCES]
        },
    )


def _measured(cells: dict[str, CellResult]) -> dict[str, CellResult]:
    return {task: cell for task, cell in cells.items() if cell.status == "ok"}


def _negated(found: Difference | None) -> Difference | None:
    if found is None:
        return None
    value, low, high = (None if end is None else -end for end in (found.value, found.high, found.low))
    return Difference(
        value=value, low=low, high=high, n=found.n, established=found.established, keys=found.keys
    )


def _columns(task: str, cells: Sequence[CellResult]) -> list[MetricColumn]:
    """The task's first headline metric, with what must stand beside it."""
    metrics = metrics_of(cells)
    first = [name for name, metric in metrics.items() if metric.headline][:1]
    shown = [name for lead in first for name in (lead, *_BESIDE.get(lead, ()))]
    return [MetricColumn(task, name, metrics[name]) for name in shown if name in metrics]
