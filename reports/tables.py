"""The metrics as tables for other programs: CSV for a spreadsheet, LaTeX for a paper."""

import csv
import io
import re
from collections.abc import Sequence

from inkshield.reports.figures import with_interval
from inkshield.reports.grouping import group_by, metrics_of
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
    return "\n".join(["% Needs \\usepackage{booktabs}.", *filter(None, tables)])


def _table(cells: Sequence[CellResult]) -> str:
    names = [name for name, metric in metrics_of(cells).items() if metric.headline]
    if not names:
        return ""
    arrows = {
        name: r"\uparrow" if each.higher_is_better else r"\downarrow"
        for name, each in metrics_of(cells).items()
    }
    rows = [
        [
            _latex(cell.defense) if name == names[0] else "",
            f"{_latex(name)} ${arrows[name]}$",
            *_entry(cell, name),
        ]
        for cell in cells
        for name in names
        if name in cell.metrics and cell.status == "ok"
    ]
    rows += [
        [_latex(cell.defense), cell.status.replace("_", " "), "", "", ""]
        for cell in cells
        if cell.status != "ok"
    ]
    return "\n".join(
        [
            r"\begin{table}\centering\small",
            rf"\caption{{{_latex(cells[0].task)} on {_latex(cells[0].model)}, with 95\% intervals. "
            "Established changes are in bold.}",
            r"\begin{tabular}{llrrr}\toprule",
            r"Defense & Metric & Value & $n$ & Change from none \\ \midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule\end{tabular}",
            "\\end{table}\n",
        ]
    )


def _entry(cell: CellResult, name: str) -> list[str]:
    metric, change = cell.metrics[name], cell.differences.get(name)
    changed = with_interval(change, signed=True) if change else ""
    return [
        _maths(with_interval(metric)),
        str(metric.n),
        rf"{{\boldmath{_maths(changed)}}}" if change and change.established else _maths(changed),
    ]


def _maths(figures: str) -> str:
    """Numbers go in maths mode, where a hyphen is a minus sign."""
    return re.sub(r"[+-]?\d[\d.]*", r"$\g<0>$", figures)


def _latex(text: str) -> str:
    return _one_line(text).translate(_LATEX_ESCAPES)


def _one_line(text: str) -> str:
    return " ".join(text.split())
