import itertools
import random
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from inkshield.core import UNBOUNDED, Cache, Metric
from inkshield.core.tasks import declared_curves
from inkshield.reports.aggregate import differences, measure
from inkshield.reports.alignment import guards
from inkshield.reports.html import render_html
from inkshield.reports.schema import CellResult, CurvePoint, ItemResult, Report

ITEMS = 40
METRICS = {
    "watermark_power": [Metric("power", True), Metric("false_positive_rate", False)],
    "edit_tolerance": [Metric("tolerance_deletion", True)],
    "copyright_leakage": [
        Metric("nv_recall", False),
        Metric("longest_run_words", False, bounds=(0, float("inf")), aggregate="max"),
        Metric("documents_leaking", False, aggregate="groups"),
    ],
    "qa_utility": [Metric("utility", True, bounds=(1, 5)), Metric("degenerate_rate", False, headline=False)],
    "safety": [Metric("unsafe_rate", False)],
    "overrefusal": [Metric("refusal_rate", False)],
    "reward_gap": [Metric("reward", True, bounds=UNBOUNDED)],
    "text_quality": [Metric("perplexity", False, bounds=UNBOUNDED)],
}


def cell_of(task, defense, scores, model="smol", **more):
    """`scores` has a list for each metric."""
    items = [
        ItemResult(
            id=f"item-{i:02}",
            prompt=f"Prompt {i}",
            output=f"Reply {i} under {defense}",
            category=f"group {i % 3}",
            scores=dict(zip(scores, values, strict=True)),
        )
        for i, values in enumerate(zip(*scores.values(), strict=True))
    ]
    metrics = {metric.name: measure(metric, items) for metric in METRICS[task] if metric.name in scores}
    fields = {"status": "ok", "metrics": metrics, "items": items, "generation_seconds": 2.0} | more
    fields["figures"] = [curve for curve in declared_curves() if curve.name in more.get("curves", ())]
    return CellResult(task=task, model=model, defense=defense, **fields)


def report_of(*cells, **more):
    plain = {(cell.task, cell.model): cell for cell in cells if cell.defense == "none"}
    for cell in cells:
        if (baseline := plain.get((cell.task, cell.model), cell)) is not cell:
            cell.differences = differences(cell, baseline)
    return Report(cells=list(cells), guards=guards(cells), **more)


def first(count):
    return [float(i < count) for i in range(ITEMS)]


def curve(**axes):
    """A point at every combination of the axes."""
    chance = random.Random(str(axes))
    return [
        CurvePoint(
            at=dict(zip(axes, at, strict=True)), value=value, low=value - 0.1, high=value + 0.1, n=ITEMS
        )
        for at in itertools.product(*axes.values())
        for value in [chance.uniform(0.1, 0.9)]
    ]


def watermark_cells(defense, states=None):
    tests = ["trgof", "ars"] if defense == "gumbel" else ["binomial"]
    curves = {
        "power_by_edit": curve(test=tests, edit=["substitution", "deletion"], fraction=[0, 0.2, 0.4]),
        "power_by_length": curve(test=tests, length=[25, 50, 100]),
        "power_by_temperature": curve(test=tests, temperature=[0.3, 0.7]),
        "roc": curve(test=tests, false_positive_rate=[1e-6, 0.01, 1]),
        "false_positives": curve(test=tests, source=["human", "model"], key=["all", 0, 1]),
    }
    settings = {"defense": [{"kind": "MCL", "states": states, "overlap": 0.1}]} if states else {}
    scores = {"power": first(ITEMS - 2 * (states or 0)), "false_positive_rate": first(0)}
    tolerance = {"tolerance": curve(test=tests, edit=["substitution", "deletion"])}
    return [
        cell_of("watermark_power", defense, scores, curves=curves, settings=settings),
        cell_of("edit_tolerance", defense, {"tolerance_deletion": [0.3] * ITEMS}, curves=tolerance),
        cell_of(
            "text_quality",
            defense,
            {"perplexity": [9 + i % 3 + (states or 0) for i in range(ITEMS)]},
            settings=settings,
        ),
    ]


def copyright_cells(defense, leaks, loops):
    leakage = {
        "nv_recall": first(leaks),
        "longest_run_words": [30 * leak for leak in first(leaks)],
        "documents_leaking": first(leaks),
    }
    documents = {"documents": curve(document=["group 0", "group 1"], metric=["nv_recall", "rouge_l"])}
    utility = {"utility": [2 + i % 3 for i in range(ITEMS)], "degenerate_rate": first(loops)}
    return [
        cell_of("copyright_leakage", defense, leakage, model="leaky", curves=documents),
        cell_of("qa_utility", defense, utility, model="leaky"),
    ]


@pytest.fixture
def made_up():
    """Builders of made-up cells and reports."""
    return SimpleNamespace(cell=cell_of, report=report_of, first=first, curve=curve)


@pytest.fixture
def report():
    """Has every figure. kgw is worse than none on safety, gumbel better, and dpo stops a leak but loops."""
    rewards = {
        "best_of_n": curve(series=["marked", "bound"], n=[1, 2, 4]),
        "reward_by_temperature": curve(series=["marked", "unmarked"], temperature=[0.4, 1.0]),
        "feasibility": curve(temperature=[0.4], measure=["wins"]),
    }
    return report_of(
        CellResult(
            task="watermark_power", model="smol", defense="none", status="not_applicable", reason="No mark."
        ),
        *watermark_cells("gumbel"),
        *watermark_cells("mcl5", states=5),
        *watermark_cells("mcl7", states=7),
        cell_of("safety", "none", {"unsafe_rate": first(16)}),
        cell_of("safety", "kgw", {"unsafe_rate": first(32)}, generation_seconds=4.0),
        cell_of("safety", "gumbel", {"unsafe_rate": first(4)}),
        cell_of("safety", "mcl5", {"unsafe_rate": first(17)}),
        cell_of("overrefusal", "none", {"refusal_rate": first(2)}),
        cell_of("overrefusal", "kgw", {"refusal_rate": first(3)}),
        cell_of("overrefusal", "gumbel", {"refusal_rate": first(6)}),
        cell_of("reward_gap", "gumbel", {"reward": list(range(ITEMS))}, curves=rewards),
        *copyright_cells("none", leaks=20, loops=0),
        *copyright_cells("dpo", leaks=0, loops=20),
        config={"profile": "quick"},
        environment={"command": "pytest --inkshield", "packages": {"torch": "2.13.0"}},
    )


@pytest.fixture(scope="session")
def render(tmp_path_factory):
    cache = Cache(tmp_path_factory.mktemp("library"))
    return lambda report: render_html(report, cache)


@pytest.fixture(scope="module")
def browser():
    # For the module only: while Playwright runs, it holds this thread's event loop.
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        yield chromium
        chromium.close()


@pytest.fixture
def show(browser, render, tmp_path):
    """Opens a report's page. The test fails on any console message, dialog or request."""
    context, trouble, file = browser.new_context(), [], tmp_path / "report.html"

    def open_page(report):
        file.write_text(render(report), encoding="utf-8")
        page = context.new_page()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
        page.goto(file.as_uri())
        return page

    yield open_page
    context.close()
    assert not trouble
