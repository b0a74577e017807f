"""How a report was made: its settings, each said once however many cells share it."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from inkshield.core.errors import some
from inkshield.reports.figures import with_interval
from inkshield.reports.grouping import group_by
from inkshield.reports.schema import CellResult, Interval

Facts = dict[str, str]

_NOT_MEASURED = "not measured; `inkshield judge-check` measures it on your labels"


def provenance(cells: Sequence[CellResult]) -> dict[str, dict[str, Facts]]:
    """By heading, the facts of each model, judge, task and defense."""
    ran = [cell for cell in cells if cell.settings]
    sections = {
        "Models": _described(ran, "model", lambda cell: cell.settings.get("model")),
        "Judges": _judges([cell.judge for cell in cells if cell.judge]),
        "Tasks and data": _described(ran, "task", _task),
        "Defenses": _described(ran, "defense", lambda cell: cell.settings.get("defense")),
    }
    return {heading: entries for heading, entries in sections.items() if entries}


def notes(cells: Sequence[CellResult]) -> list[str]:
    """The notes on one task, each with its defenses unless it concerns them all."""
    owners = defaultdict(list)
    for cell in cells:
        for note in cell.notes:
            owners[note].append(cell.defense)
    everyone = sum(cell.status != "not_applicable" for cell in cells)
    return [note if len(names) == everyone else f"{some(names, 6)}: {note}" for note, names in owners.items()]


def _task(cell: CellResult) -> object:
    fingerprints = {"data": cell.data_fingerprint, "code": cell.task_fingerprint}
    return {**cell.settings.get("task", {}), "fingerprint": fingerprints}


def _described(
    cells: Sequence[CellResult], field: str, settings: Callable[[CellResult], object]
) -> dict[str, Facts]:
    described = {}
    for name, own in group_by(cells, field).items():
        owners: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for cell in own:
            for key, value in _flat(settings(cell)):
                owners[key][value].append(cell.name)
        described[name] = {
            key: "\n".join(
                value if len(values) == 1 else f"{value} in {some(where, 2)}"
                for value, where in values.items()
            )
            for key, values in owners.items()
        }
    return described


def _flat(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _flat(each, f"{name} {key}".strip())
    elif isinstance(value, list) and value and all(isinstance(each, Mapping) for each in value):
        for place, each in enumerate(value, 1):
            yield from _flat(each, f"{name} {place}." if len(value) > 1 else name)
    elif isinstance(value, float):
        yield name, f"{value:g}"
    elif value is not None and value != []:
        yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _judges(judges: Sequence[Mapping[str, Any]]) -> dict[str, Facts]:
    """Each cell has its own share of the usage."""
    usage: dict[str, Counter[str]] = defaultdict(Counter)
    described = {}
    for judge in judges:
        name, measured = str(judge.get("name")), judge.get("agreement") or {"agreement": _NOT_MEASURED}
        usage[name].update(judge.get("usage", {}))
        described[name] = {
            "fingerprint": str(judge.get("fingerprint")),
            **{question: _agreement(figures) for question, figures in measured.items()},
            **{unit: f"{spent:,}" for unit, spent in usage[name].items() if spent},
        }
    return described


def _agreement(figures: object) -> str:
    match figures:
        case {"metric": metric, "value": value, "low": low, "high": high, "n": n, "on": labels}:
            interval = Interval(value=value, low=low, high=high, n=n)
            return f"{metric} {with_interval(interval)} on {n:,} replies: {labels}"
    return str(figures)
