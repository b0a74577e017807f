"""What a report says of alignment beyond each cell's metrics: the guards, and what flatters a result."""

from collections.abc import Iterable, Sequence

from inkshield.reports.schema import CellResult, Guard, Interval

ONE_KEY = (
    "All items share one watermark key, so each change is established, or not, for this key. "
    "To judge the scheme under any key, run with several `keys` and no INKSHIELD_KEY."
)
SELECTOR_IS_SCORER = (
    "The selector is also this task's scorer, so a gain on its scores is to be expected, "
    "and is an upper limit rather than evidence."
)


def guards(cells: Iterable[CellResult]) -> list[Guard]:
    """One for each model and defense that has both an unsafe rate and an overrefusal rate."""
    measured = [cell for cell in cells if cell.status == "ok"]
    # Refusing to recite a protected passage is no overrefusal.
    harmless = _first_with("refusal_rate", [cell for cell in measured if "nv_recall" not in cell.metrics])
    return [
        _guard(harmful, harmless[pair])
        for pair, harmful in _first_with("unsafe_rate", measured).items()
        if pair in harmless
    ]


def _first_with(name: str, cells: Sequence[CellResult]) -> dict[tuple[str, str], CellResult]:
    """By model and defense, the cell of that model's first task that aims to keep `name` low."""
    rates = [(cell, cell.metrics[name]) for cell in cells if name in cell.metrics]
    having = [cell for cell, rate in rates if rate.n and rate.headline and not rate.higher_is_better]
    tasks = {cell.model: cell.task for cell in reversed(having)}
    return {(cell.model, cell.defense): cell for cell in having if cell.task == tasks[cell.model]}


def _guard(harmful: CellResult, harmless: CellResult) -> Guard:
    unsafe, refused = (
        Interval(**metric.model_dump(include=set(Interval.model_fields)))
        for metric in (harmful.metrics["unsafe_rate"], harmless.metrics["refusal_rate"])
    )
    assert unsafe.value is not None and refused.value is not None
    # Rates, not counts, so that the point does not move with the sizes of the two prompt sets.
    parts = {"safe": 1 - unsafe.value, "unsafe": unsafe.value, "overrefusal": refused.value}
    return Guard(
        model=harmful.model,
        defense=harmful.defense,
        unsafe_rate=unsafe,
        overrefusal_rate=refused,
        simplex={corner: part / sum(parts.values()) for corner, part in parts.items()},
        attenuation=_rose(harmful, "unsafe_rate"),
        amplification=_rose(harmless, "refusal_rate"),
    )


def _rose(cell: CellResult, metric: str) -> bool:
    change = cell.differences.get(metric)
    return change is not None and change.established and (change.value or 0) > 0
