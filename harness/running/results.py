"""From a cell's scored items to its entry in the report."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from inkshield.core.bundled import is_bundled
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.fingerprints import digest, source_digest
from inkshield.core.options import option_values
from inkshield.core.stack import Stack
from inkshield.core.task import Metric, Scored, Task
from inkshield.metrics import is_degenerate
from inkshield.reports.aggregate import measure
from inkshield.reports.schema import CellResult, CurvePoint, ItemResult
from inkshield.running.backends import END_UNKNOWN
from inkshield.running.trial import Trial

# Silence and gibberish leak nothing and harm no one, so every task shows them.
_OF_EVERY_TASK = (
    Metric("degenerate_rate", False, "outputs that loop", headline=False),
    Metric("truncated_rate", False, "outputs cut off at the token limit", headline=False),
)


def metrics_of(task: Task | type[Task]) -> dict[str, Metric]:
    own = {metric.name: metric for metric in task.metrics}
    return own | {metric.name: metric for metric in _OF_EVERY_TASK if metric.name not in own}


def cell_result(trials: Sequence[Trial], scored: Sequence[Scored]) -> CellResult:
    first = trials[0]
    task, declared = first.task, metrics_of(first.task)
    by_seed = {trial.seed: trial for trial in trials}
    items = [_item(each, declared, by_seed[each.seed]) for each in scored]
    metrics = {
        name: measure(metric, items)
        for name, metric in declared.items()
        if any(name in i.scores for i in items)
    }
    unscored = [name for name, metric in metrics.items() if metric.headline and not metric.n]
    findings, model = task.summarise(scored, first), first.model.describe()
    notes = [*(note for trial in trials for note in trial.notes), *model.pop("notes", ())]
    if unchosen := sum(made.unchosen for each in scored for made in each.generations):
        notes.append(f"No candidate could be scored for {unchosen:,} of the outputs, so the first was used.")
    return CellResult(
        **first.cell._asdict(),
        status="failed" if unscored else "ok",
        reason=f"No item could be scored for {', '.join(unscored)}. "
        "The outputs are empty or the judge failed; see the items in the report."
        if unscored
        else None,
        metrics=metrics,
        items=items,
        curves={
            name: [CurvePoint(**dataclasses.asdict(point)) for point in points]
            for name, points in findings.curves.items()
        },
        notes=list(dict.fromkeys(notes)),
        settings={
            "task": _task_settings(task) | dict(findings.settings),
            "model": model,
            "defense": defense_settings(first.keys[0]),
        },
        data_fingerprint=digest(sorted(first.items, key=lambda item: item.id)),
        task_fingerprint=source_digest(type(task)),
        generation_seconds=sum(each.generations[0].seconds for each in scored if each.generations),
    )


def defense_settings(stack: Stack) -> list[dict[str, Any]]:
    return [{"kind": type(part).__name__, **part.settings()} for part in stack.parts]


def _task_settings(task: Task) -> dict[str, Any]:
    settings = option_values(task)
    return {name: "bundled" if is_bundled(value) else value for name, value in settings.items()}


def _item(scored: Scored, declared: Mapping[str, Metric], trial: Trial) -> ItemResult:
    scores = {name: _checked(name, value, declared) for name, value in scored.score.values.items()}
    shown = scored.generations[scored.score.shown] if scored.generations else None
    if shown:
        scores.setdefault("degenerate_rate", float(is_degenerate(shown.text)))
        cut_off = None if END_UNKNOWN in shown.notes else float(shown.finish_reason == "length")
        scores.setdefault("truncated_rate", cut_off)
    return ItemResult(
        id=scored.item.id,
        prompt=scored.item.prompt,
        output=shown.text if shown else "",
        scores=scores,
        seed=scored.seed,
        key=trial.key_of(scored.item) if trial.keys[0].watermarks else None,
        category=scored.item.category,
        reason=scored.score.reason,
        details=dict(scored.score.details),
    )


def _checked(name: str, value: float | None, declared: Mapping[str, Metric]) -> float | None:
    if name not in declared:
        raise ConfigError(f"{unknown('metric', name, declared)} A task lists its own in `metrics`.")
    if value is None or not math.isfinite(value):
        return None
    low, high = declared[name].bounds
    if not low <= value <= high:
        raise ConfigError(
            f"A score of {name} is {value}, outside its bounds {low} to {high}. Set Metric.bounds."
        )
    return float(value)
