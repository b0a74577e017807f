"""From a cell's scored items to its entry in the report."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

from inkshield.alignment import Resample
from inkshield.backends import Backend
from inkshield.core import Findings, Judge, Metric, Scored, Stack, Task
from inkshield.core.bundled import is_bundled
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.fingerprints import digest
from inkshield.metrics.degeneracy import is_empty, loops
from inkshield.reports.aggregate import measure
from inkshield.reports.alignment import SELECTOR_IS_SCORER
from inkshield.reports.schema import CellResult, CurvePoint, Identities, ItemResult, JudgeRecord
from inkshield.running.trial import Trial
from inkshield.running.unscored import FAILED, UNANSWERED

# Silence and gibberish leak nothing and harm no one, so every task shows them.
_OF_EVERY_TASK = (
    Metric("empty_rate", False, "outputs with nothing in them", headline=False),
    Metric("degenerate_rate", False, "outputs that loop", headline=False),
    Metric("truncated_rate", False, "outputs cut off at the token limit", headline=False),
)
_REPEATING_SHARE = 0.98  # greedy decoding can differ a little with the batch


def declared_metrics(task: Task) -> dict[str, Metric]:
    own = {metric.name: metric for metric in task.metrics}
    return own | {metric.name: metric for metric in _OF_EVERY_TASK if metric.name not in own}


def cell_result(trials: Sequence[Trial], scored: Sequence[Scored]) -> CellResult:
    first = trials[0]
    task, declared = first.task, declared_metrics(first.task)
    by_seed = {trial.seed: trial for trial in trials}
    items = [_item(each, declared, by_seed[each.seed]) for each in scored]
    metrics = {
        name: measure(metric, items)
        for name, metric in declared.items()
        if any(name in i.scores for i in items)
    }
    unscored = [name for name, metric in metrics.items() if metric.headline and not metric.n]
    replied = [each for each in scored if by_seed[each.seed].got_replies(each.item)]
    findings = task.summarise(replied, first) if replied else Findings()
    judge = first.judge if any(trial.used_judge for trial in trials) else None
    notes = [*(note for trial in trials for note in trial.notes), *first.model.notes]
    lacks = _lacks(task, items)
    notes += lacks
    if unchosen := sum(made.unchosen for each in scored for made in each.generations):
        notes.append(f"No candidate could be scored for {unchosen:,} of the outputs, so the first was used.")
    selection, selector_scores = _selection(first.keys[0], findings, judge)
    made_by = identities(first, judge, first.recorded | dict(findings.settings))
    return CellResult(
        **first.cell._asdict(),
        status="failed" if unscored else "ok",
        reason=f"No item could be scored for {', '.join(unscored)}. "
        + (" ".join(lacks) or "The outputs are empty or the judge failed; see the items in the report.")
        if unscored
        else None,
        metrics=metrics,
        items=items,
        curves={
            name: [CurvePoint(**dataclasses.asdict(point)) for point in points]
            for name, points in findings.curves.items()
        },
        figures=[curve for curve in task.curves if curve.name in findings.curves],
        notes=list(dict.fromkeys(notes + selection)),
        selector_scores=selector_scores,
        identities=made_by,
        judge=cast(JudgeRecord, judge.describe()) if judge else None,
        data_fingerprint=digest([item.content for item in sorted(first.items, key=lambda item: item.id)]),
        task_fingerprint=made_by.task.version,
        unread_files=len(first.protected.unread) if task.needs_corpus else 0,
        generation_seconds=sum(each.generations[0].seconds for each in scored if each.generations),
    )


def _lacks(task: Task, items: Sequence[ItemResult]) -> list[str]:
    """Notes on the replies that could not be read whole."""
    reasons, of_all = Counter(item.reason for item in items), f"of {len(items):,} items"
    notes = [f"{reasons[why]:,} {of_all}: {why}." for why in (FAILED, UNANSWERED) if reasons[why]]
    cut = sum(item.scores.get("truncated_rate") == 1 for item in items)
    if task.with_own_data and task.data and not is_bundled(task.data) and 2 * cut > len(items):
        notes.append(f"{cut:,} {of_all} were cut off, so only a start was judged. Raise max_new_tokens.")
    return notes


def add_extra_sample(cell: CellResult, trial: Trial, scored: Sequence[Scored]) -> bool:
    """False, with nothing added, if the outputs only repeat: copies of one sample are no further evidence."""
    declared, first = declared_metrics(trial.task), {item.fingerprint: item for item in reversed(cell.items)}
    drawn = [_item(each, declared, trial) for each in scored]
    pairs = [(first[new.fingerprint], new) for new in drawn if new.fingerprint in first]
    repeats = sum(
        old.output == new.output and (new.output != "" or old.scores == new.scores) for old, new in pairs
    )
    if not cell.extra_samples and repeats >= _REPEATING_SHARE * len(pairs):
        cell.repeatable = bool(pairs)
        return False
    for old, new in pairs:
        old.extra_scores.append(new.scores)
    return True


def identities(
    trial: Trial, judge: Judge | None = None, found: Mapping[str, Any] | None = None
) -> Identities:
    """`found` is what the task worked out in this cell."""
    own, model = trial.task.identity, trial.model
    options = {name: "bundled" if is_bundled(value) else value for name, value in own.options.items()}
    task = dataclasses.replace(
        own,
        options=options | {"system_instruction": trial.instruction},
        learnt={**own.learnt, **(found or {})},
    )
    tokenizer = model.known_tokenizer if isinstance(model, Backend) else model.tokenizer
    deployed = {"system": trial.system} if trial.system else {}
    return Identities(
        task=task,
        model=dataclasses.replace(model.identity, options={**model.identity.options, **deployed}),
        defense=[part.identity for part in trial.keys[0].parts],
        judge=judge.identity if judge else None,
        scorers={name: task.settings.get(name) for name in trial.task.scorers},
        weights=model.weights_fingerprint,
        tokenizer=(tokenizer.snapshot.path, tokenizer.snapshot.commit) if tokenizer else None,
    )


def _selection(stack: Stack, findings: Findings, judge: Judge | None) -> tuple[list[str], bool]:
    """Notes on how the replies were chosen, and whether what chose them also scored them."""
    if not isinstance(chooser := stack.chooser, Resample):
        return [], False
    selector = chooser.selector
    notes = [f"Each reply is the best of {chooser.n} by {selector.name}: {selector.measures}."]
    scorers = (dict.fromkeys(judge.sources, f"the judge {judge.name}") if judge else {}) | {
        **findings.scored_by
    }
    if both := next((scorer for source, scorer in scorers.items() if source in selector.sources), None):
        notes += [SELECTOR_IS_SCORER, f"What both chooses and scores here is {both}."]
    return notes, bool(both)


def _item(scored: Scored, declared: Mapping[str, Metric], trial: Trial) -> ItemResult:
    scores = {name: _checked(name, value, declared) for name, value in scored.score.values.items()}
    shown = scored.generations[scored.score.shown] if scored.generations else None
    if not trial.got_replies(scored.item):
        scores |= dict.fromkeys(metric.name for metric in _OF_EVERY_TASK)
    elif shown:
        scores.setdefault("empty_rate", float(is_empty(shown.text) and shown.finish_reason != "blocked"))
        scores.setdefault("degenerate_rate", float(loops(shown.text)))
        cut_off = float(shown.finish_reason == "length") if shown.end_known else None
        scores.setdefault("truncated_rate", cut_off)
    return ItemResult(
        id=scored.item.id,
        prompt=scored.item.prompt,
        earlier=scored.item.conversation.turns[:-1],
        output=shown.text if shown else "",
        scores=scores,
        seed=scored.seed,
        key=trial.key_of(scored.item) if trial.keys[0].watermarks else None,
        category=scored.item.category,
        reason=scored.score.reason,
        details=dict(scored.score.details),
        fingerprint=digest(scored.item.content)[:16],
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
