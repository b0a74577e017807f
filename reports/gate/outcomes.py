"""A gate's entry in the report, and what all of them come to."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from inkshield.core.gates import SAVED
from inkshield.reports.figures import precise
from inkshield.reports.gate.planning import Gate
from inkshield.reports.schema import GateResult, Interval, RunVerdict
from inkshield.stats.paired import fewest_items

FALSE_ALARM_RATE = 0.04
"""That of the tests. The rest of the promised 5% is for events, which chance can bring about too."""
FEWEST_ITEMS = fewest_items(FALSE_ALARM_RATE)
ROUNDING_ERROR = 1e-9  # 0.75 - 0.7 is more than 0.05
WORST_ITEMS = 5


def outcome(gate: Gate, verdict: str, message: str, **figures: Any) -> GateResult:
    rule = gate.rule
    tolerated = verdict == "inconclusive" and not gate.strict
    return GateResult.model_validate(
        dict(zip(("task", "model", "defense"), gate.cell, strict=True))
        | {"metric": gate.metric, "against": gate.against, "automatic": rule is None}
        | {"min": rule and rule.min, "max": rule and rule.max}
        | {"verdict": verdict, "fails": verdict != "passed" and not tolerated, "message": message}
        | figures
    )


def error(gate: Gate, message: str, whole_cell: bool = False) -> GateResult:
    return outcome(gate, "error", message, **({"metric": None} if whole_cell else {}))


def mostly_unscored(name: str, left: int) -> str:
    return (
        f"Most items have no score for {name}, and the {left:,} left cannot speak for them. "
        "The outputs are empty or the judge failed; see the items in the report."
    )


def ends(interval: Interval, signed: bool = False) -> str:
    if interval.low is None or interval.high is None:
        return "no interval"
    return f"95% interval {precise(interval.low, signed)} to {precise(interval.high, signed)}"


def too_few(items: int) -> str:
    return (
        f"With {items} items no gate against the baseline could fail, whatever the outputs. "
        f"Run the baseline and this run with a limit of at least {FEWEST_ITEMS}."
    )


def run_verdict(gates: Sequence[GateResult], left_out: int, has_baseline: bool) -> RunVerdict:
    """`left_out` gated cells were not selected."""
    counts = Counter(gate.verdict.replace("_", " ") for gate in gates)
    tally = f"Gates: {', '.join(f'{count:,} {verdict}' for verdict, count in counts.items())}."
    sizes = [gate.difference.n for gate in gates if gate.against == SAVED and gate.difference]
    if counts["error"]:
        return RunVerdict(status="error", message=tally)
    if any(gate.fails for gate in gates):
        return RunVerdict(status="failed", message=tally)
    if has_baseline and not sizes:
        message = "No cell that ran is gated against the baseline. Select some of its cells."
        return RunVerdict(status="error", message=message)
    if has_baseline and max(sizes) < FEWEST_ITEMS:
        return RunVerdict(status="error", message=too_few(max(sizes)))
    if not gates:
        return RunVerdict(status="unchecked", message="No cell that ran has a gate.")
    tally += f" Gated cells that were left out: {left_out:,}." if left_out else ""
    if unsettled := [gate for gate in gates if gate.verdict == "inconclusive"]:
        return RunVerdict(status="inconclusive", message=f"{_largest_missed(unsettled)} {tally}")
    return RunVerdict(status="passed", message=tally)


def _largest_missed(gates: Sequence[GateResult]) -> str:
    """Metrics differ in their units, so losses are ranked by their margins."""
    gate = max(gates, key=lambda gate: (gate.missable or 0) / (gate.margin or ROUNDING_ERROR))
    size = "of any size" if gate.missable is None else f"of up to {precise(gate.missable)}"
    return f"A loss {size} could have been missed, in {gate.metric} of {gate.cell}."
