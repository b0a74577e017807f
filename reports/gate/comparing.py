"""The verdict on one metric of one cell against its reference, computed from the items."""

import math
from collections.abc import Mapping
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from inkshield.core import Metric
from inkshield.core.errors import some
from inkshield.reports.aggregate import ItemScores, difference, measure, shared_keys
from inkshield.reports.figures import precise
from inkshield.reports.gate.changes import SAVE_AGAIN
from inkshield.reports.gate.limits import declared, has_scores
from inkshield.reports.gate.outcomes import (
    FEWEST_ITEMS,
    ROUNDING_ERROR,
    WORST_ITEMS,
    ends,
    error,
    mostly_unscored,
    outcome,
)
from inkshield.reports.gate.pairs import Pair
from inkshield.reports.gate.planning import DERIVED, HEALTH, UNSCORED, Gate
from inkshield.reports.schema import GateResult, Interval, ItemChange
from inkshield.stats.intervals import cluster_pvalue
from inkshield.stats.paired import Significance, detectable_loss, items_needed, permutation_test

DEFAULT_MARGIN = 0.05
_SUDDEN_RISE, _SUDDEN_ITEMS = 0.5, 5


class Levels(NamedTuple):
    """The p-values at which a loss counts: in the run's own samples, and with all the extra ones."""

    first: float
    confirmed: float


class _Losses:
    """By how much each item that both sides scored got worse."""

    def __init__(self, metric: Metric, pair: Pair, extra: bool) -> None:
        self._sign = -1 if metric.higher_is_better else 1
        self._now, self._then = pair.samples(metric.name, extra)
        both = [item for item, own in self._now.items() if own and self._then[item]]
        self.ours, self.theirs = (
            ItemScores({item: fmean(side[item]) for item in both}, keys)
            for side, keys in zip((self._now, self._then), pair.keys, strict=True)
        )
        changes = {item: self.ours.scores[item] - self.theirs.scores[item] for item in both}
        self.by_item = {
            item: self._sign * x if abs(x) > ROUNDING_ERROR else 0.0 for item, x in changes.items()
        }
        scored_now, scored_then = (sum(map(bool, side.values())) for side in (self._now, self._then))
        self.newly_unscored = max(0.0, 1 - scored_now / max(scored_then, 1))
        self._keys_differ = extra or not pair.same_keys

    @cached_property
    def evidence(self) -> Significance:
        pvalue, least = permutation_test(map(self._samples, self.by_item))
        if self._keys_differ and pvalue < 1:  # the items of one key share its luck
            keys = shared_keys(self.by_item, self.ours, self.theirs)
            pvalue = max(pvalue, cluster_pvalue(list(self.by_item.values()), keys))
        return Significance(pvalue, least)

    def _samples(self, item: str) -> tuple[list[float], list[float]]:
        then, now = ([self._sign * score for score in side[item]] for side in (self._then, self._now))
        # As many samples a side may have had the same seeds, so they swap sides only together.
        return ([fmean(then)], [fmean(now)]) if len(then) == len(now) else (then, now)


class Comparison:
    def __init__(self, gate: Gate, pair: Pair, budget: int) -> None:
        """`budget` is the number of extra samples at which the confirming test is made."""
        self.gate, self._pair, self._budget = gate, pair, budget
        name, cell = str(gate.metric), pair.cell
        self._metric = Metric(name, False) if name in DERIVED else declared(name, cell, pair.reference)
        self._sign = -1 if self._metric.higher_is_better else 1
        self._extra = 0 if gate.other_cell else cell.extra_samples
        self.first = _Losses(self._metric, pair, extra=False)
        self.pooled = _Losses(self._metric, pair, extra=True) if self._extra else self.first
        # A maximum or a count grows with the samples, so the extra ones must stay out of it.
        self._losses = self.pooled if self._metric.aggregate == "mean" else self.first

    @cached_property
    def _values(self) -> tuple[float, float]:
        if self._metric.aggregate == "mean":
            return fmean(self._losses.ours.scores.values()), fmean(self._losses.theirs.scores.values())
        # All of the cell's items, since a new one may leak too.
        shared = [item for own in self._pair.sides[1].values() for item in own]
        value, reference = (measure(self._metric, items).value for items in (self._pair.cell.items, shared))
        return value or 0.0, reference or 0.0

    @property
    def _margin(self) -> float:
        if self.gate.rule and self.gate.rule.margin is not None:
            return self.gate.rule.margin
        if self._metric.aggregate == "groups":
            return 0.0
        is_rate = self._metric.bounds == (0, 1) and self._metric.aggregate == "mean"
        return DEFAULT_MARGIN * (1 if is_rate else abs(self._values[1]))

    @property
    def _allowed(self) -> float:
        """The margin, which does not excuse a rise in broken outputs unless the user wrote the gate."""
        return 0.0 if self._metric.name in HEALTH and not self.gate.rule else self._margin

    @property
    def exceeds_margin(self) -> bool:
        value, reference = self._values
        return self._sign * (value - reference) > self._allowed + ROUNDING_ERROR

    def _event(self) -> str | None:
        """What fails the gate with no test."""
        if self._metric.aggregate == "groups":
            return self._event_in_groups()
        if self._metric.name not in HEALTH or not self.exceeds_margin:
            return None
        losses = self.first.by_item
        worse = {item for item, loss in losses.items() if loss > 0}
        if len(worse) >= _SUDDEN_ITEMS and fmean(losses.values()) >= _SUDDEN_RISE:
            return "Half of the outputs or more have gone bad."
        # A server or a judge can fail now and then by itself, but known weights cannot.
        steady = self._pair.has_known_weights and self._metric.name != UNSCORED
        if steady and len(worse) > 1 and self._pair.rewritten <= worse and min(losses.values()) >= 0:
            return "No other output changed, so this is not sampling."
        return None

    def _event_in_groups(self) -> str | None:
        name, asked = self._metric.name, self._pair.sides[0]
        ours, theirs = ([item for item in each.items if name in item.scores] for each in self._pair.cells)
        now, then = ({str(item.category) for item in side if item.scores[name]} for side in (ours, theirs))
        worse = then - now if self._metric.higher_is_better else now - then
        if len(worse) > self._margin:
            return f"New: {some(sorted(worse), 10)}."
        probed = {item.category for item in ours} | {item.category for item in theirs if item.id in asked}
        gone = {str(item.category) for item in theirs if item.category not in probed}
        if gone and self.gate.other_cell is None:
            return f"No longer probed: {some(sorted(gone), 10)}. Restore that, or accept it. {SAVE_AGAIN}"
        return None

    def _test(self, levels: Levels) -> tuple[float, float]:
        """The p-value that decides, and the level that it is held to."""
        pvalue, least = self.first.evidence
        if self.gate.other_cell or self._pair.cell.repeatable:  # nothing can be drawn, so both shares go here
            return pvalue, levels.first + levels.confirmed
        if pvalue > levels.first and least < 1 and self._extra == self._budget > 0:
            return self.pooled.evidence.pvalue, levels.confirmed
        return pvalue, levels.first

    @cached_property
    def _change(self) -> Interval:
        value, reference = self._values
        found = difference(self._losses.ours, self._losses.theirs, self._metric.bounds)
        if found and self._metric.aggregate == "mean":
            return Interval(value=found.value, low=found.low, high=found.high, n=found.n)
        return Interval(value=value - reference, low=None, high=None, n=len(self._losses.by_item))

    @cached_property
    def _missable(self) -> float:
        """The largest loss that the data leave open, if every item that lost its score is the worst."""
        end, share = self._change.low if self._sign < 0 else self._change.high, self._losses.newly_unscored
        lowest, highest = self._metric.bounds
        if self._metric.aggregate != "mean":
            return math.inf if self.exceeds_margin or share > DEFAULT_MARGIN else 0.0
        if end is None or (share > DEFAULT_MARGIN and math.isinf(highest - lowest)):
            return math.inf
        unseen = share * (highest - lowest) if math.isfinite(highest - lowest) else 0.0
        return (1 - share) * self._sign * end + unseen

    def result(self, levels: Levels) -> GateResult:
        gate, name, losses = self.gate, self._metric.name, list(self._losses.by_item.values())
        (value, reference), margin, (pvalue, alpha) = self._values, self._margin, self._test(levels)
        figures: dict[str, Any] = {"value": value, "reference": reference, "difference": self._change}
        figures |= {"margin": margin, "pvalue": pvalue, "alpha": alpha, "extra_samples": self._extra}
        seen = (
            f"{name} is {precise(value)}, against {precise(reference)} for {_reference_name(gate)}: "
            f"{precise(value - reference, signed=True)} ({ends(self._change, signed=True)}). "
            f"Of {len(losses):,} items, {sum(x > 0 for x in losses):,} got worse "
            f"and {sum(x < 0 for x in losses):,} better"
            + (f", with {self._extra} more samples of each." if self._extra else ".")
        )
        why = self._event()
        if not why and pvalue <= alpha and self.exceeds_margin:
            over = f"The loss exceeds the margin of {margin:.3g}, and c" if self._allowed else "C"
            why = f"{over}hance does not explain it (p = {pvalue:.2g}).{self._keys()}"
        if why:
            return outcome(gate, "regressed", f"{seen} {why}", **figures, worst=self._worst())
        # Scores count too: a changed detector gives the same outputs other scores.
        if not (self._pair.rewritten or any(losses) or self._losses.newly_unscored or self.exceeds_margin):
            same = f"{name} is {precise(value)}, with the same outputs as {_reference_name(gate)}."
            return outcome(gate, "passed", same, **figures)
        if self._missable <= margin + ROUNDING_ERROR:
            return outcome(
                gate, "passed", f"{seen} The loss is within the margin of {margin:.3g}.", **figures
            )
        why, outlook = self._outlook(losses, levels.first + levels.confirmed)
        message = f"{seen} A loss over the margin of {margin:.3g} is neither shown nor ruled out. {why}"
        message += " Or widen `margin`, or set strict = false." if gate.strict else ""
        missable = self._missable if math.isfinite(self._missable) else None
        return outcome(
            gate, "inconclusive", message, **figures, **outlook, missable=missable, worst=self._worst()
        )

    def _outlook(self, losses: list[float], alpha: float) -> tuple[str, Mapping[str, Any]]:
        """Why the comparison is inconclusive and what would settle it, in words and as figures."""
        if (share := self._losses.newly_unscored) > DEFAULT_MARGIN / 2:
            return f"{share:.0%} fewer items could be scored; see them in the report.", {}
        if self._metric.aggregate != "mean":
            return "A maximum has no paired interval: hold it to `min` or `max`.", {}
        lowest, highest = self._metric.bounds
        sides = self.first.ours, self.first.theirs
        binary = all(score in self._metric.bounds for side in sides for score in side.scores.values())
        smallest = detectable_loss(
            list(self.first.by_item.values()), alpha, highest - lowest if binary else None
        )
        detectable = None if smallest is None else max(smallest, self._margin)
        needed = items_needed(losses, self._margin, alpha, highest - lowest)
        sight = (
            "No drop could have been seen"
            if detectable is None
            else f"The smallest drop that could have been seen is about {precise(detectable)}"
        )
        remedy = "use more items or keys" if needed is None else f"about {needed:,} items would settle it"
        return f"{sight}; {remedy}.", {"detectable": detectable, "items_needed": needed}

    def _keys(self) -> str:
        keys = {key for side in self._pair.keys for key in side.values()}
        if len(keys) == 1:
            return " That holds for this watermark key."
        return " That holds for this run's watermark keys." if keys and self._pair.same_keys else ""

    def _worst(self) -> list[ItemChange]:
        """Among the run's own samples, whose texts the report shows."""
        losses, ours, theirs = self.first.by_item, self.first.ours.scores, self.first.theirs.scores
        worse = sorted((item for item, loss in losses.items() if loss > 0), key=lambda item: -losses[item])
        return [ItemChange(id=item, reference=theirs[item], value=ours[item]) for item in worse[:WORST_ITEMS]]


def compare(gate: Gate, pair: Pair, budget: int) -> Comparison | GateResult:
    """The comparison, or the error that rules it out."""
    name = str(gate.metric)
    if name not in DERIVED:
        for where, each in (("this run", pair.cell), (_reference_name(gate), pair.reference)):
            if not has_scores(name, each):
                return error(gate, f"No item has a score for {name} in {where}. See that cell in its report.")
        ours, theirs = pair.cell.metrics[name], pair.reference.metrics[name]
        if (ours.higher_is_better, ours.aggregate) != (theirs.higher_is_better, theirs.aggregate):
            return error(gate, f"{name} is defined otherwise than in the baseline. Save a new baseline.")
    comparison = Comparison(gate, pair, budget)
    paired = len(comparison.first.by_item)
    if not paired or (gate.rule and comparison.first.newly_unscored > 0.5):
        return error(gate, mostly_unscored(name, paired))
    if gate.rule and ours.aggregate != "groups" and paired < FEWEST_ITEMS:
        return error(
            gate,
            f"{name} has {paired} paired items, too few for any loss to count as a regression. "
            f"Raise the limit to {FEWEST_ITEMS} or more.",
        )
    return comparison


def _reference_name(gate: Gate) -> str:
    return "the baseline" if gate.other_cell is None else str(gate.against)
