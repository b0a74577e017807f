"""`inkshield report`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from inkshield.core.errors import ConfigError, unknown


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
