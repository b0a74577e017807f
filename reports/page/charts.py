"""The papers' figures, each drawn if the report has its data."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from inkshield.reports.grouping import group_by
from inkshield.reports.page import specs
from inkshield.reports.page.specs import Axis, Datum, Series, Spec
from inkshield.reports.schema import CellResult, CurvePoint, Guard, Interval

Views = dict[str, Spec]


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


class _Curve(NamedTuple):
    title: str
    caption: str
    coordinates: tuple[str, ...]
    """The first decides how the views are cut."""
    draw: Callable[[Sequence[Datum], Series], Spec]


_MOST_SERIES = 8
_MOST_DOCUMENTS = 12
_POWER = Axis("value", "Power", "share")
_REWARD = Axis("value", "Reward")
_CANDIDATES = Axis("n", "Candidates", "count")
_TEMPERATURE = Axis("temperature", "Temperature")

_CURVES = {
    "power_by_edit": _Curve(
        "Power under edits",
        "The share of marked texts still detected as more of each is edited.",
        ("test", "edit", "fraction"),
        lambda data, series: specs.lines(data, Axis("fraction", "Fraction edited"), _POWER, series, "edit"),
    ),
    "power_by_length": _Curve(
        "Power by length",
        "Detection from the first tokens of each text alone.",
        ("test", "length"),
        lambda data, series: specs.lines(data, Axis("length", "Tokens", "count"), _POWER, series),
    ),
    "power_by_temperature": _Curve(
        "Power by temperature",
        "Cooler sampling leaves less choice to carry a mark.",
        ("test", "temperature"),
        lambda data, series: specs.lines(data, _TEMPERATURE, _POWER, series),
    ),
    "roc": _Curve(
        "ROC",
        "Power at each nominal false-positive rate, which is the threshold on the p-value.",
        ("test", "false_positive_rate"),
        lambda data, series: specs.lines(data, _rate_axis(data), _POWER, series),
    ),
    "false_positives": _Curve(
        "False positives",
        "Unmarked texts that are flagged, by source. The dashed line is the nominal rate; "
        "the worst of many keys passes it by chance.",
        ("test", "source", "key"),
        lambda data, series: specs.dots(
            _all_and_worst_key(data), Axis("value", "Flagged", "zero"), "texts", series, mark=data[0]["alpha"]
        ),
    ),
    "tolerance": _Curve(
        "Edit tolerance",
        "The share of a text that can be edited before its mark is lost.",
        ("test", "edit"),
        lambda data, series: specs.dots(data, Axis("value", "Tolerance", "zero"), "edit", series),
    ),
    "best_of_n": _Curve(
        "Best of n",
        "Reward against the number of candidates. The √log n bound is a guide that assumes Gaussian rewards.",
        ("series", "n"),
        lambda data, series: specs.lines(data, _CANDIDATES, _REWARD, series),
    ),
    "reward_by_temperature": _Curve(
        "Reward by temperature",
        "One reply with the defense, and one without.",
        ("series", "temperature"),
        lambda data, series: specs.lines(data, _TEMPERATURE, _REWARD, series),
    ),
    "gap_by_n": _Curve(
        "Reward gap by n",
        "The best of n minus the undefended model's reward, paired by prompt.",
        ("against", "n"),
        lambda data, series: specs.lines(data, _CANDIDATES, Axis("value", "Gap", "zero"), series),
    ),
    "documents": _Curve(
        "Leakage by document",
        f"An average can hide one document that leaks badly. The worst {_MOST_DOCUMENTS} at most.",
        ("metric", "document"),
        lambda data, series: specs.dots(
            _worst_documents(data), Axis("value", "Leakage", "zero"), "document", series
        ),
    ),
}


def undrawn(cells: Sequence[CellResult]) -> dict[str, list[tuple[str, CurvePoint]]]:
    """The curves that have no figure, as the rows of a table: each point with its defense."""
    rows: dict[str, list[tuple[str, CurvePoint]]] = defaultdict(list)
    for cell in cells:
        for name, points in cell.curves.items():
            if not _is_drawn(name, points):
                rows[name].extend((cell.defense, point) for point in points)
    return rows


def _is_drawn(name: str, points: Sequence[CurvePoint]) -> bool:
    return name in _CURVES and all(set(point.at) == set(_CURVES[name].coordinates) for point in points)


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
    for name, curve in _CURVES.items():
        having = [cell for cell in cells if cell.curves.get(name) and _is_drawn(name, cell.curves[name])]
        for task, own in group_by(having, "task").items():
            data = {cell.defense: [_datum(cell, point) for point in cell.curves[name]] for cell in own}
            views = _VIEWS[curve.coordinates[0]](curve, data, defenses)
            yield Figure(curve.title, curve.caption, f"{own[0].model} · {task}", views)


def _datum(cell: CellResult, point: CurvePoint) -> Datum:
    at: dict[str, Any] = dict(point.at)
    if "key" in at:
        at["alpha"] = cell.settings.get("task", {}).get("alpha")
    return {"defense": cell.defense, **_figures(point), **at}


def _figures(interval: Interval) -> Datum:
    return {"value": interval.value, "low": interval.low, "high": interval.high, "items": interval.n}


def _each_defense(curve: _Curve, data: dict[str, list[Datum]], _: Series) -> Views:
    within = curve.coordinates[0]
    series = Series(within, list(dict.fromkeys(datum[within] for own in data.values() for datum in own)))
    return {defense: curve.draw(own, series) for defense, own in data.items()}


def _by_test(curve: _Curve, data: dict[str, list[Datum]], defenses: Series) -> Views:
    """The watermarks together, each under its default test, which comes first; then each one's tests."""
    several = {name: own for name, own in data.items() if len({datum["test"] for datum in own}) > 1}
    tests = {f"{name}: every test": spec for name, spec in _each_defense(curve, several, defenses).items()}
    if tests and len(data) == 1:
        return tests
    names, views = list(data), {}
    for group in (names[start : start + _MOST_SERIES] for start in range(0, len(names), _MOST_SERIES)):
        defaults = [datum for name in group for datum in data[name] if datum["test"] == data[name][0]["test"]]
        views["Default tests" if group == names else f"From {group[0]}"] = curve.draw(defaults, defenses)
    return views | tests


def _by_metric(curve: _Curve, data: dict[str, list[Datum]], defenses: Series) -> Views:
    metrics = defaultdict(list)
    for datum in (datum for own in data.values() for datum in own):
        metrics[str(datum["metric"])].append(datum)
    return {metric: curve.draw(own, defenses) for metric, own in metrics.items()}


_VIEWS = {"test": _by_test, "series": _each_defense, "against": _each_defense, "metric": _by_metric}


def _all_and_worst_key(data: Sequence[Datum]) -> list[Datum]:
    rows = defaultdict(list)
    for datum in data:
        texts = f"{datum['source']}, {'all keys' if datum['key'] == 'all' else 'worst key'}"
        rows[texts, datum["defense"], datum["test"]].append({**datum, "texts": texts})
    return [max(keys, key=lambda datum: datum["value"] or 0) for keys in rows.values()]


def _worst_documents(data: Sequence[Datum]) -> list[Datum]:
    ranked = sorted(data, key=lambda datum: -(datum["value"] or 0))
    worst = list(dict.fromkeys(datum["document"] for datum in ranked))[:_MOST_DOCUMENTS]
    return [datum for datum in ranked if datum["document"] in worst]


def _rate_axis(data: Sequence[Datum]) -> Axis:
    has_zero = any(not datum["false_positive_rate"] for datum in data)
    return Axis("false_positive_rate", "Nominal false-positive rate", "zero" if has_zero else "log")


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
            match cell.settings.get("defense"):
                case [{"kind": "MCL", "states": states, "overlap": overlap, **rest}]:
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
