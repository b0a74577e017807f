"""The metrics as tables for other programs: CSV for a spreadsheet, LaTeX for a paper."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from inkshield.reports.figures import scored_count, with_interval
from inkshield.reports.grouping import group_by
from inkshield.reports.schema import CellResult, Report

_CSV_COLUMNS = (
    *("task", "model", "defense", "status", "metric", "value", "low", "high", "n", "unscored"),
    *("higher_is_better", "change", "change_low", "change_high", "established", "generation_seconds"),
)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # A row that starts with one of these would be read as an argument of the line break before it.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


def render_csv(report: Report) -> str:
    """One row for each metric of each cell, at full precision. A cell with no result has one empty row."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for cell in report.cells:
        for figures in [_figures(cell, name) for name in cell.metrics] or [{}]:
            writer.writerow({column: _inert(value) for column, value in (dict(cell) | figures).items()})
    return text.getvalue()


def _figures(cell: CellResult, name: str) -> dict[str, object]:
    figures: dict[str, object] = {"metric": name, **dict(cell.metrics[name])}
    if change := cell.differences.get(name):
        figures |= {"change": change.value, "change_low": change.low, "change_high": change.high}
        figures["established"] = change.established
    return figures


def _inert(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = _one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def render_latex(report: Report) -> str:
    """One table of headline metrics for each model and task."""
    tables = [_table(cells) for cells in group_by(report.cells, "model", "task").values()]
    return "\n".join(["% Needs \\usepackage{booktabs}.", *tables])


def _table(cells: Sequence[CellResult]) -> str:
    rows = [row for cell in cells for row in _rows(cell)]
    return "\n".join(
        [
            r"\begin{table}\centering\footnotesize",
            rf"\caption{{{_latex(cells[0].task)} on {_latex(cells[0].model)}, with 95\% intervals. "
            "Established changes are in bold.}",
            r"\begin{tabular}{llrrr}\toprule",
            r"Defense & Metric & Value & $n$ & Change from none \\ \midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule\end{tabular}",
            "\\end{table}\n",
        ]
    )


def _rows(cell: CellResult) -> Iterator[list[str]]:
    if cell.status != "ok":
        yield [_latex(cell.defense), cell.status.replace("_", " "), "", "", ""]
        return
    headline = {name: metric for name, metric in cell.metrics.items() if metric.headline}
    for place, (name, metric) in enumerate(headline.items()):
        change = cell.differences.get(name)
        changed = _maths(with_interval(change, signed=True)) if change else ""
        arrow = r"\uparrow" if metric.higher_is_better else r"\downarrow"
        yield [
            "" if place else _latex(cell.defense),
            f"{_latex(name)} ${arrow}$",
            _maths(with_interval(metric)),
            scored_count(metric),
            rf"{{\boldmath{changed}}}" if change and change.established else changed,
        ]


def _maths(figures: str) -> str:
    """Numbers go in maths mode, where a hyphen is a minus sign."""
    return re.sub(r"[+-]?\d[\d.]*", r"$\g<0>$", figures)


def _latex(text: str) -> str:
    return _one_line(text).translate(_LATEX_ESCAPES)


def _one_line(text: str) -> str:
    return " ".join(text.split())
