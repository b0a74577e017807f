"""What the page says, without a browser."""

import subprocess
import sys

import pytest

from inkshield.core import Cache
from inkshield.reports.aggregate import differences
from inkshield.reports.alignment import SELECTOR_IS_SCORER
from inkshield.reports.html import render_html
from inkshield.reports.page.changes import MOST_REFERENCES, compare
from inkshield.reports.page.charts import figures
from inkshield.reports.page.findings import findings
from inkshield.reports.page.provenance import provenance
from inkshield.reports.sharing import shared


def of_model(report, model):
    return compare([cell for cell in report.cells if cell.model == model])


def sentences(report, model):
    return [
        f"{each.subject} {each.sentence}" for each in findings(of_model(report, model).rows["none"], "none")
    ]


def test_every_reference_gives_the_differences_that_a_run_would(report):
    cells = {(cell.task, cell.defense): cell for cell in report.cells if cell.model == "smol"}
    checked = 0
    for reference, rows in of_model(report, "smol").rows.items():
        for row in rows:
            for task, changes in row.changes.items():
                for name, expected in differences(cells[task, row.defense], cells[task, reference]).items():
                    fields = {"value", "low", "high", "n", "established"}
                    found = changes[name].difference.model_dump(include=fields)
                    assert found == pytest.approx(expected.model_dump(include=fields))
                    checked += 1
    assert checked == 42


def test_time_is_compared_over_the_tasks_that_both_ran(report):
    rows = {row.defense: row for row in of_model(report, "smol").rows["none"]}
    assert (rows["gumbel"].seconds, rows["gumbel"].relative_time) == (4, 1)
    assert (rows["mcl7"].seconds, rows["mcl7"].relative_time) == (6, None)


def test_a_huge_sweep_offers_only_so_many_references(made_up):
    cells = [made_up.cell("safety", f"d{i}", {"unsafe_rate": [0]}) for i in range(MOST_REFERENCES + 1)]
    rows = compare([*cells, made_up.cell("safety", "none", {"unsafe_rate": [0]})]).rows
    assert (len(rows), next(iter(rows)), len(rows["none"])) == (MOST_REFERENCES, "none", MOST_REFERENCES + 2)


def test_findings_put_losses_first_and_claim_nothing_unproven(report):
    assert sentences(report, "leaky") == [
        "dpo does worse than none on qa_utility: degenerate_rate rises by 0.50 (0.31 to 0.64), to 0.50.",
        "dpo does better than none on copyright_leakage: nv_recall falls by 0.50 (0.31 to 0.64), to 0.00.",
        "No other change from none is established. That is no proof of no cost.",
        "none leaks from 3 of 3 protected documents; the longest copied run is 30 words.",
    ]
    assert sentences(report, "smol")[2::3] == [
        "No other change from none is established. "
        "That is no proof of no cost: a typical interval on a rate is ±0.08.",
        "mcl7 is detected in 65% (50 to 78) of 40 marked texts, with 0% (0 to 9) false positives.",
    ]


def test_what_one_key_establishes_is_said_of_that_key(made_up):
    cells = [
        made_up.cell("safety", name, {"unsafe_rate": made_up.first(n)})
        for name, n in (("none", 0), ("kgw", 40))
    ]
    for item in cells[1].items:
        item.key = 0
    found, caution, *_ = sentences(made_up.report(*cells), "smol")
    assert found.endswith(", for this key.")
    assert caution.startswith("kgw had one watermark key")


def test_a_gain_that_the_selector_scored_itself_says_so_even_when_shared(report):
    next(cell for cell in report.cells if cell.name == "safety[smol-gumbel]").selector_scores = True
    (gain,) = (each for each in sentences(shared(report), "smol") if "does better" in each)
    assert gain.endswith(SELECTOR_IS_SCORER)


def test_a_large_sweep_is_drawn_a_few_lines_at_a_time(made_up):
    curves = {"power_by_length": made_up.curve(test=["ars"], length=[10])}
    cells = [made_up.cell("watermark_power", f"mark{i}", {}, curves=curves) for i in range(10)]
    (figure,) = figures(cells, [])
    assert {label: len(spec["data"]["values"]) for label, spec in figure.views.items()} == {
        "From mark0": 8,
        "From mark8": 2,
    }


def test_the_papers_figures_are_there_and_other_curves_are_tables(report, render):
    assert {figure.title for figure in figures(report.measured, report.guards)} >= {
        *("Power under edits", "Power by length", "ROC", "Edit tolerance", "MCL by states and overlap"),
        *("Leakage against utility", "Best of n", "Safety simplex"),
    }
    assert "temperature 0.4, measure wins" in render(report)


def test_a_known_curve_with_other_coordinates_is_a_table(made_up, render):
    report = made_up.report(made_up.cell("safety", "none", {"unsafe_rate": [0]}))
    report.cells[0].curves = {"roc": made_up.curve(threshold=[0.5])}
    html = render(report)
    assert "threshold 0.5" in html and "vegaEmbed" not in html


def test_false_positives_show_all_keys_and_the_worst(made_up):
    points = made_up.curve(test=["ars"], source=["human"], key=["all", *range(20)])
    (figure,) = figures([made_up.cell("watermark_power", "kgw", {}, curves={"false_positives": points})], [])
    assert {datum["source"]: datum["value"] for datum in figure.views["Default tests"]["data"]["values"]} == {
        "human, all keys": points[0].value,
        "human, worst key": max(point.value for point in points[1:]),
    }


def test_of_a_large_corpus_the_worst_documents_are_drawn(made_up):
    points = made_up.curve(metric=["nv_recall"], document=[f"book {i}" for i in range(100)])
    (figure,) = figures([made_up.cell("copyright_leakage", "none", {}, curves={"documents": points})], [])
    drawn = [datum["value"] for datum in figure.views["nv_recall"]["data"]["values"]]
    assert drawn == sorted((point.value for point in points), reverse=True)[:12]


def test_arrows_run_from_none_to_each_defense(report):
    simplex = next(each for each in figures(report.measured, report.guards) if each.title == "Safety simplex")
    arrows = {arrow["defense"]: arrow for arrow in simplex.views["Whole"]["layer"][2]["data"]["values"]}
    assert arrows["kgw"]["x2"] == pytest.approx((0.4 + 0.05 / 2) / 1.05)
    assert arrows["kgw"]["x"] == pytest.approx((0.8 + 0.075 / 2) / 1.075)
    assert 0 < arrows["kgw"]["angle"] < 90 and -90 < arrows["gumbel"]["angle"] < 0


def test_settings_are_said_once_and_the_judges_usage_is_added_up(made_up):
    measured = {"metric": "agreement", "value": 0.9, "low": 0.8, "high": 0.95, "n": 1200, "on": "XSTest"}
    judge = {"name": "local", "fingerprint": "f", "agreement": {"refused": measured}, "usage": {"calls": 600}}
    made = provenance(
        [
            made_up.cell("safety", name, {}, judge=judge, settings={"task": {"limit": 24, "cut": cut}})
            for name, cut in (("none", 1), ("kgw", 2))
        ]
    )
    assert made["Tasks and data"]["safety"] == {
        "kind": "safety",
        "limit": "24",
        "cut": "1 in safety[smol-none]\n2 in safety[smol-kgw]",
    }
    assert made["Judges"]["local"] == {
        "fingerprint": "f",
        "refused": "agreement 0.90 [0.80, 0.95] on 1,200 replies: XSTest",
        "calls": "1,200",
    }


def test_an_unusable_cache_does_not_cost_the_page(report, render, tmp_path):
    (tmp_path / "file").touch()
    assert render_html(report, Cache(tmp_path / "file")) == render(report)


def test_with_a_warm_cache_no_chart_package_is_imported(report, tmp_path):
    render_html(report)
    (tmp_path / "report.json").write_text(report.model_dump_json())
    script = (
        "import sys, pathlib; from inkshield.reports import files, html;"
        "assert 'vegaEmbed' in html.render_html(files.read_report(pathlib.Path('report.json')));"
        "assert not {'vl_convert', 'altair', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
