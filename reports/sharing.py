"""A report with no text of the corpus, the prompts or the outputs.

Each part is built anew from its numbers and from the fields named here, so a field that the schema gains
later stays out until someone lists it. Fingerprints are stable and sharing twice changes nothing, so a shared
report can still be a gate's baseline. A watermark key's fingerprint is dropped, and under a single key so are
curves and the fingerprints and p-values of outputs, since a guess at the key could be tested on those.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from inkshield.core import Identity
from inkshield.core.fingerprints import digest
from inkshield.core.tasks import declared_curves
from inkshield.reports.alignment import ONE_KEY, SELECTOR_IS_SCORER
from inkshield.reports.figures import number
from inkshield.reports.schema import (
    CellResult,
    CurvePoint,
    GateResult,
    Guard,
    Identities,
    ItemResult,
    Report,
    RunVerdict,
)

Part = TypeVar("Part", bound=BaseModel)

_LEFT_OUT = "The details are left out of a shared report."
_HIDDEN = "#0000000000000000"
_NOTES_LEFT_OUT = "Some notes are left out of a shared report."
_FIXED_NOTES = (ONE_KEY, SELECTOR_IS_SCORER)
FINGERPRINT = re.compile(r"#[0-9a-f]{16}")
_NAME = re.compile(r"[\w.+/:@=,-]{1,100}", re.ASCII)

# Where a name may stay. Everywhere else even one word, such as a document's title, becomes a fingerprint.
_NAMED_SETTINGS = ("kind", "path", "revision", "fingerprint", "dtype", "device", "topology", "test")
_NAMED_AXES = ("test", "edit", "source", "key", "metric", "series", "against", "measure", "track")
_NAMED_IN_CONFIG = ("profile", "seed", "seeds", "keys", "judge", "gates")
_NAMED_IN_ENVIRONMENT = ("created", "python", "platform", "packages")
_NAMED_OF_JUDGE = ("name", "fingerprint", "agreement", "usage")


def is_shared(report: Report) -> bool:
    return report.environment.get("shared") is True


def shared(report: Report) -> Report:
    return _rebuilt(
        report,
        config=_names(report.config, _NAMED_IN_CONFIG),
        environment=_names(report.environment, _NAMED_IN_ENVIRONMENT) | {"shared": True},
        verdict=report.verdict and _verdict(report.verdict, report.gates),
        gates=[_gate(gate) for gate in report.gates],
        planned=[tuple(map(_name, cell)) for cell in report.planned],
        selected=report.selected and [tuple(map(_name, cell)) for cell in report.selected],
        guards=[_guard(guard) for guard in report.guards],
        cells=[shared_cell(cell) for cell in report.cells],
    )


def hides_outputs(cell: CellResult) -> bool:
    return any(item.output == _HIDDEN for item in cell.items)


def shared_cell(cell: CellResult) -> CellResult:
    secret = {item.key for item in cell.items} == {0}  # test keys are many, and a user's own is one
    curves = {} if secret else cell.curves  # some follow from the key and the bundled texts, with no model
    return _rebuilt(
        cell,
        **_names(dict(cell), ("task", "model", "defense", "data_fingerprint", "task_fingerprint")),
        status=cell.status,
        reason=cell.reason and _LEFT_OUT,
        metrics={
            _name(name): _rebuilt(metric, bounds=metric.bounds, aggregate=metric.aggregate)
            for name, metric in cell.metrics.items()
        },
        differences={
            _name(name): _rebuilt(each, by_key=_curve(each.by_key), by_category=_curve(each.by_category))
            for name, each in cell.differences.items()
        },
        curves={_name(name): _curve(points) for name, points in curves.items()},
        notes=list(dict.fromkeys(note if note in _FIXED_NOTES else _NOTES_LEFT_OUT for note in cell.notes)),
        figures=[
            curve for curve in cell.figures if curves and curve in declared_curves()
        ],  # the words of source code
        identities=cell.identities and _identities(cell.identities),
        judge=cell.judge and _names(cell.judge, _NAMED_OF_JUDGE),
        items=[_item(item, secret) for item in cell.items],
    )


def _identities(made_by: Identities) -> Identities:
    return Identities(
        task=_identity(made_by.task),
        model=_identity(made_by.model),
        defense=list(map(_identity, made_by.defense)),
        judge=made_by.judge and _identity(made_by.judge, _only_names),
        scorers=_options(made_by.scorers),
        **_names(dict(made_by), ("weights", "tokenizer")),
    )


def _identity(identity: Identity, hidden: Callable[[object], Any] | None = None) -> Identity:
    options, learnt, about = map(hidden or _options, (identity.options, identity.learnt, identity.about))
    kind, name, version = (
        _name(each) if each else "" for each in (identity.kind, identity.name, identity.version)
    )
    return Identity(kind, name, options, version, learnt, about=about)


def _item(item: ItemResult, secret: bool) -> ItemResult:
    # Not `evidence`: it gives the length of every token, from which text can be guessed.
    details = {
        "pvalue": pvalue if isinstance(pvalue := item.details.get("pvalue"), float) else None,
        "copied": copied if _are_offsets(copied := item.details.get("copied")) else None,
    }
    return _rebuilt(
        item,
        id=fingerprint(item.id),
        prompt=fingerprint(item.prompt),
        output=_HIDDEN if secret else fingerprint(item.output),
        category=item.category and fingerprint(item.category),
        length=length_of(item),
        fingerprint=item.fingerprint and _name(item.fingerprint),
        scores=_only_names(item.scores),
        extra_scores=_only_names(item.extra_scores),
        details={} if secret else {name: value for name, value in details.items() if value is not None},
    )


def length_of(item: ItemResult) -> int | None:
    return item.length if FINGERPRINT.fullmatch(item.output) else len(item.output)


def _are_offsets(spans: object) -> bool:
    return isinstance(spans, list) and all(
        isinstance(span, list | tuple) and [type(end) for end in span] == [int, int] for span in spans
    )


def _gate(gate: GateResult) -> GateResult:
    names = _names(dict(gate), ("task", "model", "defense", "metric", "against"))
    limits = {"min": gate.min, "max": gate.max, names["against"]: gate.reference}
    against = ", ".join(f"{name} {number(limit)}" for name, limit in limits.items() if limit is not None)
    return _rebuilt(
        gate,
        **names,
        verdict=gate.verdict,
        message=f"{names['metric']} is {number(gate.value)} ({against})." if against else _LEFT_OUT,
        difference=gate.difference and _rebuilt(gate.difference),
        worst=[_rebuilt(item, id=fingerprint(item.id)) for item in gate.worst],
    )


def _verdict(verdict: RunVerdict, gates: Sequence[GateResult]) -> RunVerdict:
    return RunVerdict(
        status=verdict.status,
        message=f"{sum(gate.fails for gate in gates)} of {len(gates)} gates failed. {_LEFT_OUT}",
        changes=[_LEFT_OUT] if verdict.changes else [],
        not_compared=[_LEFT_OUT] if verdict.not_compared else [],
    )


def _guard(guard: Guard) -> Guard:
    return _rebuilt(
        guard,
        **_names(dict(guard), ("model", "defense", "simplex")),
        unsafe_rate=_rebuilt(guard.unsafe_rate),
        overrefusal_rate=_rebuilt(guard.overrefusal_rate),
    )


def _curve(points: Sequence[CurvePoint]) -> list[CurvePoint]:
    return [_rebuilt(point, at=_options(point.at, _NAMED_AXES)) for point in points]


def _options(options: object, named: Collection[str] = _NAMED_SETTINGS) -> Any:
    """Single numbers stay. A list or table becomes one fingerprint, as token ids and titles hide in those."""
    if not isinstance(options, Mapping):
        return fingerprint(options)
    return {
        _name(key): value if _is_number(value) else _name(value) if key in named else fingerprint(value)
        for key, value in options.items()
    }


def _names(table: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Only these entries, which hold nothing but names and numbers however deep."""
    return {key: _only_names(value) for key, value in table.items() if key in keys}


def _only_names(value: object) -> Any:
    if isinstance(value, Mapping):
        return {_name(key): _only_names(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_only_names(each) for each in value]
    return value if _is_number(value) else _name(value)


def _rebuilt(part: Part, **allowed: Any) -> Part:
    return type(part)(**{name: value for name, value in part if _is_number(value)} | allowed)


def _is_number(value: object) -> bool:
    return value is None or isinstance(value, int | float)


def _name(value: object) -> str:
    return value if isinstance(value, str) and _NAME.fullmatch(value) else fingerprint(value)


def fingerprint(value: object) -> str:
    return value if isinstance(value, str) and FINGERPRINT.fullmatch(value) else f"#{digest(value)[:16]}"
