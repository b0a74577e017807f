"""Cells that release 0.1.0 saved, given the scores that it did not have. Their outputs tell."""

from collections.abc import Callable

from inkshield.core import Metric
from inkshield.metrics import is_degenerate
from inkshield.metrics.degeneracy import is_empty, loops
from inkshield.reports.aggregate import measure
from inkshield.reports.schema import CellResult, ItemResult
from inkshield.reports.sharing import fingerprint

_EMPTY = Metric("empty_rate", False, headline=False)
_LOOPING = "degenerate_rate"


def with_empty_rate(cell: CellResult) -> CellResult:
    if _EMPTY.name in cell.metrics or "truncated_rate" not in cell.metrics:
        return cell
    blank = {fingerprint(text) for text in ("", " ", "\n", "\n\n")}
    cell = _scored(cell, _EMPTY.name, lambda item: float(item.output in blank or is_empty(item.output)))
    return cell.model_copy(update={"metrics": cell.metrics | {_EMPTY.name: measure(_EMPTY, cell.items)}})


def with_short_loops(saved: CellResult, cell: CellResult) -> CellResult:
    """It saw no loop in "no, no, no". Only those that `cell` repeats can be told by their fingerprints."""
    if any(item.fingerprint for item in saved.items) or _LOOPING not in saved.metrics:
        return saved
    texts = [item.output for item in cell.items if loops(item.output) and not is_degenerate(item.output)]
    short = {*texts, *map(fingerprint, texts)}
    return _scored(saved, _LOOPING, lambda item: 1.0 if item.output in short else item.scores.get(_LOOPING))


def _scored(cell: CellResult, name: str, score: Callable[[ItemResult], float | None]) -> CellResult:
    items = [item.model_copy(update={"scores": item.scores | {name: score(item)}}) for item in cell.items]
    return cell.model_copy(update={"items": items})
