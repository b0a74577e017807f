"""How a report was made: its settings, each said once however many cells share it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from inkshield.core import Identity
from inkshield.core.errors import some
from inkshield.reports.figures import with_interval
from inkshield.reports.schema import CellResult, Interval

Facts = dict[str, str]

_NOT_MEASURED = "not measured; `inkshield judge-check` measures it on your labels"


def provenance(cells: Sequence[CellResult]) -> dict[str, dict[str, Facts]]:
    """By heading, the facts of each model, judge, task and defense."""
    ran = [(cell, cell.identities) for cell in cells if cell.identities]
    sections = {
        "Models": _described((cell.model, cell, _shown(own.model)) for cell, own in ran),
        "Judges": _judges([cell.judge for cell in cells if cell.judge]),
        "Tasks and data": _described(
            (cell.task, cell, _shown(own.task) | {"data fingerprint": cell.data_fingerprint})
            for cell, own in ran
        ),
        "Defenses": _described((cell.defense, cell, list(map(_shown, own.defense))) for cell, own in ran),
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


def _shown(identity: Identity) -> dict[str, Any]:
    return {"kind": identity.name, "version": identity.version or None, **identity.settings}


def _described(settings: Iterable[tuple[str, CellResult, object]]) -> dict[str, Facts]:
    """By name. A value that differs between the cells of one name says where it holds."""
    owners: dict[str, dict[str, dict[str, list[str]]]] = defaultdict(dict)
    for name, cell, values in settings:
        for key, value in _flat(values):
            owners[name].setdefault(key, {}).setdefault(value, []).append(cell.name)
    return {
        name: {
            key: "\n".join(
                value if len(seen) == 1 else f"{value} in {some(at, 2)}" for value, at in seen.items()
            )
            for key, seen in facts.items()
        }
        for name, facts in owners.items()
    }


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
