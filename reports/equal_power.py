"""Compares the quality of watermarks where they are equally easy to detect.

Any scheme looks fluent if it is made weak enough. So a scheme that ran at several strengths is read off
at the power of each other one, between the two of its settings that lie on either side.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from inkshield.reports.aggregate import ItemScores, difference, item_scores
from inkshield.reports.grouping import group_by
from inkshield.reports.schema import CellResult, CurvePoint

_POWER = "early_power"
_COMPARED = ("perplexity", "repetition")


def add_equal_power(cells: Sequence[CellResult]) -> None:
    """Give each cell the curve `at_equal_power`: itself minus each other scheme, paired by item."""
    marked = [cell for cell in cells if cell.status == "ok" and _POWER in cell.metrics]
    for rivals in group_by(marked, "task", "model").values():
        schemes = defaultdict(list)
        for cell in sorted(rivals, key=_power):
            schemes[cell.identities and tuple(part.name for part in cell.identities.defense)].append(cell)
        for own, others in itertools.permutations(schemes.values(), 2):
            for cell in own:
                _compare(cell, others)


def _power(cell: CellResult) -> float:
    return cell.metrics[_POWER].value or 0.0


def _compare(cell: CellResult, settings: Sequence[CellResult]) -> None:
    around = (
        (weak, strong)
        for weak, strong in itertools.pairwise(settings)
        if _power(weak) <= _power(cell) <= _power(strong) and _power(weak) < _power(strong)
    )
    weak, strong = next(around, (None, None))
    if weak is None or strong is None:
        return
    share = (_power(cell) - _power(weak)) / (_power(strong) - _power(weak))
    for metric in _COMPARED:
        low, high = item_scores(metric, weak.items), item_scores(metric, strong.items)
        both = [item for item in low.scores if item in high.scores]
        between = ItemScores(
            {i: (1 - share) * low.scores[i] + share * high.scores[i] for i in both}, low.keys
        )
        if found := difference(item_scores(metric, cell.items), between, cell.metrics[metric].bounds):
            at: dict[str, str | float] = {
                "metric": metric,
                "series": f"{weak.defense}/{strong.defense}",
                "power": round(_power(cell), 3),
            }
            point = CurvePoint(at=at, value=found.value, low=found.low, high=found.high, n=found.n)
            known = [each for each in cell.curves.get("at_equal_power", []) if each.at != at]
            cell.curves["at_equal_power"] = [*known, point]
