"""A summary for a pull request. It holds names and numbers: never a prompt, an output or a cell's error."""

import re
from collections.abc import Iterable, Sequence

from inkshield.reports.figures import (
    ESTABLISHED,
    GATE_COLUMNS,
    QUICK_CAVEAT,
    VERDICTS,
    change_text,
    gate_figures,
    number,
    reuse_note,
    scored_count,
    with_interval,
)
from inkshield.reports.schema import GateResult, Report, RunVerdict

# GitHub takes 65,536 characters in a comment, and drops a job summary of over 1 MiB.
_MOST_ROWS = 200
_MOST_GATES = 20


def render_markdown(report: Report) -> str:
    failed = [_code_span(cell.name) for cell in report.cells if cell.status == "failed"]
    heading = VERDICTS[report.verdict.status] if report.verdict else f"{len(report.measured)} cells measured"
    if failed and not (report.verdict and report.verdict.fails):
        heading = "FAILED"
    blocks = [f"## inkshield: {heading}"]
    if failed:
        blocks.append(f"These cells ended in an error; the log says why: {', '.join(failed[:_MOST_GATES])}")
    if reuse := reuse_note(report):
        blocks.append(reuse)
    if report.verdict:
        blocks += _gates(report.verdict, report.gates)
    blocks.append(_folded("Headline metrics, with 95% intervals", _metrics(report), not report.verdict))
    if report.config.get("profile") == "quick":
        blocks.append(QUICK_CAVEAT)
    return "\n\n".join(blocks) + "\n"


def _gates(verdict: RunVerdict, gates: Sequence[GateResult]) -> list[str]:
    blocks = [_escaped(verdict.message)]
    if failing := [_failure(gate) for gate in gates if gate.fails]:
        blocks.append(_capped(failing, _MOST_GATES))
    if rest := sorted((gate for gate in gates if not gate.fails), key=lambda gate: gate.verdict == "passed"):
        table = _table(("gate", "cell", "metric", *GATE_COLUMNS), map(_gate_row, rest))
        blocks.append(_folded(f"Gates that did not fail ({len(rest)})", table))
    for title, lines in (
        ("Changed since the baseline", verdict.changes),
        ("Not compared", verdict.not_compared),
    ):
        if lines:
            listing = _capped([f"- {_code_span(line)}" for line in lines], _MOST_GATES)
            blocks.append(_folded(f"{title} ({len(lines)})", listing, shown=len(lines) <= 5))
    return blocks


def _failure(gate: GateResult) -> str:
    title = f"- **{gate.verdict.replace('_', ' ')}** {_code_span(gate.cell)}: {_escaped(gate.message)}"
    worst = (f"{_code_span(item.id)} {number(item.reference)} → {number(item.value)}" for item in gate.worst)
    return f"{title}\n  Worst items: {', '.join(worst)}" if gate.worst else title


def _gate_row(gate: GateResult) -> list[str]:
    return [gate.verdict, _code_span(gate.cell), *map(_escaped, (gate.metric or "", *gate_figures(gate)))]


def _metrics(report: Report) -> str:
    rows = (
        [
            _code_span(cell.name),
            f"{_escaped(name)} {'↑' if metric.higher_is_better else '↓'}",
            with_interval(metric),
            scored_count(metric),
            change_text(cell.differences.get(name)),
        ]
        for cell in report.measured
        for name, metric in cell.metrics.items()
        if metric.headline
    )
    table = _table(("cell", "metric (↑ higher is better)", "value", "n", "change from none"), rows)
    return f"{table}\n\n{_escaped(ESTABLISHED)}" if "* |" in table else table


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)]
    return _capped(lines, _MOST_ROWS)


def _capped(lines: Sequence[str], most: int) -> str:
    more = f"\n\nAnd {len(lines) - most:,} more, in report.html." if len(lines) > most else ""
    return "\n".join(lines[:most]) + more


def _folded(title: str, body: str, shown: bool = False) -> str:
    return f"<details{' open' if shown else ''}><summary>{title}</summary>\n\n{body}\n\n</details>"


def _escaped(text: str) -> str:
    """Names come from users' files, so nothing in them may act as markup."""
    return re.sub(
        r"[\\`*\[\]<>|&~$#@!]|:(?=\S)|(?<=www)\.|(?<!\w)_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split())
    )


def _code_span(text: str) -> str:
    """A code span, inside which GitHub makes no link and mentions no one."""
    return "`" + " ".join(text.split()).replace("`", "'").replace("|", "¦") + "`"
