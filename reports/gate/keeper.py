"""All the gates of a run, and what they come to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from inkshield.core.errors import DataError, some
from inkshield.core.gates import SAVED, GateConfig
from inkshield.reports.files import read_report
from inkshield.reports.gate.budget import levels, looks_real
from inkshield.reports.gate.changes import (
    SAVE_AGAIN,
    common_items,
    items_left_out,
    list_changes,
    many_left_out,
    objection,
)
from inkshield.reports.gate.comparing import Comparison, compare
from inkshield.reports.gate.limits import hold_to_limits, why_void
from inkshield.reports.gate.outcomes import FEWEST_ITEMS, error, outcome, run_verdict, too_few
from inkshield.reports.gate.pairs import Pair
from inkshield.reports.gate.planning import CellId, Gate, covers, id_of, plan_gates
from inkshield.reports.gate.released import with_empty_rate, with_short_loops
from inkshield.reports.pairing import why_unpaired
from inkshield.reports.schema import CellResult, GateResult, Report, cell_name, scores_by_item
from inkshield.reports.sharing import FINGERPRINT, fingerprint, is_shared, shared, shared_cell

Results = Mapping[CellId, CellResult]


class Gatekeeper:
    """A set-up that could check nothing is refused on construction, before a model is loaded."""

    def __init__(
        self,
        rules: Sequence[GateConfig],
        planned: Sequence[CellId],
        not_applicable: Mapping[CellId, str],
        baseline: Report | None = None,
        baseline_name: str | None = None,
        *,
        extra_samples: int = 0,
        saving: bool = False,
    ) -> None:
        self._rules, self._planned, self._baseline_name = rules, planned, baseline_name
        self._budget, self._saving, self._has_baseline = extra_samples, saving, baseline is not None
        self._confirming = extra_samples if baseline else 0
        self._without_texts = baseline is not None and is_shared(baseline)
        cells = baseline.cells if baseline else []
        self._saved = {
            id_of(cell): self._like_saved(cell) for cell in cells if cell.status != "not_applicable"
        }
        gates = list(plan_gates(rules, planned, self._saved))
        self._gates: dict[CellId, list[Gate]] = defaultdict(list)
        for gate in gates:
            self._gates[gate.cell].append(gate)
        if baseline:
            self._check_baseline([gate for gate in gates if gate.against == SAVED], not_applicable)

    def _check_baseline(self, gates: Sequence[Gate], not_applicable: Mapping[CellId, str]) -> None:
        if cell := next((cell for cell in self._saved if cell in not_applicable), None):
            raise DataError(
                f"{cell_name(*cell)} was measured in the baseline but is not applicable now: "
                f"{not_applicable[cell]} Undo that change, or accept it. {SAVE_AGAIN}"
            )
        self.check_in_common(self._planned)
        for rule in self._rules:
            covered = [cell for cell in self._planned if covers(rule, cell)]
            if rule.against == SAVED and covered and not any(cell in self._saved for cell in covered):
                raise DataError(f"The baseline has no cell for the gate on {rule.metric}. {SAVE_AGAIN}")
        # A metric with no score at all is an error of its own, which its gate reports.
        sizes = [len(scores_by_item(str(gate.metric), self._saved[gate.cell].items)) for gate in gates]
        if 0 < max(sizes) < FEWEST_ITEMS:
            raise DataError(too_few(max(sizes)))

    def check_in_common(self, cells: Sequence[CellId]) -> None:
        if self._has_baseline and self._saved.keys().isdisjoint(cells):
            raise DataError(
                f"The baseline has no gated cell in common with this run. It has {_few(self._saved)}; "
                f"this run has {_few(cells)}. Cells are matched by name: to compare two models or "
                "defenses, keep the name in the config and change what it stands for."
            )

    def needs(self, cell: CellId) -> list[CellId]:
        """The other cells of this run that the cell's gates compare with."""
        return list(dict.fromkeys(gate.other_cell for gate in self._gates.get(cell, ()) if gate.other_cell))

    def confirm(self, cell: CellResult, draw: Callable[[], bool]) -> None:
        """Have `draw` add samples to the cell while they could settle a gate against the baseline."""
        if not self._budget:
            return
        found = self._examine(cell, {}, only_saved=True)
        results = self._settled([(cell, found)], certain=True)
        if any(each.fails and each.verdict != "inconclusive" for each in results):
            return
        # Noise on either side can keep a strict gate open, so its baseline gets the samples too.
        strict = (rule for rule in self._rules if rule.strict and rule.against == SAVED)
        whole = any(each.fails for each in results) or (
            self._saving and any(covers(rule, id_of(cell)) for rule in strict)
        )
        for drawn in range(self._budget):
            if drawn and not whole:
                found = self._examine(cell, {}, only_saved=True)
            if not (whole or looks_real(_comparisons(found), drawn)) or not draw():
                return

    def check(self, cell: CellResult, results: Results) -> list[GateResult]:
        """The cell's gates, failed only if other cells cannot change that. `results` has its `needs`."""
        return self._settled([(cell, self._examine(cell, results))], certain=True)

    def _settled(
        self,
        examined: Sequence[tuple[CellResult, Sequence[Comparison | GateResult]]],
        certain: bool,
    ) -> list[GateResult]:
        """If `certain`, every comparison of the other cells keeps its share of the false alarms."""
        elsewhere = self._gates.keys() - {id_of(cell) for cell, _ in examined} if certain else ()
        unseen = sum(gate.against is not None for cell in elsewhere for gate in self._gates[cell])
        held_to = levels(
            [each for _, found in examined for each in _comparisons(found)], unseen, self._confirming
        )
        return [
            self._with_names(each.result(held_to) if isinstance(each, Comparison) else each, cell)
            for cell, found in examined
            for each in found
        ]

    def _with_names(self, result: GateResult, cell: CellResult) -> GateResult:
        if self._without_texts and result.verdict != "passed":
            names = {
                fingerprint(name): name for item in cell.items for name in (item.id, item.category) if name
            }
            result.message = re.sub(FINGERPRINT, lambda found: names.get(found[0], found[0]), result.message)
            for item in result.worst:
                item.id = names.get(item.id, item.id)
        return result

    def _like_saved(self, cell: CellResult) -> CellResult:
        """A shared baseline has fingerprints in place of texts, so the cell must too."""
        cell = with_empty_rate(cell)
        return shared_cell(cell) if self._without_texts else cell

    def _examine(
        self, cell: CellResult, results: Results, only_saved: bool = False
    ) -> list[Comparison | GateResult]:
        gates = [gate for gate in self._gates.get(id_of(cell), ()) if gate.against == SAVED or not only_saved]
        if cell.status == "failed" or (gates and cell.status != "ok"):
            message = f"The cell {_fault(cell)}, so it cannot be gated. The report says why."
            return [error(gates[0] if gates else Gate(id_of(cell), None), message, whole_cell=True)]
        found: list[Comparison | GateResult] = []
        pairs: dict[CellId | None, Pair | str] = {}
        for gate in gates:
            if gate.against is None:
                found.append(hold_to_limits(gate, cell))
                continue
            if gate.other_cell not in pairs:
                pairs[gate.other_cell] = pair = self._pair(gate, cell, results)
                found += [error(gate, pair, whole_cell=True)] if isinstance(pair, str) else []
            if isinstance(pair := pairs[gate.other_cell], Pair) and (
                gate.rule or not pair.is_moot(gate.metric)
            ):
                found.append(compare(gate, pair, self._confirming))
        if isinstance(pair := pairs.get(None, ""), Pair) and pair.collapsed:
            message = "Nearly every prompt now gets one and the same reply. See the outputs in the report."
            found.append(outcome(Gate(id_of(cell), None), "regressed", message))
        return found

    def _pair(self, gate: Gate, cell: CellResult, results: Results) -> Pair | str:
        """The cell with the gate's reference, or why they cannot be compared."""
        if gate.other_cell:
            other = results.get(gate.other_cell)
            if other is None or other.status != "ok":
                return f"It is compared with {cell_name(*gate.other_cell)}, which {_fault(other)}."
            common = cell.item_ids & other.item_ids
            return why_unpaired(cell, other) or Pair(cell, other, common)
        cell, saved = self._like_saved(cell), with_short_loops(self._saved[gate.cell], cell)
        if saved.status != "ok":
            return f"The cell {_fault(saved)} in the baseline. {SAVE_AGAIN}"
        common = common_items(cell, saved)
        return objection(cell, saved, common) or Pair(cell, saved, common)

    def applied_to(self, report: Report) -> Report:
        """`report` with its gates and their verdict. A shard fails only where the whole run must."""
        results = {id_of(cell): cell for cell in report.cells}
        examined = [(cell, self._examine(cell, results)) for cell in report.cells]
        gates = self._settled(examined, certain="shard" in report.environment)
        gates += self._events(report, failing={gate.cell for gate in gates if gate.fails})
        if not (gates or self._rules or self._has_baseline):
            return report
        saved = {cell: each for cell, each in self._saved.items() if each.status == "ok"}
        both = [
            (self._like_saved(cell), saved[id_of(cell)]) for cell in report.measured if id_of(cell) in saved
        ]
        left_out = [cell for cell in self._gates if cell not in results]
        verdict = run_verdict(gates, len(left_out), self._has_baseline)
        if verdict.status == "passed" and (unlike := [pair[0].name for pair in both if many_left_out(*pair)]):
            verdict.status = "inconclusive"
            verdict.message = (
                f"A loss of any size could have been missed in {some(unlike)}, where over 5% of the items "
                f"are on one side only. {verdict.message}"
            )
        verdict.baseline, verdict.changes = self._baseline_name, list_changes(both)
        verdict.not_compared = [
            *(f"{cell_name(*cell)}: not run" for cell in left_out),
            *filter(None, (items_left_out(*pair) for pair in both)),
            *self._not_compared(results),
        ]
        return report.model_copy(
            update={"extra_samples": self._confirming, "gates": gates, "verdict": verdict}
        )

    def _events(self, report: Report, failing: set[str]) -> Iterator[GateResult]:
        """What decides the run with no test."""
        ran, planned = set(map(id_of, report.cells)), set(self._planned)
        for cell in report.measured:
            watched = self._saving or self._has_baseline or id_of(cell) in self._gates
            if watched and cell.name not in failing and (reason := why_void(with_empty_rate(cell))):
                yield error(Gate(id_of(cell), None), reason)
        for name in report.planned if report.selected is None else report.selected:
            if name not in ran:
                yield error(
                    Gate(name, None), "The run ended before this cell had a result. Run it to the end."
                )
        for name in self._saved:
            if name not in planned and name not in ran:
                message = (
                    "The baseline has this cell and the config does not: its task, model or defense was "
                    "removed or renamed, as a sweep's point is by a new value. Undo that, or accept it. "
                    f"{SAVE_AGAIN}"
                )
                yield outcome(Gate(name, None), "missing", message)

    def _not_compared(self, results: Results) -> Iterator[str]:
        for cell, result in results.items():
            saved = self._saved.get(cell)
            if self._has_baseline and not saved and result.status != "not_applicable":
                yield f"{result.name}: not in the baseline"
            elif saved and saved.status == "ok":
                for name, metric in result.metrics.items():
                    if metric.headline and name not in saved.metrics:
                        yield f"{result.name}: {name} is not in the baseline"
        for rule in self._rules:
            if rule.against == SAVED and not self._has_baseline:
                yield f"the gate on {rule.metric}: this run has no baseline"
            elif not any(covers(rule, cell) for cell in self._planned):
                yield f"the gate on {rule.metric}: it covers no cell of this run"


def _comparisons(found: Iterable[Comparison | GateResult]) -> list[Comparison]:
    return [each for each in found if isinstance(each, Comparison)]


def _fault(cell: CellResult | None) -> str:
    return "was not run" if cell is None else "failed" if cell.status == "failed" else "is not applicable"


def _few(cells: Iterable[CellId]) -> str:
    return some([cell_name(*cell) for cell in cells]) or "no cell"


def regated(report: Report, baseline: Path | None) -> Report:
    """A finished report, held to the gates of its own config and to `baseline`."""
    saved = read_report(baseline) if baseline else None
    if saved and is_shared(report):
        saved = shared(saved)
    try:
        rules = TypeAdapter(list[GateConfig]).validate_python(report.config.get("gates", []))
    except ValidationError:
        raise DataError("The gates in the report's config are not valid. Make the report again.") from None
    if saved is None and any(rule.against == SAVED for rule in rules):
        raise DataError(f"A gate has against = {SAVED!r}, but there is no baseline. Pass --compare=FILE.")
    planned = report.planned or [id_of(cell) for cell in report.cells if cell.status != "not_applicable"]
    left_out = {id_of(cell): str(cell.reason) for cell in report.cells if cell.status == "not_applicable"}
    not_applicable = {cell: reason for cell, reason in left_out.items() if cell not in planned}
    name = baseline.name if baseline else None
    keeper = Gatekeeper(rules, planned, not_applicable, saved, name, extra_samples=report.extra_samples)
    return keeper.applied_to(report)
