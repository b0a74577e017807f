"""Reading and writing reports."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from inkshield.core import Cache, ConfigError, DataError
from inkshield.reports.html import render_html
from inkshield.reports.markdown import render_markdown
from inkshield.reports.schema import SCHEMA, CellResult, Report

_LARGEST_GIB = 2
_REMEDY = "Give the report.json of a run."


def read_report(path: Path) -> Report:
    if path.is_file() and path.stat().st_size > _LARGEST_GIB * 2**30:
        raise DataError(f"{path} is over {_LARGEST_GIB} GiB, the limit for a report. Split the run.")
    try:
        data = from_json(path.read_text(encoding="utf-8-sig"), allow_inf_nan=False)
    except OSError as error:
        raise DataError(f"Cannot read the report {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON in UTF-8: {error}. {_REMEDY}") from None
    schema = data.get("schema") if isinstance(data, dict) else None
    if isinstance(schema, int) and schema > SCHEMA:
        raise DataError(
            f"{path} has report schema {schema}, and this inkshield reads up to {SCHEMA}. Upgrade inkshield."
        )
    try:
        report = Report.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "top level"
        raise DataError(f"{path} is not a report of inkshield ({where}: {first['msg']}). {_REMEDY}") from None
    for cell, written in zip(report.cells, data["cells"], strict=True):
        if flaw := next(_flaws(cell, written), None):
            raise DataError(f"{path} was edited or is damaged: in {cell.name}, {flaw}. Make it again.")
    return report


def _flaws(cell: CellResult, written: Mapping[str, Any]) -> Iterator[str]:
    if written.get("identities") and written.get("settings", cell.settings) != cell.settings:
        yield "`settings` disagree with `identities`"
    if cell.status == "ok" and not cell.metrics and any(item.scores for item in cell.items):
        yield "the metrics are gone"
    for scores in (each for item in cell.items for each in (item.scores, *item.extra_scores)):
        for name, score in scores.items():
            bounds = cell.metrics[name].bounds if name in cell.metrics else None
            if bounds and score is not None and not bounds[0] <= score <= bounds[1]:
                yield f"a score of {name} is {score:g}, outside its range of {bounds[0]:g} to {bounds[1]:g}"


def write_reports(
    report: Report, folder: Path, cache: Cache | None = None, keep: Path | None = None
) -> list[Path]:
    """Write `report.json`, `.md` and `.html`: into `folder/compared` rather than over the file `keep`."""
    if keep and (folder / "report.json").exists() and keep.samefile(folder / "report.json"):
        folder /= "compared"
    return [
        write_whole(folder / "report.json", report.model_dump_json(indent=1)),
        write_whole(folder / "report.md", render_markdown(report)),
        write_whole(folder / "report.html", render_html(report, cache)),
    ]


def write_whole(path: Path, text: str) -> Path:
    """Write the file completely or not at all, so that an earlier one survives a failure."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8")
            return draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Choose another place or free some space."
        ) from None
