"""All the gates of a run, and what they come to."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from inkshield.core.errors import DataError, some
from inkshield.core.gates import SAVED, GateConfig
from inkshield.reports.files import read_report
from inkshield.reports.gate.changes import SAVE_AGAIN, list_changes, objection
from inkshield.reports.gate.deciding import compare, error, hold_to_limits
from inkshield.reports.gate.planning import CellId, Gate, covers, id_of, plan_gates
from inkshield.reports.pairing import why_unpaired
from inkshield.reports.schema import CellResult, GateResult, Report, RunVerdict, cell_name, scores_by_item
from inkshield.reports.sharing import fingerprint, is_shared, shared, shared_cell
from inkshield.stats.paired import fewest_items

FALSE_ALARM_RATE = 0.05


class Gatekeeper:
    """Splits the false-alarm rate evenly over the planned comparisons, as Bonferroni does.

    So a cell's verdicts need no other cell's, and are the same whichever cells run, in whatever process.
    A set-up that could check nothing is refused on construction, before a model is loaded.
    """

    def __init__(
        self,
        rules: Sequence[GateConfig],
        planned: Sequence[CellId],
        not_applicable: Mapping[CellId, str],
        baseline: Report | None = None,
        baseline_name: str | None = None,
    ) -> None:
        self._rules, self._planned, self._baseline_name = rules, planned, baseline_name
        self._has_baseline = baseline is not None
        self._without_texts = baseline is not None and is_shared(baseline)
        cells = baseline.cells if baseline else []
        self._saved = {id_of(cell): cell for cell in cells if cell.status != "not_applicable"}
        gates = list(plan_gates(rules, planned, self._saved))
        self._gates: dict[CellId, list[Gate]] = defaultdict(list)
        for gate in gates:
            self._gates[gate.cell].append(gate)
        self.alpha = FALSE_ALARM_RATE / max(sum(gate.against is not None for gate in gates), 1)
        if baseline:
            self._check_baseline([gate for gate in gates if gate.against == SAVED], not_applicable)

    def _check_baseline(self, gates: Sequence[Gate], not_applicable: Mapping[CellId, str]) -> None:
        for gate in plan_gates(self._rules, list(not_applicable), self._saved):
            if gate.against == SAVED:
                raise DataError(
                    f"{cell_name(*gate.cell)} was measured in the baseline but is not applicable now: "
                    f"{not_applicable[gate.cell]} Undo that change, or accept it. {SAVE_AGAIN}"
                )
        if not gates:
            raise DataError(
                f"The baseline has no gated cell in common with this run. It has {_few(self._saved)}; "
                f"this run has {_few(self._planned)}. Cells are matched by name: to compare two models or "
                "defenses, keep the name in the config and change what it stands for."
            )
        for rule in self._rules:
            covered = [cell for cell in self._planned if covers(rule, cell)]
            if rule.against == SAVED and covered and not any(cell in self._saved for cell in covered):
                raise DataError(f"The baseline has no cell for the gate on {rule.metric}. {SAVE_AGAIN}")
        # A metric with no score at all is an error of its own, which its gate reports.
        sizes = [len(scores_by_item(str(gate.metric), self._saved[gate.cell].items)) for gate in gates]
        if 0 < max(sizes) < fewest_items(self.alpha):
            raise DataError(self._too_few(max(sizes)))

    def _too_few(self, items: int) -> str:
        return (
            f"With {items} items no gate against the baseline could fail, whatever the outputs. "
            f"Run the baseline and this run with a limit of at least {fewest_items(self.alpha)}."
        )

    def needs(self, cell: CellId) -> list[CellId]:
        """The other cells of this run that the cell's gates compare with."""
        return list(dict.fromkeys(gate.other_cell for gate in self._gates.get(cell, ()) if gate.other_cell))

    def check(self, cell: CellResult, results: Mapping[CellId, CellResult]) -> list[GateResult]:
        """The cell's gates. `results` holds the cells that it `needs`."""
        gates, like_saved = self._gates.get(id_of(cell), ()), self._like_saved(cell)
        found = [self._decide(gate, like_saved if gate.against == SAVED else cell, results) for gate in gates]
        if self._without_texts:
            ids = {fingerprint(item.id): item.id for item in cell.items}
            for item in (item for each in found for item in each.worst):
                item.id = ids.get(item.id, item.id)
        # A fault of the whole cell is said once, not for each metric.
        return [each for at, each in enumerate(found) if each.metric or each not in found[:at]]

    def _like_saved(self, cell: CellResult) -> CellResult:
        """A shared baseline has fingerprints in place of texts, so the cell must too."""
        return shared_cell(cell) if self._without_texts else cell

    def _decide(self, gate: Gate, cell: CellResult, results: Mapping[CellId, CellResult]) -> GateResult:
        if cell.status != "ok":
            return error(gate, f"The cell {_fault(cell)}, so it cannot be gated. The report says why.", True)
        if gate.against is None:
            return hold_to_limits(gate, cell)
        if gate.other_cell is None:
            reference = self._saved[gate.cell]
            if reference.status != "ok":
                return error(gate, f"The cell {_fault(reference)} in the baseline. {SAVE_AGAIN}", True)
            if reason := objection(cell, reference):
                return error(gate, reason, True)
        else:
            other = results.get(gate.other_cell)
            if other is None or other.status != "ok":
                return error(
                    gate, f"It is compared with {cell_name(*gate.other_cell)}, which {_fault(other)}.", True
                )
            if reason := why_unpaired(cell, other):
                return error(gate, reason, True)
            reference = other
        return compare(gate, cell, reference, self.alpha)

    def applied_to(self, report: Report) -> Report:
        """`report` with its gates and their verdict."""
        results = {id_of(cell): cell for cell in report.cells}
        gates = [gate for cell in report.cells for gate in self.check(cell, results)]
        both = [(cell, self._saved[id_of(cell)]) for cell in report.measured if id_of(cell) in self._saved]
        verdict = self._verdict(gates)
        verdict.baseline = self._baseline_name
        verdict.changes = list_changes(
            (self._like_saved(cell), saved) for cell, saved in both if saved.status == "ok"
        )
        verdict.not_compared = list(self._not_compared(results))
        return report.model_copy(update={"gates": gates, "verdict": verdict})

    def _verdict(self, gates: Sequence[GateResult]) -> RunVerdict:
        counts = Counter(gate.verdict.replace("_", " ") for gate in gates)
        tally = f"Gates: {', '.join(f'{count:,} {verdict}' for verdict, count in counts.items())}."
        sizes = [gate.difference.n for gate in gates if gate.against == SAVED and gate.difference]
        if counts["error"]:
            return RunVerdict(status="error", message=tally)
        if any(gate.fails for gate in gates):
            return RunVerdict(status="failed", message=tally)
        if self._has_baseline and not sizes:
            message = "No cell that ran is gated against the baseline. Select some of its cells."
            return RunVerdict(status="error", message=message)
        if sizes and max(sizes) < fewest_items(self.alpha):
            return RunVerdict(status="error", message=self._too_few(max(sizes)))
        if not gates:
            return RunVerdict(status="unchecked", message="No cell that ran has a gate.")
        if counts["inconclusive"]:
            tally += " An inconclusive gate could not rule out a loss."
        return RunVerdict(status="passed", message=tally)

    def _not_compared(self, results: Mapping[CellId, CellResult]) -> Iterator[str]:
        planned = set(self._planned)
        for cell in self._gates:
            if cell not in results:
                yield f"{cell_name(*cell)}: not run"
        for cell in self._saved:
            if cell not in planned:
                yield f"{cell_name(*cell)}: only in the baseline"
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
            elif not any(covers(rule, cell) for cell in planned):
                yield f"the gate on {rule.metric}: it covers no cell of this run"


def _fault(cell: CellResult | None) -> str:
    return "was not run" if cell is None else "failed" if cell.status == "failed" else "is not applicable"


def _few(cells: Sequence[CellId] | Mapping[CellId, object]) -> str:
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
    return Gatekeeper(rules, planned, not_applicable, saved, baseline.name if baseline else None).applied_to(
        report
    )
