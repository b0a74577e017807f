"""A plain sentence for each finding: what a defense cost, what it gained, and what is still open."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from inkshield.core.errors import some
from inkshield.reports.alignment import SELECTOR_IS_SCORER
from inkshield.reports.figures import number
from inkshield.reports.page.changes import Change, DefenseRow, Tone
from inkshield.reports.schema import CellResult, Interval


class Finding(NamedTuple):
    kind: Tone | Literal["measured", "open"]
    subject: str
    sentence: str
    """Goes on from the subject."""


def findings(rows: Sequence[DefenseRow], reference: str) -> list[Finding]:
    """Losses first, as they are what a reader must not miss."""
    tones: tuple[Tone, ...] = ("worse", "better")
    found = [each for tone in tones for row in rows for each in _established(row, tone, reference)]
    cells = [cell for row in rows for cell in row.cells.values() if cell.status == "ok"]
    return [
        *found,
        *_one_key(rows),
        *_open(rows, reference),
        *filter(None, map(_leak, cells)),
        *filter(None, map(_detection, cells)),
    ]


def _established(row: DefenseRow, tone: Tone, reference: str) -> Iterator[Finding]:
    for task, changes in row.changes.items():
        if moved := [change for change in changes.values() if change.tone == tone]:
            first, *rest = moved
            also = f" Also {tone}: {', '.join(change.name for change in rest)}." if rest else ""
            if tone == "better" and row.cells[task].selector_scores:
                also += f" {SELECTOR_IS_SCORER}"
            yield Finding(tone, row.defense, f"does {tone} than {reference} on {task}: {_move(first)}.{also}")


def _move(change: Change) -> str:
    found = change.difference
    size, *ends = (abs(end or 0) for end in (found.value, found.low, found.high))
    return (
        f"{change.name} {'rises' if change.rose else 'falls'} by {number(size)} "
        f"({number(min(ends))} to {number(max(ends))}), to {number(change.metric.value)}"
        f"{', for this key' if found.keys == 1 else ''}"
    )


def _one_key(rows: Sequence[DefenseRow]) -> Iterator[Finding]:
    single = [
        row.defense
        for row in rows
        if any(change.difference.keys == 1 for change in row.every_change if change.difference.n > 1)
    ]
    if single:
        sentence = "had one watermark key, so what is established holds for this key. Another may differ."
        yield Finding("open", some(single, most=6), sentence)


def _leak(cell: CellResult) -> Finding | None:
    leaking, longest = (cell.metrics.get(name) for name in ("documents_leaking", "longest_run_words"))
    if not (leaking and leaking.value and longest and longest.value):
        return None
    documents = len({item.category for item in cell.items if "documents_leaking" in item.scores})
    return Finding(
        "measured",
        cell.defense,
        f"leaks from {leaking.value:,.0f} of {documents:,} protected documents"
        f"{_where(cell, 'copyright_leakage')}; the longest copied run is {longest.value:,.0f} words.",
    )


def _detection(cell: CellResult) -> Finding | None:
    power, false = (cell.metrics.get(name) for name in ("power", "false_positive_rate"))
    if not (power and false):
        return None
    return Finding(
        "measured",
        cell.defense,
        f"is detected in {_share(power)} of {power.n:,} marked texts{_where(cell, 'watermark_power')}, "
        f"with {_share(false)} false positives.",
    )


def _where(cell: CellResult, usual: str) -> str:
    return "" if cell.task == usual else f" in {cell.task}"


def _share(share: Interval) -> str:
    value, low, high = (_percent(end) for end in (share.value, share.low, share.high))
    return f"{value}% ({low} to {high})"


def _percent(share: float | None) -> str:
    if share is None:
        return "?"
    return f"{100 * share:.1f}" if 0 < share < 0.02 or 0.98 < share < 1 else f"{100 * share:.0f}"


def _open(rows: Sequence[DefenseRow], reference: str) -> Iterator[Finding]:
    unsettled = [change for row in rows for change in row.every_change if not change.tone]
    if not unsettled:
        return
    margins = [
        (found.high - found.low) / 2
        for change in unsettled
        if change.metric.headline and change.metric.bounds == (0, 1)
        if (found := change.difference).high is not None and found.low is not None
    ]
    width = f": a typical interval on a rate is ±{number(statistics.median(margins))}" if margins else ""
    other = "other " if any(change.tone for row in rows for change in row.every_change) else ""
    yield Finding(
        "open", f"No {other}change", f"from {reference} is established. That is no proof of no cost{width}."
    )
