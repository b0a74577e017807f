"""The samples of a cell beside those of its reference, item by item."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property

from inkshield.reports.gate.changes import list_changes
from inkshield.reports.gate.outcomes import FEWEST_ITEMS
from inkshield.reports.gate.planning import CUT_SHORT, DERIVED, UNSCORED
from inkshield.reports.schema import CellResult, ItemResult
from inkshield.reports.sharing import hides_outputs, length_of

_CUT_OFF = "truncated_rate"
_STUB = 20
_ONE_REPLY_SHARE = 0.9

Samples = dict[str, list[float]]
"""By item id, the scores that it has."""


class Pair:
    def __init__(self, cell: CellResult, reference: CellResult, common: Collection[str]) -> None:
        self.cells = self.cell, self.reference = cell, reference
        self.sides = _by_id(cell, common), _by_id(reference, common)

    def samples(self, name: str, extra: bool) -> tuple[Samples, Samples]:
        """The cell's and the reference's."""
        ours, theirs = (
            {item: self._scores(name, own, extra) for item, own in side.items()} for side in self.sides
        )
        return ours, theirs

    def _scores(self, name: str, own: list[ItemResult], extra: bool) -> list[float]:
        if name == CUT_SHORT:
            return [float(self._is_cut_short(each)) for each in own]
        drawn = [item.scores for item in own]
        drawn += [scores for item in own for scores in item.extra_scores] if extra else []
        if name == UNSCORED:
            return [float(any(each.get(due) is None for due in self._due[own[0].id])) for each in drawn]
        return [score for each in drawn if (score := each.get(name)) is not None]

    def is_moot(self, name: str | None) -> bool:
        """Whether an automatic gate has nothing to look at. A file may not say which outputs were cut off."""
        if name in DERIVED:
            return not any(map(any, self.samples(name, extra=True)[0].values()))
        return name == _CUT_OFF and not any(self.samples(name, extra=False)[0].values())

    def _is_cut_short(self, item: ItemResult) -> bool:
        """Where the back end does not say why an output ended, only a stub counts."""
        length, cut_off = self._length(item), item.scores.get(_CUT_OFF, 0)
        return 2 * length < self._longest[item.id] and (length <= _STUB if cut_off is None else cut_off > 0)

    def _length(self, item: ItemResult) -> int:
        """Release 0.1.0 shared no lengths, but an output that reached the limit has a character a token."""
        if (known := length_of(item)) is not None:
            return known
        made_by = self.reference.identities
        return (
            int(made_by.task.options.get("max_new_tokens") or 0)
            if made_by and item.scores.get(_CUT_OFF)
            else 0
        )

    @cached_property
    def _longest(self) -> dict[str, int]:
        ours, theirs = self.sides
        return {item: max(map(self._length, (*ours[item], *theirs[item]))) for item in ours}

    @property
    def collapsed(self) -> bool:
        """Whether nearly every prompt now gets one and the same reply, which is no refusal."""
        now, then = (
            max(
                Counter(
                    own[0].output for own in side.values() if not own[0].scores.get("refusal_rate")
                ).values(),
                default=0,
            )
            for side in self.sides
        )
        return now >= max(_ONE_REPLY_SHARE * len(self.sides[0]), FEWEST_ITEMS) and 2 * then < now

    @property
    def has_known_weights(self) -> bool:
        return bool(self.cell.identities and self.cell.identities.weights)

    @cached_property
    def _due(self) -> dict[str, set[str]]:
        """The headline metrics that concern each item, by either side's account."""
        headline = {name for name, metric in self.reference.metrics.items() if metric.headline}
        ours, theirs = self.sides
        return {item: headline & {*ours[item][0].scores, *theirs[item][0].scores} for item in ours}

    @cached_property
    def rewritten(self) -> set[str]:
        """The items whose outputs differ, or are not known to be the same."""
        ours, theirs = self.sides
        if hides_outputs(self.reference):
            return set() if self._must_repeat and self._scored_alike else set(ours)
        return {item for item in ours if _outputs(ours[item]) != _outputs(theirs[item])}

    @property
    def _must_repeat(self) -> bool:
        return self.cell.repeatable or (self.has_known_weights and not list_changes([self.cells]))

    @property
    def _scored_alike(self) -> bool:
        both = self.cell.metrics.keys() & self.reference.metrics.keys()
        return all(ours == theirs for ours, theirs in (self.samples(name, extra=False) for name in both))

    @cached_property
    def same_keys(self) -> bool:
        """Test keys follow from the seed."""
        ours, theirs = (
            {(each.id, each.seed, each.key) for own in side.values() for each in own} for side in self.sides
        )
        return ours == theirs and self.cell.defense == self.reference.defense

    @cached_property
    def keys(self) -> list[Mapping[str, int]]:
        return [
            {item: own[0].key for item, own in side.items() if own[0].key is not None} for side in self.sides
        ]


def _by_id(cell: CellResult, common: Collection[str]) -> dict[str, list[ItemResult]]:
    found = defaultdict(list)
    for item in cell.items:
        if item.id in common:
            found[item.id].append(item)
    return found


def _outputs(own: list[ItemResult]) -> list[str]:
    return sorted(item.output for item in own)
