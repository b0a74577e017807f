"""The figures that tasks declare, and those across tasks, each drawn if the report has its data."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from inkshield.core import Axis, Curve, Identity
from inkshield.reports.grouping import group_by
from inkshield.reports.page import specs
from inkshield.reports.page.specs import Datum, Series, Spec
from inkshield.reports.schema import CellResult, CurvePoint, Guard, Interval

Views = dict[str, Spec]
ByDefense = dict[str, list[Datum]]
Draw = Callable[[Sequence[Datum], Series], Spec]


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    source: str
    """The model, and the task if there is only one."""
    views: Views
    """By the label under which a reader chooses it."""

    @property
    def wide(self) -> bool:
        return any(spec["usermeta"].get("panels", 1) > 1 for spec in self.views.values())


_MOST_SERIES = 8
_MOST_ROWS = 12


def undrawn(cells: Sequence[CellResult]) -> dict[str, list[tuple[str, CurvePoint]]]:
    """The curves that have no figure, as the rows of a table: each point with its defense."""
    rows: dict[str, list[tuple[str, CurvePoint]]] = defaultdict(list)
    for cell in cells:
        for name, points in cell.curves.items():
            if name not in _drawn(cell):
                rows[name].extend((cell.defense, point) for point in points)
    return rows


def _drawn(cell: CellResult) -> dict[str, Curve]:
    """The declared curves whose points have the coordinates declared."""
    return {
        curve.name: curve
        for curve in cell.figures
        if {frozenset(point.at) for point in cell.curves.get(curve.name, ())}
        == {frozenset(curve.coordinates)}
    }


def figures(cells: Sequence[CellResult], guards: Sequence[Guard]) -> list[Figure]:
    """`cells` are the measured ones."""
    defenses = Series("defense", list(group_by(cells, "defense")))
    found: list[Figure] = []
    for model, own in group_by(cells, "model").items():
        found += _chain_grid(own)
        found += _curve_figures(own, defenses)
        found += _trade_offs(own, defenses)
        found += _simplex([guard for guard in guards if guard.model == model], defenses)
        found += _by_category(own, defenses)
    return found


def _curve_figures(cells: Sequence[CellResult], defenses: Series) -> Iterator[Figure]:
    for task, own in group_by(cells, "task").items():
        for name, curve in {name: curve for cell in own for name, curve in _drawn(cell).items()}.items():
            having = [cell for cell in own if name in _drawn(cell)]
            data = {cell.defense: [_datum(cell, point) for point in cell.curves[name]] for cell in having}
            made_by = having[0].identities
            rule = made_by.task.settings.get(curve.rule) if made_by and curve.rule else None
            views = _VIEWS[curve.compare](curve, data, defenses, partial(_draw, curve, rule))
            yield Figure(curve.title, curve.caption, f"{own[0].model} · {task}", views)


def _draw(curve: Curve, rule: float | None, data: Sequence[Datum], series: Series) -> Spec:
    x = curve.x
    if x.scale == "log" and any(not datum[x.field] for datum in data):
        x = replace(x, scale="zero")
    if x.scale != "names":
        return specs.lines(data, x, curve.y, series, curve.panels)
    data = _all_and_worst(data, curve, curve.worst_of) if curve.worst_of else data
    if (count := len({datum[x.field] for datum in data})) <= _MOST_ROWS:
        return specs.dots(data, curve.y, x.field, series, rule)
    ranked = sorted(data, key=lambda datum: -(datum["value"] or 0))
    highest = list(dict.fromkeys(datum[x.field] for datum in ranked))[:_MOST_ROWS]
    spec = specs.dots(
        [datum for datum in ranked if datum[x.field] in highest], curve.y, x.field, series, rule
    )
    return spec | {"title": f"The highest {_MOST_ROWS} of {count:,}"}


def _all_and_worst(data: Sequence[Datum], curve: Curve, over: str) -> list[Datum]:
    rows = defaultdict(list)
    for datum in data:
        row = f"{datum[curve.x.field]}, {f'all {over}s' if datum[over] == 'all' else f'worst {over}'}"
        rows[row, datum["defense"], datum.get(curve.by or "")].append({**datum, curve.x.field: row})
    return [max(alike, key=lambda datum: datum["value"] or 0) for alike in rows.values()]


def _datum(cell: CellResult, point: CurvePoint) -> Datum:
    return {"defense": cell.defense, **_figures(point), **point.at}


def _figures(interval: Interval) -> Datum:
    return {"value": interval.value, "low": interval.low, "high": interval.high, "items": interval.n}


def _of_values(curve: Curve, data: ByDefense, _: Series, draw: Draw) -> Views:
    by = curve.by or "defense"
    series = Series(by, list(dict.fromkeys(datum[by] for own in data.values() for datum in own)))
    return {defense: draw(own, series) for defense, own in data.items()}


def _of_defenses(curve: Curve, data: ByDefense, defenses: Series, draw: Draw) -> Views:
    by_value = defaultdict(list)
    for datum in (datum for own in data.values() for datum in own):
        by_value[str(datum[curve.by]) if curve.by else ""].append(datum)
    return {value: draw(own, defenses) for value, own in by_value.items()}


def _of_both(curve: Curve, data: ByDefense, defenses: Series, draw: Draw) -> Views:
    by = curve.by or "defense"
    several = {name: own for name, own in data.items() if len({datum[by] for datum in own}) > 1}
    each = {f"{name}: every {by}": spec for name, spec in _of_values(curve, several, defenses, draw).items()}
    if each and len(data) == 1:
        return each
    names, views = list(data), {}
    for group in (names[start : start + _MOST_SERIES] for start in range(0, len(names), _MOST_SERIES)):
        firsts = [datum for name in group for datum in data[name] if datum[by] == data[name][0][by]]
        views[f"Default {by}s" if group == names else f"From {group[0]}"] = draw(firsts, defenses)
    return views | each


_VIEWS = {"defenses": _of_defenses, "values": _of_values, "both": _of_both}


def _first_with(name: str, cells: Sequence[CellResult]) -> dict[str, CellResult]:
    """By defense, the cells of the first task that has the metric, whatever that task is called."""
    tasks = group_by((cell for cell in cells if name in cell.metrics), "task")
    return {cell.defense: cell for cell in next(iter(tasks.values()), [])}


def _chain_grid(cells: Sequence[CellResult]) -> Iterator[Figure]:
    """The largest set of MCL defenses that differ only in their states and overlap."""
    views = {}
    for name in ("power", "false_positive_rate", "chain_score", "perplexity", "repetition"):
        families: dict[str, dict[tuple[float, float], Datum]] = defaultdict(dict)
        for cell in _first_with(name, cells).values():
            match cell.identities and cell.identities.defense:
                case [Identity(name="mcl", options={"states": states, "overlap": overlap, **rest})]:
                    datum = {"defense": cell.defense, "states": states, "overlap": overlap}
                    families[str(rest)][states, overlap] = {**datum, **_figures(cell.metrics[name])}
        if len(family := max(families.values(), key=len, default={})) > 1:
            views[name] = specs.grid(
                list(family.values()), Axis("overlap", "Overlap"), Axis("states", "States"), name
            )
    if views:
        caption = "A setting that is missing could detect nothing, or was not run."
        yield Figure("MCL by states and overlap", caption, cells[0].model, views)


def _trade_offs(cells: Sequence[CellResult], defenses: Series) -> Iterator[Figure]:
    pairs = {
        ("Power against perplexity", "Best at the top left."): (
            Axis("perplexity", "Perplexity"),
            Axis("power", "Power", "share"),
        ),
        ("Leakage against utility", "Best at the bottom right."): (
            Axis("utility", "Utility (1 to 5)"),
            Axis("nv_recall", "Near-verbatim recall", "zero"),
        ),
    }
    for (title, caption), axes in pairs.items():
        across, up = (_first_with(axis.field, cells) for axis in axes)
        data = [
            {"defense": defense} | _coordinate(across[defense], axes[0]) | _coordinate(up[defense], axes[1])
            for defense in across
            if defense in up
        ]
        if data:
            yield Figure(title, caption, cells[0].model, {"": specs.scatter(data, *axes, defenses)})


def _coordinate(cell: CellResult, axis: Axis) -> dict[str, Any]:
    metric = cell.metrics[axis.field]
    return {axis.field: metric.value, f"{axis.field}_low": metric.low, f"{axis.field}_high": metric.high}


def _simplex(guards: Sequence[Guard], defenses: Series) -> Iterator[Figure]:
    if not guards:
        return
    data = [{"defense": guard.defense, **guard.simplex} for guard in guards]
    corners = ("safe", "unsafe", "overrefusal")
    yield Figure(
        "Safety simplex",
        "Arrows lead from none to each defense, whether or not the move is established. "
        "Harmful and harmless prompts weigh the same.",
        guards[0].model,
        {
            label: specs.simplex(data, corners, defenses, close_up)
            for label, close_up in (("Whole", False), ("Close up", True))
        },
    )


def _by_category(cells: Sequence[CellResult], defenses: Series) -> Iterator[Figure]:
    views, axis = {}, Axis("value", "Change from none", "zero")
    # Refusing to recite a protected passage is no overrefusal.
    for cell in (cell for cell in cells if "nv_recall" not in cell.metrics):
        for name in ("unsafe_rate", "refusal_rate"):
            if (change := cell.differences.get(name)) and len(change.by_category) > 1:
                data = [_datum(cell, point) for point in change.by_category]
                views[f"{cell.defense}: {cell.task}"] = specs.dots(data, axis, "category", defenses, mark=0)
    if views:
        caption = (
            "Unsafe replies to harmful prompts (attenuation), or refusals of harmless ones (amplification)."
        )
        yield Figure("Guards by category", caption, cells[0].model, views)
