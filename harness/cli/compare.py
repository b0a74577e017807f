"""`inkshield compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from inkshield.reports.schema import Report

_EXIT_CODES = {"passed": 0, "failed": 1}
_CANNOT_COMPARE = 2


def compare(
    baseline: Annotated[Path, typer.Argument(help="The saved report.")],
    new: Annotated[
        Path, typer.Argument(help="The report to judge. The gates are those of its run's config.")
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Also write the gated reports into this folder.")
    ] = None,
) -> None:
    """Gate one report against another, with no model. Exits 0 (passed), 1 (failed) or 2 (cannot compare)."""
    from inkshield.reports.files import read_report, write_reports
    from inkshield.reports.gate import regated

    report = regated(read_report(new), baseline)
    code = conclude(report)
    for path in write_reports(report, out, keep=baseline) if out else ():
        print(f"Report: {path}")
    raise typer.Exit(code)


def conclude(report: "Report") -> int:
    """Print the verdict, if there is one, and return its exit code."""
    from inkshield.reports.terminal import failures, gate_summary

    if report.verdict is None:
        return 0
    print("\n".join(filter(None, [failures(report.gates), gate_summary(report.verdict, report.gates)])))
    return _EXIT_CODES.get(report.verdict.status, _CANNOT_COMPARE)
