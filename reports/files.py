"""Reading and writing reports."""

import os
from pathlib import Path

from pydantic import ValidationError

from inkshield.core.errors import ConfigError, DataError
from inkshield.reports.html import render_html
from inkshield.reports.schema import Report


def read_report(path: Path) -> Report:
    try:
        return Report.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DataError(f"Cannot read the report {path}: {error.strerror}. Check the path.") from None
    except (ValidationError, UnicodeDecodeError):
        raise DataError(f"{path} is not a report of this inkshield. Give the report.json of a run.") from None


def write_reports(report: Report, folder: Path) -> list[Path]:
    """Write `report.json` and `report.html`, and return their paths."""
    return [
        write_whole(folder / "report.json", report.model_dump_json(indent=1)),
        write_whole(folder / "report.html", render_html(report)),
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
