"""Reads CSV, TSV and Excel files. A line that could be an item is never left out as a title."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from inkshield.core.data import limits
from inkshield.core.data.cells import UNCALCULATED, SourceRow, Table
from inkshield.core.data.columns import CONTINUATION, Layout, MissingColumnError
from inkshield.core.data.files import read_bytes, read_unfenced
from inkshield.core.errors import DataError

_MAX_TITLE_LINES = 10
_NO_DELIMITER = "\0"  # no text file that we read holds one
_QUOTING = 'Put a cell that holds a separator or a quote in "double quotes", and double each quote inside it.'


class _SheetLine(NamedTuple):
    number: int
    cells: list[str]
    delimiter: str = _NO_DELIMITER

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_phrase(self) -> bool:
        """One cell, or prose, in which a space follows each comma."""
        return sum(bool(cell[:1].strip()) for cell in self.cells) <= 1


def read_delimited(path: Path, layout: Layout) -> Table:
    """The separator is the one under which the wanted headers appear."""
    text = re.sub(r"\Asep=.\n", "\n", read_unfenced(path))  # a hint for Excel
    lines = re.findall(r".+\n?|\n", text)  # `str.splitlines` would also cut at a form feed or U+2028
    for number, line in enumerate(lines, 1):
        limits.check_length(line, f"{path}, line {number}")
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))
    splits: list[_SheetLine] = []
    for delimiter in "|\t;,":  # of two equal splits, the later is kept
        split = _split(path, lines, delimiter)
        splits += _top(line for line in split if lines[line.number - 1].strip(",;| \t\n"))
    splits.sort(key=lambda line: (len(layout.find(line.cells)), line.filled, len(line.cells)))
    top = sorted({line.number: line for line in splits}.values())  # the best split of each line
    if not top:
        return Table(str(path), [], [])
    header = _header(f"{path}, line", top, layout)
    delimiter = header.delimiter if len(header.cells) > 1 else _NO_DELIMITER
    spaced = len(header.cells) > 1 and all(name.startswith(" ") for name in header.cells[1:])
    body = _split(path, lines, delimiter, header.number - 1, strict=True, skipinitialspace=spaced)
    return _table(f"{path}, line", body)


def _split(
    path: Path, lines: list[str], delimiter: str, skip: int = 0, **dialect: Any
) -> Iterator[_SheetLine]:
    reader = csv.reader(lines[skip:], delimiter=delimiter, **dialect)
    while (start := skip + reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            where, cells = f"{path}, line {start + 1}", lines[start : skip + reader.line_num]
            limits.check_length("".join(cells), where)
            # In one column, a line such as `"Hamlet" is by whom?` can only be an item, as typed.
            if delimiter != _NO_DELIMITER or len(cells) > 1 or not re.match(r'"[^"]+"\s*\S', cells[0]):
                raise DataError(f"{where}: a stray or unclosed quote. {_QUOTING}") from error
        yield _SheetLine(start + 1, cells, delimiter)


def read_workbook(path: Path, layout: Layout) -> Table:
    """The one visible sheet that has the wanted headers."""
    sheets = _sheets(path)
    tops = {title: top for title, lines in sheets.items() if (top := _top(lines))}
    if not tops:
        return Table(str(path), [], [])
    fitting = [title for title, top in tops.items() if any(layout.fits(line.cells) for line in top)]
    if len(fitting) > 1:
        raise DataError(f"{path}: the sheets {fitting} all have the columns needed. Hide all but one.")
    title = fitting[0] if fitting else max(tops, key=lambda title: len(sheets[title]))
    place = f"{path}, sheet {title!r}, row"
    return _table(place, iter(sheets[title][_header(place, tops[title], layout).number - 1 :]))


def _sheets(path: Path) -> dict[str, list[_SheetLine]]:
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(content) as archive:
            limits.check_size(sum(member.file_size for member in archive.infolist()), path)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which we do not read
            values = openpyxl.load_workbook(content, read_only=True, data_only=True)
            formulas = openpyxl.load_workbook(content, read_only=True)
            titles = [sheet.title for sheet in values.worksheets if sheet.sheet_state == "visible"]
            return {title: list(_sheet_lines(path, values[title], formulas[title])) for title in titles}
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(f"Cannot read {path} as a workbook ({error}). Save it again as .xlsx.") from error


def _sheet_lines(path: Path, values: Any, formulas: Any) -> Iterator[_SheetLine]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs write wrong ones, which would cut rows off
    for number, (stored, typed) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
        limits.check_rows(number, path)
        yield _SheetLine(number, list(map(_cell_text, stored, typed)))


def _cell_text(stored: Any, typed: Any) -> str:
    if stored.value is None:  # a formula that gave empty text has the type "str"
        return UNCALCULATED if typed.data_type == "f" and stored.data_type != "str" else ""
    return str(stored.value).replace("_x000D_", "")  # Excel's escape for a pasted carriage return


def _top(lines: Iterable[_SheetLine]) -> list[_SheetLine]:
    """The lines among which the header is sought."""
    top = itertools.islice((line for line in lines if line.filled), _MAX_TITLE_LINES + 1)
    return [line._replace(cells=line.cells[: limits.MAX_COLUMNS]) for line in top]


def _header(place: str, top: Sequence[_SheetLine], layout: Layout) -> _SheetLine:
    """The first line with the wanted headers, unless it is a title, such as "Prompts", above a better one."""
    fitting = [line for line in top if layout.fits(line.cells)]
    if not fitting:  # the best line for the error message to list
        return max(top, key=lambda line: (len(layout.find(line.cells)), not line.is_phrase))
    first = fitting[0]
    # Further down one column, a word such as "Question" is an item.
    rivals = (
        line for line in fitting if line.filled > first.filled or (first.filled == 1 and line in top[:2])
    )
    found = layout.find(first.cells)
    header = next((line for line in rivals if layout.find(line.cells + first.cells) != found), first)
    if not (above := top[: top.index(header)]):
        return header
    # Lines of several cells look like items, unless an empty row sets them off from a wider, certain header.
    set_off = above[-1].number < header.number - 1 and len(layout.find(header.cells)) > 1
    titles = all(line.is_phrase or (set_off and line.filled < header.filled) for line in above)
    if titles and not header.is_phrase and first not in above[:-1]:
        warnings.warn(f"{place} {header.number}: left out {len(above)} line(s) as a title.", stacklevel=1)
        return header
    doubt = f"If the header is on line {header.number}, remove the lines above it, which could be items."
    if first is header:
        raise MissingColumnError(f"{place} {top[0].number}: {layout.explain(top[0].cells)} {doubt}")
    raise DataError(f"{place} {first.number} may be a title. {doubt} If not, name the headers in `columns`.")


def _table(place: str, lines: Iterator[_SheetLine]) -> Table:
    """`lines` start with the header."""
    header = next(lines)
    where = f"{place} {header.number}"
    if len(header.cells) > limits.MAX_COLUMNS:
        raise DataError(f"{where} is over the limit of {limits.MAX_COLUMNS:,} columns. Remove some.")
    names = [cell.strip() for cell in header.cells]
    if UNCALCULATED in names:
        raise DataError(f"{where} holds a formula with no stored value. Type the headers as text.")
    while names and not names[-1]:  # what stands under no header may be the rest of the cell before it
        names.pop()
    # Spaces around a cell are padding, unless they are the joint between a prefix and its continuation.
    verbatim = Layout([CONTINUATION], {}).first_in(names)

    def rows() -> Iterator[SourceRow]:
        for number, cells, delimiter in lines:
            where, trimmed = f"{place} {number}", [cell.strip() for cell in cells]
            if any(trimmed[len(names) :]):
                remedy = "Give each column a header. " + (_QUOTING if delimiter != _NO_DELIMITER else "")
                raise DataError(f"{where}: {len(cells)} cells under {len(names)} headers. {remedy}".strip())
            if len(names) == 1 or trimmed[: len(names)] != names:  # joined files repeat their header
                yield SourceRow(where, dict(zip(names, cells if verbatim else trimmed, strict=False)))

    return Table(where, names, rows())
