"""Kinds of chart, as Vega-Lite specifications. The browser adds the size and the theme's colours.

These are plain dictionaries because importing altair would take longer than writing the whole page.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inkshield.core import Axis

Spec = dict[str, Any]
Datum = Mapping[str, Any]

# Each reads on light and on dark. Shapes and dashes tell the series apart without them.
_GREY = "#8a9099"
_COLOURS = ("#3584cf", "#e08a1e", "#1f9e77", "#cc6fa8", "#d9563a", "#8a74e0", "#3fb3cf", "#9a9a1f")
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right")
_STAR = "M0,-1.3L.35,-.45L1.25,-.4L.55,.2L.75,1.05L0,.55L-.75,1.05L-.55,.2L-1.25,-.4L-.35,-.45Z"
_DASHES = ([1, 0], [6, 3], [2, 2], [8, 3, 2, 3], [11, 4])
_TRIANGLE_HEIGHT = math.sqrt(3) / 2
_SCALES: dict[str, Spec] = {
    "free": {"scale": {"zero": False}},
    "zero": {"scale": {"zero": True}},
    "share": {"scale": {"domain": [0, 1]}},
    "log": {"scale": {"type": "log"}, "axis": {"format": ".0e", "tickCount": 4}},
    "count": {"scale": {"zero": False}, "axis": {"labelExpr": "datum.value % 1 ? '' : datum.value"}},
}


def _along(axis: Axis, field: str | None = None) -> Spec:
    return {"field": field or axis.field, "type": "quantitative", "title": axis.title, **_SCALES[axis.scale]}


@dataclass(frozen=True)
class Series:
    """What tells lines apart. A name has the same look in every chart that is given the same `names`."""

    field: str
    names: Sequence[str]

    def encoding(self, data: Sequence[Datum], *channels: str) -> Spec:
        present = {datum.get(self.field) for datum in data}
        others = [name for name in self.names if name != "none"]
        shown = [name for name in self.names if name in present]
        looks: dict[str, tuple[Sequence[Any], Any]] = {
            "color": (_COLOURS, _GREY),
            "shape": (_SHAPES, _STAR),
            "strokeDash": (_DASHES, [1, 3]),
        }
        encoding = {}
        for channel in channels:
            cycle, plain = looks[channel]
            chosen = [plain if name == "none" else cycle[others.index(name) % len(cycle)] for name in shown]
            scale = {"domain": shown, "range": chosen}
            encoding[channel] = {"field": self.field, "type": "nominal", "title": None, "scale": scale}
        return encoding


def lines(data: Sequence[Datum], x: Axis, y: Axis, series: Series, panel: str | None = None) -> Spec:
    """`value` against `x`, with a band from `low` to `high`."""
    band = {"y": _along(y, "low"), "y2": {"field": "high"}, **series.encoding(data, "color")}
    line = {"y": _along(y), **series.encoding(data, "color", "strokeDash")}
    line["strokeDash"]["legend"] = None
    shade = min(0.1, 0.3 / len(_distinct(data, series.field)))
    layers = [
        {"mark": {"type": "area", "opacity": shade, "aria": False}, "encoding": band},
        {"mark": {"type": "line", "strokeWidth": 1.8, "aria": False}, "encoding": line},
        _points(data, series, size=36, y=_along(y)),
    ]
    body = {"height": 200, "encoding": {"x": _along(x)}, "layer": layers}
    # Or hiding the legend of dashes would hide that of colours and shapes too.
    body["resolve"] = {"legend": {"strokeDash": "independent"}}
    return _chart(data, body, series, panel)


def dots(
    data: Sequence[Datum],
    x: Axis,
    row: str,
    series: Series,
    mark: float | None = None,
) -> Spec:
    """`value` and its interval, one line for each `row`, with a vertical rule at `mark`."""
    place: Spec = {"y": {"field": row, "type": "nominal", "title": None, "sort": _distinct(data, row)}}
    place["yOffset"] = {"field": series.field, "sort": list(series.names)}
    span = {"x": _along(x, "low"), "x2": {"field": "high"}, **place, **series.encoding(data, "color")}
    layers = [
        {"mark": {"type": "rule", "strokeWidth": 1.5, "aria": False}, "encoding": span},
        _points(data, series, x=_along(x), **place),
    ]
    if mark is not None:
        rule = {"mark": {"type": "rule", "strokeDash": [3, 3]}, "encoding": {"x": {"datum": mark}}}
        layers.insert(0, rule | {"transform": [{"sample": 1}]})
    height = len(_distinct(data, row)) * (12 + 10 * len(_distinct(data, series.field)))
    return _chart(data, {"height": height, "layer": layers}, series)


def scatter(data: Sequence[Datum], x: Axis, y: Axis, series: Series) -> Spec:
    """Each axis reads its field, and that field's interval from `FIELD_low` and `FIELD_high`."""
    centre = {"x": _along(x), "y": _along(y)}
    bars = [
        {
            "mark": {"type": "rule", "opacity": 0.55, "aria": False},
            "encoding": centre
            | {channel: _along(axis, f"{axis.field}_low"), f"{channel}2": {"field": f"{axis.field}_high"}}
            | series.encoding(data, "color"),
        }
        for channel, axis in (("x", x), ("y", y))
    ]
    return _chart(data, {"height": 220, "layer": [*bars, _points(data, series, size=80, **centre)]}, series)


def grid(data: Sequence[Datum], x: Axis, y: Axis, title: str) -> Spec:
    """A shaded table of `value`."""
    place = {
        "x": {"field": x.field, "type": "ordinal", "title": x.title, "axis": {"labelAngle": 0}},
        "y": {"field": y.field, "type": "ordinal", "title": y.title},
    }
    shade = {"field": "value", "type": "quantitative", "scale": {"range": [0.06, 0.7]}, "legend": None}
    layers = [
        {"mark": {"type": "rect", "color": _COLOURS[0]}, "encoding": {"opacity": shade, **_tooltip(data)}},
        {"mark": "text", "encoding": {"text": {"field": "value", "format": ".2f"}, **_tooltip(data)}},
    ]
    height = 30 * len(_distinct(data, y.field))
    return _chart(data, {"title": title, "height": height, "encoding": place, "layer": layers})


def simplex(data: Sequence[Datum], corners: Sequence[str], series: Series, close_up: bool) -> Spec:
    """Shares of three `corners` (left, right, top) in a triangle, with an arrow from `none` to each other."""
    left, right, top = corners

    def place(shares: Datum) -> dict[str, float]:
        return {"x": shares[right] + shares[top] / 2, "y": shares[top] * _TRIANGLE_HEIGHT}

    points = [{**datum, **place(datum)} for datum in data]
    start = next((point for point in points if point[series.field] == "none"), None)
    arrows = [_arrow(start, point) for point in points if start and place(point) != place(start)]
    guides = [
        {
            **place({a: step, b: 1 - step, c: 0}),
            "x2": end["x"],
            "y2": end["y"],
            "opacity": 0.15 if step else 1,
        }
        for a, b, c in ((left, right, top), (right, top, left), (top, left, right))
        for step in (tenth / 10 for tenth in range(10))
        for end in [place({a: step, b: 0, c: 1 - step})]
    ]
    xs, ys = _window(points) if close_up else ([-0.1, 1.1], [-0.1, 1.2 * _TRIANGLE_HEIGHT - 0.1])
    # In a close-up the corners are out of sight, so the names point to them.
    names = (f"↙ {left}", f"{right} ↘", f"↑ {top}") if close_up else corners
    labels = [
        {"x": xs[0] + across * (xs[1] - xs[0]), "y": ys[0] + up * (ys[1] - ys[0]), "text": name}
        for name, (across, up) in zip(names, ((0.1, 0.04), (0.9, 0.04), (0.5, 0.97)), strict=True)
    ]
    ends, colour = {"x2": {"field": "x2"}, "y2": {"field": "y2"}}, series.encoding(points, "color")
    head = {"type": "point", "shape": "triangle", "filled": True, "size": 45, "opacity": 1, "aria": False}
    layers = [
        {
            "data": {"values": guides},
            "mark": {"type": "rule", "clip": True, "aria": False},
            "encoding": ends | {"opacity": {"field": "opacity", "type": "quantitative", "scale": None}},
        },
        {
            "data": {"values": labels},
            "mark": "text",
            "encoding": {"text": {"field": "text"}},
        },
        {"data": {"values": arrows}, "mark": {"type": "rule", "strokeWidth": 1.5}, "encoding": ends | colour},
        {
            "data": {"values": [arrow | {"x": arrow["head_x"], "y": arrow["head_y"]} for arrow in arrows]},
            "mark": head,
            "encoding": colour | {"angle": {"field": "angle", "type": "quantitative", "scale": None}},
        },
        _points(data, series, size=70),
    ]
    axes = {
        name: {
            "field": name,
            "type": "quantitative",
            "axis": None,
            "scale": {"domain": domain, "nice": False},
        }
        for name, domain in (("x", xs), ("y", ys))
    }
    return _chart(points, {"encoding": axes, "layer": layers}, series, aspect=_TRIANGLE_HEIGHT)


def _arrow(start: Datum, end: Datum) -> dict[str, Any]:
    """The head stands short of the end, so that the point there does not hide it."""
    across, up = end["x"] - start["x"], end["y"] - start["y"]
    return {
        **end,
        "x2": start["x"],
        "y2": start["y"],
        "head_x": start["x"] + 0.6 * across,
        "head_y": start["y"] + 0.6 * up,
        "angle": math.degrees(math.atan2(across, up)),
    }


def _window(points: Sequence[Datum]) -> tuple[list[float], list[float]]:
    """The ranges of x and y around the points, in the triangle's proportions."""
    xs, ys = ([point[name] for point in points] for name in "xy")
    half = 0.06 + 0.6 * max(max(xs) - min(xs), (max(ys) - min(ys)) / _TRIANGLE_HEIGHT)
    x, y = (max(xs) + min(xs)) / 2, (max(ys) + min(ys)) / 2
    return [x - half, x + half], [y - half * _TRIANGLE_HEIGHT, y + half * _TRIANGLE_HEIGHT]


def _points(data: Sequence[Datum], series: Series, size: int = 55, **place: Spec) -> Spec:
    return {
        "mark": {"type": "point", "filled": True, "opacity": 1, "size": size},
        "encoding": place | series.encoding(data, "color", "shape") | _tooltip(data),
    }


def _tooltip(data: Sequence[Datum]) -> Spec:
    return {
        "tooltip": [
            {"field": field, "type": "quantitative", "format": ",.4~f"}
            if isinstance(value, int | float)
            else {"field": field, "type": "nominal"}
            for field, value in data[0].items()
        ]
    }


def _chart(
    data: Sequence[Datum], body: Spec, series: Series | None = None, panel: str | None = None, **layout: float
) -> Spec:
    """`layout` is for the script that sizes the chart: a fixed `aspect`, if it has one."""
    if series:
        layout["letters"] = max(len(str(name)) for name in _distinct(data, series.field))
    if panel:
        order = _distinct(data, panel)
        body = {"facet": {"field": panel, "type": "nominal", "title": None, "sort": order}, "spec": body}
        layout["panels"] = len(order)
    return {"data": {"values": data}, **body, "usermeta": layout}


def _distinct(data: Sequence[Datum], field: str) -> list[Any]:
    return list(dict.fromkeys(datum[field] for datum in data))
