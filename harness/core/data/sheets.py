"""Reads CSV, TSV and Excel files, whose header has to be found under any title."""

import csv
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from inkshield.core.data import limits
from inkshield.core.data.columns import CONTINUATION, Layout
from inkshield.core.data.files import lines_of, read_bytes, read_items_text
from inkshield.core.data.table import Row, Table, warn_left_out
from inkshield.core.errors import DataError

_MAX_TITLE_LINES = 10
_NO_DELIMITER = "\0"  # no text file that we read holds one
_QUOTING = 'Put a cell that holds a separator or a quote in "double quotes", and double each quote inside it.'


class _Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class _Header:
    line: _Line
    complete: bool
    matches: int
    distance: int
    title_lines: int

    @property
    def rank(self) -> tuple[int, ...]:
        # A title such as "Prompts" can pass for a header, so the better match goes before the earlier line.
        if self.complete:
            return 1, self.matches, -self.distance, -self.line.number, self.line.filled
        return 0, self.matches, self.line.filled  # the best line for the error message to list


def read_delimited(path: Path, layout: Layout) -> Table:
    """The separator is the one under which the wanted headers appear."""
    text = read_items_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))
    headers = {
        delimiter: header
        for delimiter in ",;\t|"
        if (header := _find_header(_split(path, text, delimiter, strict=False), layout))
    }
    if not headers:
        return Table(str(path), [], [])
    delimiter, header = max(headers.items(), key=lambda item: item[1].rank)
    number, names = header.line
    if len(names) == 1:
        delimiter = _NO_DELIMITER
    spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    lines = _split(path, text, delimiter, after=number, strict=True, skipinitialspace=spaced)
    return _table(f"{path}, line", header, lines)


def _split(path: Path, text: str, delimiter: str, after: int = 0, **dialect: Any) -> Iterator[_Line]:
    too_long = f"is over the limit of {limits.MAX_CELL_CHARACTERS:,} characters. Shorten it."
    number = after + 1

    def bounded(line: str) -> str:
        if len(line) > limits.MAX_CELL_CHARACTERS:
            raise DataError(f"{path}, line {number}: the line {too_long}")
        return line

    lines = map(bounded, itertools.islice(lines_of(text), after, None))
    reader = csv.reader(lines, delimiter=delimiter, **dialect)
    try:
        for cells in reader:
            yield _Line(number, cells)
            number = after + reader.line_num + 1
    except csv.Error as error:
        cause = f"a cell {too_long}" if "limit" in str(error) else f"a stray or unclosed quote. {_QUOTING}"
        raise DataError(f"{path}, line {number}: {cause}") from error


def read_workbook(path: Path, layout: Layout) -> Table:
    """The one visible sheet that has the wanted headers."""
    sheets = _sheets(path)
    headers = {title: header for title, lines in sheets.items() if (header := _find_header(lines, layout))}
    if not headers:
        return Table(str(path), [], [])
    if len(fitting := [title for title, header in headers.items() if header.complete]) > 1:
        raise DataError(f"{path}: the sheets {fitting} all have the columns needed. Hide all but one.")
    title, header = max(headers.items(), key=lambda item: item[1].rank)
    number, names = header.line
    # A note beside the table is harmless here. In a CSV file it could be the rest of an unquoted cell.
    lines = (_Line(line.number, line.cells[: len(names)]) for line in sheets[title][number:])
    return _table(f"{path}, sheet {title!r}, row", header, lines)


def _sheets(path: Path) -> dict[str, list[_Line]]:
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(content) as archive:
            limits.check_size(sum(member.file_size for member in archive.infolist()), path)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which we do not read
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: list(_sheet_lines(path, sheet)) for sheet in visible}
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(f"Cannot read {path} as a workbook ({error}). Save it again as .xlsx.") from error


def _sheet_lines(path: Path, sheet: Any) -> Iterator[_Line]:
    sheet.reset_dimensions()  # some programs write wrong ones, which would cut rows off
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        limits.check_rows(number, path)
        # _x000D_ is Excel's escape for the carriage return of a pasted line end.
        yield _Line(number, ["" if value is None else str(value).replace("_x000D_", "") for value in values])


def _find_header(lines: Iterable[_Line], layout: Layout) -> _Header | None:
    """The likeliest header among the first lines. Only narrower lines pass for a title above it."""
    candidates = []
    widest = 0
    filled = (line for line in lines if line.filled)
    for above, line in enumerate(itertools.islice(filled, _MAX_TITLE_LINES + 1)):
        if line.filled > widest or widest == 1:
            names = line.cells[: limits.MAX_COLUMNS]
            complete, matches = not layout.missing(names), len(layout.find(names))
            candidates.append(_Header(line, complete, matches, layout.distance(names), above))
        widest = max(widest, line.filled)
    return max(candidates, key=lambda header: header.rank, default=None)


def _table(place: str, header: _Header, lines: Iterable[_Line]) -> Table:
    where = f"{place} {header.line.number}"
    if len(header.line.cells) > limits.MAX_COLUMNS:
        raise DataError(f"{where} is over the limit of {limits.MAX_COLUMNS:,} columns. Remove some.")
    if header.complete and header.title_lines:
        warn_left_out(where, f"{header.title_lines} line(s) above this header, as a title")
    names = [cell.strip() for cell in header.line.cells]
    # Spaces around a cell are padding, unless they are the joint between a prefix and its continuation.
    verbatim = CONTINUATION.name in Layout([CONTINUATION], {}).find(names)

    def rows() -> Iterator[Row]:
        for number, cells in lines:
            trimmed = [cell.strip() for cell in cells]
            if any(trimmed[len(names) :]):
                raise DataError(
                    f"{place} {number}: {len(cells)} cells under {len(names)} headers. {_QUOTING}"
                )
            repeats_header = len(names) > 1 and trimmed == names
            if any(trimmed) and not repeats_header:
                yield Row(f"{place} {number}", dict(zip(names, cells if verbatim else trimmed, strict=False)))

    return Table(where, names, rows())
