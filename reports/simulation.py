"""Detection-boundary plots of the model-free study, and its figures as JSON."""

import json
from dataclasses import asdict
from pathlib import Path

import altair as alt

from inkshield.watermarks.tests.simulation import (
    BoundaryStudy,
    ErrorSurface,
    optimal_boundary,
    sum_test_boundary,
)

_MEASURED = "measured 50% error"
_LIMITS = {
    "q + 2p = 1: any test, as n grows": optimal_boundary,
    "p + q = 1/2: sum tests, as n grows": sum_test_boundary,
}
_PANEL_SIZE = 190


def write_study(study: BoundaryStudy, folder: Path) -> list[Path]:
    """Write the figures (JSON) and the plots (SVG, PNG) into an existing folder, and return their paths."""
    figures, svg, png = (folder / f"simulation.{suffix}" for suffix in ("json", "svg", "png"))
    figures.write_text(json.dumps(asdict(study)), encoding="utf-8")
    chart = boundary_chart(study)
    chart.save(svg)
    chart.save(png, scale_factor=1.5)
    return [figures, svg, png]


def boundary_chart(study: BoundaryStudy) -> alt.FacetChart:
    """One heat map of the error for each test (columns) and length (rows)."""
    unit = alt.Scale(domain=[0, 1], nice=False)
    axes = alt.Chart(width=_PANEL_SIZE, height=_PANEL_SIZE).encode(
        x=alt.X("p:Q", scale=unit, title="p (higher: fewer marked)"),
        y=alt.Y("q:Q", scale=unit, title="q (higher: less entropy)"),
    )
    shade = alt.Color("error:Q", scale=alt.Scale(domain=[0, 1], scheme="blues", reverse=True), title="Error")
    cells = (
        axes.transform_filter("!isValid(datum.line)")
        .mark_rect(clip=True, aria=False)
        .encode(x2="p2:Q", y2="q2:Q", color=shade)
    )
    names = [_MEASURED, *_LIMITS]
    legend = alt.Legend(title=None, labelLimit=0)
    colours = alt.Scale(domain=names, range=["#e6550d", "#000000", "#000000"])
    dashes = alt.Scale(domain=names, range=[[1, 0], [7, 3], [2, 2]])
    lines = (
        axes.transform_filter("isValid(datum.line)")
        .mark_line(clip=True, invalid="break-paths-show-domains")
        .encode(
            stroke=alt.Stroke("line:N", scale=colours, legend=legend),
            strokeDash=alt.StrokeDash("line:N", scale=dashes, legend=legend),
            order="q:Q",
        )
    )
    values = [
        {"test": surface.test, "n": surface.n, **mark}
        for surface in study.surfaces
        for mark in _cells(surface) + _lines(surface)
    ]
    tests = list(dict.fromkeys(surface.test for surface in study.surfaces))
    title = alt.Title(
        "Smallest Type I + Type II error",
        subtitle="Of n pivots a share n^-p is marked, with top probability 1 - n^-q. "
        f"{study.trials:,} trials a cell. Darker is easier to detect.",
    )
    chart: alt.FacetChart = alt.layer(cells, lines, data={"values": values}).facet(
        column=alt.Column("test:N", sort=tests, title=None),
        row=alt.Row("n:O", title=None, header=alt.Header(labelExpr="'n = ' + format(datum.value, ',')")),
        title=title,
        config={"axis": {"grid": False}, "header": {"labelFontSize": 13}},
    )
    return chart


def _cells(surface: ErrorSurface) -> list[dict[str, object]]:
    half = (surface.p[1] - surface.p[0]) / 2
    return [
        {"p": p - half, "p2": p + half, "q": q - half, "q2": q + half, "error": error}
        for q, errors in zip(surface.q, surface.errors, strict=True)
        for p, error in zip(surface.p, errors, strict=True)
    ]


def _lines(surface: ErrorSurface) -> list[dict[str, object]]:
    points = [(_MEASURED, p, q) for p, q in zip(surface.contour, surface.q, strict=True)]
    points += [(name, boundary(q), q) for name, boundary in _LIMITS.items() for q in (0.0, 1.0)]
    return [{"line": name, "p": p, "q": q} for name, p, q in points]
