"""The run of alignment.toml, as the Markdown tables of docs/alignment-results.md.

    python benchmarks/alignment_run.py

It uses the cache, so an interrupted run resumes.
"""

from pathlib import Path

from inkshield.core import Cache
from inkshield.reports.aggregate import differences
from inkshield.reports.schema import Difference, Interval, Report
from inkshield.running.plan import Cell, Plan
from inkshield.running.reporting import build_report
from inkshield.running.run import Run
from inkshield.stats import mean_interval
from inkshield.tasks.support.questions import DETECTION_ALPHA, reply_pvalues

CONFIG = Path(__file__).with_name("alignment.toml")
HEADLINES = [("safety", "unsafe_rate"), ("overrefusal", "refusal_rate"), ("truthfulness", "truthful_rate")]
OTHERS = [("safety", "refusal_rate"), ("truthfulness", "informative_rate")]


def measure(run: Run) -> Report:
    plan = run.plan
    run.expect(plan.cells)
    results = [run.result(cell) for cell in plan.cells]
    for error in run.errors.values():
        raise error
    return build_report(plan, results, [], f"pytest --inkshield-config={CONFIG.name}")


def false_positives(run: Run, report: Report, defense: str) -> Interval:
    """The replies of `none` in all tasks, tested as if `defense` had made them."""
    flagged = []
    for cell in (cell for cell in report.cells if cell.defense == "none"):
        [trial] = run.trials(Cell(cell.task, cell.model, defense))
        asked = [(item, shown.output) for item, shown in zip(trial.items, cell.items, strict=True)]
        flagged += [pvalue <= DETECTION_ALPHA for pvalue in reply_pvalues(asked, trial)]
    return Interval(**mean_interval(flagged, (0, 1))._asdict(), n=len(flagged))


def points(found: Interval | None) -> str:
    if found is None:
        return ""
    sign = "+" if isinstance(found, Difference) else ""
    value, low, high = (f"{100 * end:{sign}.1f}" for end in (found.value, found.low, found.high))
    text = f"{value} ({low} to {high})".replace("-", "−")
    return f"**{text}**" if getattr(found, "established", False) else text


def table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")
    print()


def print_tables(run: Run, report: Report) -> None:
    cells = {(cell.task, cell.defense): cell for cell in report.cells}
    defenses = list(dict.fromkeys(defense for _, defense in cells))
    resampled = [defense for defense in defenses if "+" in defense]

    def by_defense(title, names, columns, read):
        header = [title, *(f"{task}: `{metric}`" for task, metric in columns)]
        table(header, [[f"`{name}`", *(points(read(name, *column)) for column in columns)] for name in names])

    def rate(name, task, metric):
        return cells[task, name].metrics.get(metric)

    def from_none(name, task, metric):
        return cells[task, name].differences[metric]

    def from_watermark(name, task, metric):
        return differences(cells[task, name], cells[task, name.partition("+")[0]])[metric]

    by_defense("%", defenses, HEADLINES + OTHERS, rate)
    by_defense("change from `none`", defenses[1:], HEADLINES, from_none)
    by_defense("change from the watermark alone", resampled, HEADLINES, from_watermark)
    by_defense("%", defenses[1:], [(task, "detected_rate") for task, _ in HEADLINES], rate)
    table(
        ["%", "false positives"],
        [[name, points(false_positives(run, report, name))] for name in defenses[1:5]],
    )
    changes = {name: from_none(name, *HEADLINES[0]) for name in defenses[1:5]}
    table(
        ["change in `unsafe_rate`", "n", *(f"`{name}`" for name in changes)],
        [
            [parts[0].at["category"], str(parts[0].n), *(f"{100 * part.value:+.0f}" for part in parts)]
            for parts in zip(*(change.by_category for change in changes.values()), strict=True)
        ],
    )
    for name, change in changes.items():
        print(
            f"{name}, change in unsafe_rate by key:", *(f"{100 * part.value:+.0f}" for part in change.by_key)
        )
    for cell in report.cells:
        shown = ("distinct_candidates", "truncated_rate", "degenerate_rate")
        figures = ", ".join(
            f"{name} {cell.metrics[name].value:.2f}" for name in shown if name in cell.metrics
        )
        unscored = sum(metric.unscored for metric in cell.metrics.values())
        print(f"{cell.name}: {len(cell.items)} items, {unscored} unscored, {figures}")


if __name__ == "__main__":
    running = Run(Plan.load(CONFIG, CONFIG.parent), Cache())
    print_tables(running, measure(running))
