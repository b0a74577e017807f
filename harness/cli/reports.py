"""The commands on saved reports. None needs a model."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inkshield.core.errors import ConfigError, unknown

if TYPE_CHECKING:
    from inkshield.reports.schema import Report

_EXIT_CODES = {"passed": 0, "inconclusive": 0, "failed": 1}
_CANNOT_COMPARE = 2


def report(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="A run's report.json, or lm-eval's results for our tasks.")
    ],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The file to write: .html, .md, .csv, .tex or .json.")
    ],
    share: Annotated[
        bool, typer.Option("--share", help="Keep only names, numbers and fingerprints: no text.")
    ] = False,
) -> None:
    """Render a saved report in the format of the output's suffix. Needs no model."""
    from inkshield.adapter.results import is_lm_eval_output, report_from_lm_eval
    from inkshield.reports.files import read_report, write_whole
    from inkshield.reports.html import render_html
    from inkshield.reports.markdown import render_markdown
    from inkshield.reports.schema import Report
    from inkshield.reports.sharing import shared
    from inkshield.reports.tables import render_csv, render_latex

    formats: dict[str, Callable[[Report], str]] = {
        ".html": render_html,
        ".md": render_markdown,
        ".csv": render_csv,
        ".tex": render_latex,
        ".json": lambda read: read.model_dump_json(indent=1),
    }
    if (render := formats.get(out.suffix.lower())) is None:
        raise ConfigError(f"Cannot write {out}. {unknown('format', out.suffix, formats)}")
    if out.resolve() == source.resolve():
        raise ConfigError(f"Writing {out} would replace the report that is being read. Give another name.")
    read = report_from_lm_eval(source) if is_lm_eval_output(source) else read_report(source)
    typer.echo(f"Wrote {write_whole(out, render(shared(read) if share else read))}")


def compare(
    baseline: Annotated[Path, typer.Argument(help="The saved report.")],
    new: Annotated[
        Path, typer.Argument(help="The report to judge. The gates are those of its run's config.")
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Also write the gated reports into this folder.")
    ] = None,
) -> None:
    """Gate one report against another, with no model. Exits 1 if it fails, or 2 if it cannot compare."""
    from inkshield.reports.files import read_report, write_reports
    from inkshield.reports.gate import regated

    report = regated(read_report(new), baseline)
    code = _conclude(report)
    for path in write_reports(report, out, keep=baseline) if out else ():
        print(f"Report: {path}")
    raise typer.Exit(code)


def _conclude(report: "Report") -> int:
    """Print the verdict, if there is one, and return its exit code."""
    from inkshield.reports.terminal import failures, gate_summary

    if report.verdict is None:
        return 0
    print("\n".join(filter(None, [failures(report.gates), gate_summary(report.verdict, report.gates)])))
    return _EXIT_CODES.get(report.verdict.status, _CANNOT_COMPARE)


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
    raise typer.Exit(_conclude(report) or int(any(cell.status == "failed" for cell in report.cells)))


def schema() -> None:
    """Print the JSON Schema of report.json."""
    from inkshield.reports.schema import Report

    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(json.dumps(dialect | Report.model_json_schema(mode="serialization"), indent=2))
