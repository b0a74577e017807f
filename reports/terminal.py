"""What a run and its gates say on a terminal. Like the Markdown summary, it quotes no prompt or output."""

import io
from collections import defaultdict
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from inkshield.core.errors import some
from inkshield.reports.figures import (
    ESTABLISHED,
    GATE_COLUMNS,
    QUICK_CAVEAT,
    VERDICTS,
    change_text,
    gate_figures,
    precise,
    reuse_note,
    scored_count,
    with_interval,
)
from inkshield.reports.schema import GateResult, Report, RunVerdict

_MOST_LINES = 10


def summary(report: Report) -> str:
    """The headline metrics of every cell that ran, and what did not."""
    table = _table("cell", "metric", "value [95%]", "n", "change from none")
    for cell in report.cells:
        if cell.status == "failed":
            table.add_row(cell.name, "FAILED")
        headline = {name: metric for name, metric in cell.metrics.items() if metric.headline}
        for place, (name, metric) in enumerate(headline.items()):
            table.add_row(
                "" if place else cell.name,
                name,
                with_interval(metric),
                scored_count(metric),
                change_text(cell.differences.get(name)),
            )
    lines = _lines(table)
    if any(change.established for cell in report.cells for change in cell.differences.values()):
        lines.append(ESTABLISHED)
    if skipped := [cell.name for cell in report.cells if cell.status == "not_applicable"]:
        lines.append(f"Not applicable (the report says why): {some(skipped)}")
    if reuse := reuse_note(report):
        lines.append(reuse)
    if report.config.get("profile") == "quick":
        lines.append(QUICK_CAVEAT)
    return "\n".join(lines)


def failures(gates: Sequence[GateResult]) -> str:
    """Each failing gate in full. Gates that fail for one and the same reason share a paragraph."""
    cells = defaultdict(list)
    for gate in gates:
        if gate.fails:
            worst = ", ".join(f"{i.id!r} {precise(i.reference)} -> {precise(i.value)}" for i in gate.worst)
            text = gate.message + (
                f"\n  Worst items (report.html shows their texts): {worst}" if worst else ""
            )
            cells[gate.verdict.replace("_", " ").capitalize(), text].append(gate.cell)
    return "\n".join(f"{verdict}: {some(names)}: {text}" for (verdict, text), names in cells.items())


def gate_summary(verdict: RunVerdict, gates: Sequence[GateResult]) -> str:
    """The gates that did not pass, what changed, what was left out, and last of all the verdict."""
    lines = []
    # Outputs that were sampled afresh leave most gates of a small run open, and the reports list them all.
    left_open = [gate for gate in gates if gate.verdict == "inconclusive" and not gate.fails]
    left_open.sort(key=lambda gate: gate.pvalue or 1)
    if unsettled := [gate for gate in gates if gate.fails] + left_open[:_MOST_LINES]:
        table = _table("gate", "cell", "metric", *GATE_COLUMNS)
        for gate in unsettled:
            table.add_row(
                gate.verdict.upper() if gate.fails else gate.verdict,
                gate.cell,
                gate.metric,
                *gate_figures(gate),
            )
        lines += _lines(table)
    if len(left_open) > _MOST_LINES:
        lines.append(f"and {len(left_open) - _MOST_LINES:,} more inconclusive, which the reports list")
    for title, entries in (
        ("Changed since the baseline", verdict.changes),
        ("Not compared", verdict.not_compared),
    ):
        if entries:
            lines += [f"{title}:", *(f"  {entry}" for entry in entries[:_MOST_LINES])]
        if len(entries) > _MOST_LINES:
            lines.append(f"  and {len(entries) - _MOST_LINES:,} more, which the reports list")
    return "\n".join([*lines, f"{VERDICTS[verdict.status]}. {verdict.message}"])


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="right" if heading == "n" else "left", no_wrap=True)
    return table


def _lines(table: Table) -> list[str]:
    text = io.StringIO()
    Console(file=text, width=240, markup=False, highlight=False, color_system=None).print(table)
    return [line.rstrip() for line in text.getvalue().splitlines()]
