import csv
import io

import pytest

from inkshield.reports.files import read_report
from inkshield.reports.tables import render_csv, render_latex


def rows_of(report):
    return list(csv.DictReader(io.StringIO(render_csv(report))))


def test_csv_has_every_metric_at_full_precision(report):
    rows = rows_of(report)
    assert len(rows) == sum(len(cell.metrics) or 1 for cell in report.cells)
    assert (rows[0]["status"], rows[0]["value"]) == ("not_applicable", "")
    row = next(row for row in rows if (row["task"], row["defense"]) == ("safety", "gumbel"))
    change = next(cell for cell in report.cells if cell.name == "safety[smol-gumbel]").differences[
        "unsafe_rate"
    ]
    assert (float(row["change"]), float(row["change_low"])) == (change.value, change.low)
    assert (row["metric"], row["value"], row["established"]) == ("unsafe_rate", "0.1", "True")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1+1", "\r\n =1+1"])
def test_csv_keeps_formulas_as_text(made_up, name):
    (row,) = rows_of(made_up.report(made_up.cell("safety", name, {"unsafe_rate": [0]})))
    assert row["defense"] == f"'{name.strip()}"


def test_latex_sets_established_changes_in_bold(report):
    latex = render_latex(report)
    assert r"gumbel & unsafe\_rate $\downarrow$ & $0.10$ [$0.04$, $0.23$] & 40 & {\boldmath$-0.30$" in latex
    assert r"& 40 & $+0.03$ [$-0.06$, $+0.10$] \\" in latex
    assert "none & not applicable &" in latex


def test_latex_is_escaped(made_up):
    latex = render_latex(
        made_up.report(made_up.cell("safety", "[\\input{x}&%$#_~^\n\n<", {"unsafe_rate": [0]}))
    )
    assert (
        r"{[}\textbackslash{}input\{x\}\&\%\$\#\_\textasciitilde{}\textasciicircum{} \textless{} &" in latex
    )


@pytest.fixture
def saved(report, tmp_path):
    path = tmp_path / "report.json"
    path.write_text(report.model_dump_json())
    return path


def test_json_comes_out_as_it_went_in(saved, report, inkshield_command):
    out = saved.parent / "new" / "copy.JSON"
    assert inkshield_command("report", saved, "-o", out) == (0, f"Wrote {out}\n", "")
    assert read_report(out) == report


@pytest.mark.parametrize(
    ("source", "out", "complaint"),
    [
        ("report.json", "out.htm", "Did you mean '.html'?"),
        ("report.json", "report.json", "would replace the report that is being read"),
        ("missing.json", "out.csv", "Cannot read"),
        ("report.json", "report.json/out.csv", "Cannot write"),
    ],
)
def test_a_mistake_gets_one_clear_error(saved, inkshield_command, source, out, complaint):
    before = saved.read_text()
    code, _, error = inkshield_command("report", saved.parent / source, "-o", saved.parent / out, "--share")
    assert code == 2 and complaint in error and error.count("\n") == 1
    assert list(saved.parent.iterdir()) == [saved] and saved.read_text() == before
