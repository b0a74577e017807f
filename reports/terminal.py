"""The summary table at the end of a run."""

import io

from rich import box
from rich.console import Console
from rich.table import Table

from inkshield.reports.figures import with_interval
from inkshield.reports.schema import Report


def summary(report: Report) -> str:
    """The headline metrics of every cell that ran, and what did not."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in ("cell", "metric", "value [95%]", "n", "change from none"):
        table.add_column(heading, justify="right" if heading == "n" else "left", no_wrap=True)
    for cell in report.cells:
        if cell.status == "failed":
            table.add_row(cell.name, "FAILED")
        headline = {name: metric for name, metric in cell.metrics.items() if metric.headline}
        for place, (name, metric) in enumerate(headline.items()):
            change = cell.differences.get(name)
            table.add_row(
                "" if place else cell.name,
                name,
                with_interval(metric),
                f"{metric.n}/{metric.n + metric.unscored}" if metric.unscored else str(metric.n),
                with_interval(change, signed=True) if change else "",
            )
    text = io.StringIO()
    console = Console(file=text, width=240, markup=False, highlight=False, color_system=None)
    console.print(table)
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    if skipped := [cell.name for cell in report.cells if cell.status == "not_applicable"]:
        more = f" and {len(skipped) - 3} more" if len(skipped) > 3 else ""
        lines.append(f"Not applicable (the report says why): {', '.join(skipped[:3])}{more}")
    if report.config.get("profile") == "quick":
        lines.append("The quick profile shows the machinery and catches only large regressions.")
    return "\n".join(lines)
