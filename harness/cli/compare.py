"""`inkshield compare`."""

from pathlib import Path
from typing import Annotated

import typer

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
    from inkshield.reports.files import write_reports
    from inkshield.reports.gate import gated
    from inkshield.reports.terminal import failures, gate_summary

    report = gated(baseline, new)
    assert report.verdict is not None
    print("\n".join(filter(None, [failures(report.gates), gate_summary(report.verdict, report.gates)])))
    if out:
        for path in write_reports(report, out, keep=baseline):
            print(f"Report: {path}")
    raise typer.Exit(_EXIT_CODES.get(report.verdict.status, _CANNOT_COMPARE))
