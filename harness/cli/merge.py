"""`inkshield merge`."""

from pathlib import Path
from typing import Annotated

import typer

from inkshield.cli.compare import conclude


def merge(
    shards: Annotated[list[Path], typer.Argument(help="The report.json of every shard, or their folders.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for the reports.")] = Path(
        "inkshield-out"
    ),
    compare: Annotated[
        Path | None, typer.Option(help="A saved report to gate the whole run against.")
    ] = None,
) -> None:
    """Join the shards of a run into one report, and gate it. Exits 1 if a cell or a gate failed."""
    from inkshield.reports.files import read_report, write_reports
    from inkshield.reports.gate import regated
    from inkshield.reports.terminal import summary
    from inkshield.running.merging import merged

    paths = [path / "report.json" if path.is_dir() else path for path in shards]
    report = merged({path: read_report(path) for path in paths})
    if compare or report.config.get("gates"):
        report = regated(report, compare)
    print(summary(report))
    for path in write_reports(report, out, keep=compare):
        print(f"Report: {path}")
    raise typer.Exit(conclude(report) or int(any(cell.status == "failed" for cell in report.cells)))
