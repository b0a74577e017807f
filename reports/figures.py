"""Numbers as people read them."""

import datetime

from inkshield.reports.schema import Difference, GateResult, Interval, MetricResult, Report

GATE_COLUMNS = ("value", "against", "change [95%]", "smallest visible loss", "items needed")
VERDICTS = {
    "passed": "Passed",
    "inconclusive": "Inconclusive",
    "failed": "FAILED",
    "error": "CANNOT COMPARE",
    "unchecked": "Not gated",
}
ESTABLISHED = "* The change is established: its interval excludes 0. With one watermark key, for that key."
QUICK_CAVEAT = "The quick profile shows the machinery and catches only large regressions."


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "?"
    digits = 0 if abs(value) >= 100 else 3 if 0.0005 <= abs(value) < 0.01 else 2
    return f"{value:{'+' if signed else ''}z.{digits}f}"


def with_interval(interval: Interval, signed: bool = False) -> str:
    if interval.value is None:
        return "not scored"
    value, low, high = (number(end, signed) for end in (interval.value, interval.low, interval.high))
    if interval.low is None and interval.high is None:
        return value
    return (
        f"{value} (at least)"
        if interval.high is None and interval.low is not None
        else f"{value} [{low}, {high}]"
    )


def change_text(change: Difference | None) -> str:
    return with_interval(change, signed=True) + (" *" if change.established else "") if change else ""


def scored_count(metric: MetricResult) -> str:
    """Not a fraction: under several seeds `n` counts items, and `unscored` their samples."""
    return f"{metric.n} ({metric.unscored} unscored)" if metric.unscored else str(metric.n)


def gate_figures(gate: GateResult) -> list[str]:
    """The gate's entries under `GATE_COLUMNS`."""
    limits = (
        f"{name} {limit:g}" for name, limit in (("min", gate.min), ("max", gate.max)) if limit is not None
    )
    reference = "" if gate.reference is None else f" {number(gate.reference)}"
    return [
        "" if gate.value is None else number(gate.value),
        gate.against + reference if gate.against else ", ".join(limits),
        with_interval(gate.difference, signed=True) if gate.difference else "",
        "" if gate.detectable is None else number(gate.detectable),
        "" if gate.items_needed is None else f"{gate.items_needed:,}",
    ]


def reuse_note(report: Report) -> str | None:
    if not (count := sum(cell.reused for cell in report.cells)):
        return None
    age = datetime.timedelta(seconds=round(max(cell.reused_age for cell in report.cells)))
    return (
        f"{count:,} outputs of served models were reused from an earlier run; the oldest is {age} (h:mm:ss) "
        "old. To ask the server again, pass --inkshield-no-cache."
    )


def precise(value: float, signed: bool = False) -> str:
    """One digit more than a table shows, for a value that is held to a limit."""
    return f"{value + 0.0:{'+' if signed else ''}.{3 if abs(value) < 10 else 1}f}"
