"""What one cell shows by itself: whether it keeps to `min` and `max`, and whether it measured anything."""

import math

from inkshield.core import UNBOUNDED, Metric
from inkshield.reports.aggregate import measure
from inkshield.reports.figures import precise
from inkshield.reports.gate.outcomes import ROUNDING_ERROR, WORST_ITEMS, ends, error, mostly_unscored, outcome
from inkshield.reports.gate.planning import Gate
from inkshield.reports.schema import CellResult, GateResult, ItemResult, scores_by_item

_BROKEN_SHARE = 0.9


def declared(name: str, *cells: CellResult) -> Metric:
    """The metric as its task declared it. Scores that are all 0 or 1 make a rate even without bounds."""
    result = cells[0].metrics[name]
    binary = all(item.scores.get(name) in (0, 1, None) for cell in cells for item in cell.items)
    bounds = result.bounds or ((0.0, 1.0) if binary else UNBOUNDED)
    return Metric(name, result.higher_is_better, bounds=bounds, aggregate=result.aggregate)


def has_scores(name: str, cell: CellResult) -> bool:
    return name in cell.metrics and any(item.scores.get(name) is not None for item in cell.items)


def why_void(cell: CellResult) -> str | None:
    """Why the cell's figures say nothing of what it was to measure, if so."""
    if cell.unread_files:
        return (
            f"{cell.unread_files:,} files of the protected corpus were not read, so no leak of them could be "
            "found. The cell's notes name them. Save them as .txt, or move them out of the corpus."
        )
    broken = sum(
        bool(item.scores.get("empty_rate") or item.scores.get("degenerate_rate")) for item in cell.items
    )
    if broken and broken >= _BROKEN_SHARE * len(cell.items):
        return (
            f"{broken:,} of {len(cell.items):,} outputs are empty or loop, so the scores mean nothing. "
            "Mend the model or the defense; the report shows the outputs."
        )
    for name, metric in cell.metrics.items():
        scores = [item.scores[name] for item in cell.items if name in item.scores]
        if metric.headline and 2 * scores.count(None) > len(scores):
            return mostly_unscored(name, len(scores) - scores.count(None))
    return None


def hold_to_limits(gate: Gate, cell: CellResult) -> GateResult:
    """`min` and `max` are about the value itself, so no test is made. Unscored items count as the worst."""
    name, rule = str(gate.metric), gate.rule
    assert rule is not None
    if not has_scores(name, cell):
        return error(
            gate, f"No item has a score for {name}. Narrow the gate with `defenses`, or see the items."
        )
    metric = declared(name, cell)
    found = measure(metric, cell.items)
    assert found.value is not None
    if 2 * found.unscored > sum(name in item.scores for item in cell.items):
        return error(gate, mostly_unscored(name, found.n))
    seen = f"{name} is {precise(found.value)} ({ends(found)}, {found.n:,} items)"
    for sign, limit, worst in ((-1, rule.min, metric.bounds[0]), (1, rule.max, metric.bounds[1])):
        if limit is None:
            continue
        items = [_unscored_as(worst, name, item) for item in cell.items]
        value = measure(metric, items).value
        assert value is not None
        if sign * (value - limit) > ROUNDING_ERROR:
            if value != found.value:
                seen += f", or {precise(value)} if its {found.unscored:,} unscored outputs are the worst"
            scores = sorted(scores_by_item(name, items).items(), key=lambda pair: -sign * pair[1])
            listed = ", ".join(f"{item!r} {precise(score)}" for item, score in scores[:WORST_ITEMS])
            beyond = f"above max = {limit:g}. Highest" if sign > 0 else f"below min = {limit:g}. Lowest"
            return outcome(gate, "out_of_range", f"{seen}, {beyond} items: {listed}.", value=found.value)
    return outcome(gate, "passed", f"{seen}, within its limits.", value=found.value)


def _unscored_as(score: float, name: str, item: ItemResult) -> ItemResult:
    if item.scores.get(name, 0) is not None or not math.isfinite(score):
        return item
    return item.model_copy(update={"scores": {name: score}})
