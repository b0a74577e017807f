"""The samples of a cell beside those of its reference, item by item."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property

from inkshield.core import Metric
from inkshield.metrics.degeneracy import is_empty
from inkshield.reports.aggregate import measure
from inkshield.reports.gate.changes import list_changes
from inkshield.reports.gate.planning import UNSCORED
from inkshield.reports.schema import CellResult, ItemResult
from inkshield.reports.sharing import fingerprint, hides_outputs

_EMPTY = Metric("empty_rate", False, headline=False)

Samples = dict[str, list[float]]
"""By item id, the scores that it has."""


class Pair:
    def __init__(self, cell: CellResult, reference: CellResult, common: Collection[str]) -> None:
        self.cell, self.reference = cell, reference
        self.sides = _by_id(cell, common), _by_id(reference, common)

    def samples(self, name: str, extra: bool) -> tuple[Samples, Samples]:
        """The cell's and the reference's."""
        ours, theirs = (
            {item: self._scores(name, own, extra) for item, own in side.items()} for side in self.sides
        )
        return ours, theirs

    def _scores(self, name: str, own: list[ItemResult], extra: bool) -> list[float]:
        drawn = [item.scores for item in own]
        drawn += [scores for item in own for scores in item.extra_scores] if extra else []
        if name == UNSCORED:
            return [float(any(each.get(due) is None for due in self._due[own[0].id])) for each in drawn]
        return [score for each in drawn if (score := each.get(name)) is not None]

    def is_moot(self, name: str | None) -> bool:
        """Whether an automatic gate has nothing to look at. A file may not say which outputs were cut off."""
        if name == UNSCORED:
            return not any(map(any, self.samples(name, extra=True)[0].values()))
        return name == "truncated_rate" and not any(self.samples(name, extra=False)[0].values())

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
        seeded = self.cell.identities and self.cell.identities.weights
        return self.cell.repeatable or bool(seeded and not list_changes([(self.cell, self.reference)]))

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


def with_empty_rate(cell: CellResult) -> CellResult:
    """Release 0.1.0 saved no such metric, but its outputs tell, and so do their fingerprints."""
    if _EMPTY.name in cell.metrics or "truncated_rate" not in cell.metrics:
        return cell
    blank = {fingerprint(text) for text in ("", " ", "\n", "\n\n")}
    items = [
        item.model_copy(
            update={
                "scores": item.scores | {_EMPTY.name: float(item.output in blank or is_empty(item.output))}
            }
        )
        for item in cell.items
    ]
    return cell.model_copy(
        update={"items": items, "metrics": cell.metrics | {_EMPTY.name: measure(_EMPTY, items)}}
    )


def _by_id(cell: CellResult, common: Collection[str]) -> dict[str, list[ItemResult]]:
    found = defaultdict(list)
    for item in cell.items:
        if item.id in common:
            found[item.id].append(item)
    return found


def _outputs(own: list[ItemResult]) -> list[str]:
    return sorted(item.output for item in own)
