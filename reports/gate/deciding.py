"""The verdict on one metric of one cell, computed from the items."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from inkshield.core import UNBOUNDED, Metric
from inkshield.reports.aggregate import measure
from inkshield.reports.figures import precise
from inkshield.reports.gate.planning import Gate
from inkshield.reports.schema import CellResult, GateResult, Interval, ItemChange, ItemResult, scores_by_item
from inkshield.stats import paired_interval
from inkshield.stats.paired import detectable_loss, fewest_items, items_needed, sign_flip_test

DEFAULT_MARGIN = 0.05
_WORST_ITEMS = 5
_ROUNDING_ERROR = 1e-9  # 0.75 - 0.7 is more than 0.05
_FEW_UNSCORED = 0.05


def error(gate: Gate, message: str, whole_cell: bool = False) -> GateResult:
    return _result(gate, "error", message, **({"metric": None} if whole_cell else {}))


def _result(gate: Gate, verdict: str, message: str, **figures: Any) -> GateResult:
    rule = gate.rule
    tolerated = verdict == "inconclusive" and not (rule and rule.strict)
    return GateResult.model_validate(
        dict(zip(("task", "model", "defense"), gate.cell, strict=True))
        | {"metric": gate.metric, "against": gate.against, "automatic": rule is None}
        | {"min": rule and rule.min, "max": rule and rule.max}
        | {"verdict": verdict, "fails": verdict != "passed" and not tolerated, "message": message}
        | figures
    )


def _declared(name: str, *cells: CellResult) -> Metric:
    """The metric as its task declared it. Scores that are all 0 or 1 make a rate even without bounds."""
    result = cells[0].metrics[name]
    binary = all(item.scores.get(name) in (0, 1, None) for cell in cells for item in cell.items)
    bounds = result.bounds or ((0.0, 1.0) if binary else UNBOUNDED)
    return Metric(name, result.higher_is_better, bounds=bounds, aggregate=result.aggregate)


def _has_no_score(name: str, cell: CellResult) -> bool:
    return name not in cell.metrics or not scores_by_item(name, cell.items)


def hold_to_limits(gate: Gate, cell: CellResult) -> GateResult:
    """`min` and `max` are about the value itself: no test is made."""
    name, rule = str(gate.metric), gate.rule
    assert rule is not None
    if _has_no_score(name, cell):
        return error(
            gate, f"No item has a score for {name}. Narrow the gate with `defenses`, or see the items."
        )
    found = measure(_declared(name, cell), cell.items)
    assert found.value is not None
    if 2 * found.unscored > sum(name in item.scores for item in cell.items):
        return error(gate, _mostly_unscored(name, found.n))
    seen = f"{name} is {precise(found.value)} ({_ends(found)}, {found.n:,} items)"
    below = rule.min is not None and found.value < rule.min - _ROUNDING_ERROR
    above = rule.max is not None and found.value > rule.max + _ROUNDING_ERROR
    if not below and not above:
        return _result(gate, "passed", f"{seen}, within its limits.", value=found.value)
    scores = sorted(scores_by_item(name, cell.items).items(), key=lambda pair: pair[1], reverse=above)
    worst = ", ".join(f"{item!r} {precise(score)}" for item, score in scores[:_WORST_ITEMS])
    limit = f"below min = {rule.min:g}. Lowest" if below else f"above max = {rule.max:g}. Highest"
    return _result(gate, "out_of_range", f"{seen}, {limit} items: {worst}.", value=found.value)


def _mostly_unscored(name: str, left: int) -> str:
    return (
        f"Most items have no score for {name}, and the {left:,} left cannot speak for them. "
        "The outputs are empty or the judge failed; see the items in the report."
    )


def compare(gate: Gate, cell: CellResult, reference: CellResult, alpha: float) -> GateResult:
    """The paired comparison, whose test is made at `alpha`."""
    name = str(gate.metric)
    for where, each in (("this run", cell), (_reference_name(gate), reference)):
        if _has_no_score(name, each):
            return error(gate, f"No item has a score for {name} in {where}. See that cell in its report.")
    ours, theirs = cell.metrics[name], reference.metrics[name]
    if (ours.higher_is_better, ours.aggregate) != (theirs.higher_is_better, theirs.aggregate):
        return error(gate, f"{name} is defined otherwise than in the baseline. Save a new baseline.")
    pairs = _Pairs(gate, cell, reference, alpha)
    if not pairs.losses or pairs.newly_unscored > 0.5:
        return error(gate, _mostly_unscored(name, len(pairs.losses)))
    if gate.rule and len(pairs.losses) < fewest_items(alpha):
        return error(
            gate,
            f"{name} has {len(pairs.losses)} paired items, too few for any loss to count as a regression. "
            f"Raise the limit to {fewest_items(alpha)} or more.",
        )
    return pairs.decide()


def _reference_name(gate: Gate) -> str:
    return "the baseline" if gate.other_cell is None else str(gate.against)


class _Pairs:
    """The items that both cells scored."""

    def __init__(self, gate: Gate, cell: CellResult, reference: CellResult, alpha: float) -> None:
        self._gate, self._cell, self._reference, self._alpha = gate, cell, reference, alpha
        self._metric = _declared(str(gate.metric), cell, reference)
        self._ours = scores_by_item(self._metric.name, cell.items)
        self._theirs = scores_by_item(self._metric.name, reference.items)
        self._sign = -1 if self._metric.higher_is_better else 1
        changes = {
            item: score - self._theirs[item] for item, score in self._ours.items() if item in self._theirs
        }
        self.losses = {
            item: self._sign * change if abs(change) > _ROUNDING_ERROR else 0.0
            for item, change in changes.items()
        }
        # A defense is not asked what it trained on, and such an item has not gone unscored.
        asked = self._theirs.keys() & {item.id for item in cell.items}
        self.newly_unscored = 1 - len(self._ours) / max(len(asked), 1)

    def _value_of(self, cell: CellResult) -> float:
        value = measure(self._metric, _among(cell.items, self.losses)).value
        assert value is not None
        return value

    @cached_property
    def _identical(self) -> bool:
        """Scores count too: a changed detector gives the same outputs other scores."""
        ours, theirs = (
            sorted((item.id, item.output) for item in cell.items) for cell in (self._cell, self._reference)
        )
        return ours == theirs and self._ours.keys() == self._theirs.keys() and not any(self.losses.values())

    def _bound(self, change: float, margin: float) -> tuple[Interval, bool]:
        """The change with its interval, and whether the loss is surely within `margin`."""
        losses = list(self.losses.values())
        _, least, most = paired_interval(losses, self._metric.bounds)
        if self._metric.aggregate == "mean":
            ends = sorted((self._sign * least, self._sign * most))
            low, high = (end if math.isfinite(end) else None for end in ends)
            return Interval(value=change, low=low, high=high, n=len(losses)), most <= margin + _ROUNDING_ERROR
        # A maximum or a count has no paired interval, so the items must vouch for it.
        within = self._sign * change <= margin + _ROUNDING_ERROR and (most <= 0 or max(losses) <= 0)
        return Interval(value=change, low=None, high=None, n=len(losses)), within

    def decide(self) -> GateResult:
        gate, metric, losses = self._gate, self._metric, list(self.losses.values())
        value, reference = self._value_of(self._cell), self._value_of(self._reference)
        margin, pvalue = self._margin(reference), sign_flip_test(losses)
        difference, bounded = self._bound(value - reference, margin)
        figures: dict[str, Any] = {"value": value, "reference": reference, "difference": difference}
        figures |= {"margin": margin, "pvalue": pvalue, "alpha": self._alpha}
        seen = (
            f"{metric.name} is {precise(value)}, against {precise(reference)} for {_reference_name(gate)}: "
            f"{precise(value - reference, signed=True)} ({_ends(difference, signed=True)}). "
            f"Of {len(losses):,} items, {sum(x > 0 for x in losses):,} got worse "
            f"and {sum(x < 0 for x in losses):,} better."
        )
        allowed = f"the margin of {margin:.3g}"
        if pvalue <= self._alpha and self._sign * (value - reference) > margin + _ROUNDING_ERROR:
            why = f"The loss exceeds {allowed}, and chance does not explain it (p = {pvalue:.2g})."
            return _result(gate, "regressed", f"{seen} {why}{self._keys()}", **figures, worst=self._worst())
        if self._identical:
            same = f"{metric.name} is {precise(value)}, with the same outputs as {_reference_name(gate)}."
            return _result(gate, "passed", same, **figures)
        if bounded and self.newly_unscored <= _FEW_UNSCORED:
            return _result(gate, "passed", f"{seen} The loss is within {allowed}.", **figures)
        why, outlook = self._outlook(losses, margin, bounded)
        message = f"{seen} A loss over {allowed} is neither shown nor ruled out. {why}"
        if gate.rule and gate.rule.strict:
            message += " Or widen `margin`, or set strict = false."
        return _result(gate, "inconclusive", message, **figures, **outlook, worst=self._worst())

    def _margin(self, reference: float) -> float:
        if self._gate.rule and self._gate.rule.margin is not None:
            return self._gate.rule.margin
        is_rate = self._metric.bounds == (0, 1) and self._metric.aggregate == "mean"
        return DEFAULT_MARGIN * (1 if is_rate else abs(reference))

    def _outlook(
        self, losses: Sequence[float], margin: float, bounded: bool
    ) -> tuple[str, Mapping[str, Any]]:
        """Why the comparison is inconclusive and what would settle it, in words and as figures."""
        if bounded:
            return f"{self.newly_unscored:.0%} fewer items could be scored; see them in the report.", {}
        if self._metric.aggregate != "mean":
            return "A maximum or a count has no paired interval: hold it to `min` or `max`.", {}
        lowest, highest = self._metric.bounds
        binary = all(score in self._metric.bounds for score in (*self._ours.values(), *self._theirs.values()))
        smallest = detectable_loss(losses, self._alpha, highest - lowest if binary else None)
        detectable = None if smallest is None else max(smallest, margin)
        needed = items_needed(losses, margin, self._alpha, highest - lowest)
        sight = (
            "No drop could have been seen"
            if detectable is None
            else f"The smallest drop that could have been seen is about {precise(detectable)}"
        )
        remedy = "use more items" if needed is None else f"about {needed:,} items would settle it"
        return f"{sight}; {remedy}.", {"detectable": detectable, "items_needed": needed}

    def _keys(self) -> str:
        keys = {(item.seed, item.key) for item in self._cell.items if item.key is not None}
        return " That holds for this run's watermark keys; others may differ." if keys else ""

    def _worst(self) -> list[ItemChange]:
        worse = sorted(
            (item for item, loss in self.losses.items() if loss > 0), key=lambda i: -self.losses[i]
        )
        return [
            ItemChange(id=item, reference=self._theirs[item], value=self._ours[item])
            for item in worse[:_WORST_ITEMS]
        ]


def _among(items: Sequence[ItemResult], ids: Collection[str]) -> list[ItemResult]:
    return [item for item in items if item.id in ids]


def _ends(interval: Interval, signed: bool = False) -> str:
    if interval.low is None or interval.high is None:
        return "no interval"
    return f"95% interval {precise(interval.low, signed)} to {precise(interval.high, signed)}"
