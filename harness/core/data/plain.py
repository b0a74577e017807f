"""Reads plain text: one item a line, or one item a file."""

import warnings
from pathlib import Path

from inkshield.core.data import limits
from inkshield.core.data.cells import SourceRow, Table
from inkshield.core.data.columns import ID, Layout
from inkshield.core.data.files import FENCED, read_text, text_files
from inkshield.core.data.sheets import read_delimited
from inkshield.core.errors import DataError


def read_lines(path: Path, layout: Layout) -> Table:
    text = read_text(path)
    limits.check_rows(text.count("\n"), path)
    if FENCED.fullmatch(text):
        raise DataError(f"{path} starts and ends with a code fence, which would be two items. Remove it.")
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if lines and layout.first_in(top := lines[0][1].split("\t")):
        if len(top) > 1 and any("\t" in line for _, line in lines[1:]):
            return read_delimited(path, layout)  # spreadsheets save tab-separated tables as .txt
        if len(top) > 1 or layout.first.name not in layout.chosen:
            raise DataError(
                f"{path}, line {lines[0][0]} may be a header or an item. If it is an item, move it down. "
                "If not, remove it, or save the file as .csv."
            )
        del lines[0]
    rows = (SourceRow(f"{path}, line {number}", {layout.bare_header: line}) for number, line in lines)
    return Table(str(path), [layout.bare_header], rows)


def read_folder(folder: Path, layout: Layout) -> Table:
    texts, others = text_files(folder)
    if not texts:
        raise DataError(f'{folder} holds no .txt or .md file. Name a file, or a data set as "hf:{folder}".')
    if others:
        left_out = f"{len(others)} hidden or non-text files, such as {others[0].name}"
        warnings.warn(f"{folder}: left out {left_out}.", stacklevel=1)
    rows, size = [], 0
    for path in texts:
        text = read_text(path).strip()
        size += len(text)
        limits.check_size(size, folder)
        cells = {ID.name: path.relative_to(folder).as_posix(), layout.bare_header: text}
        rows.append(SourceRow(str(path), cells))
    return Table(str(folder), [ID.name, layout.bare_header], rows)
