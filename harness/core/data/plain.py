"""Reads plain text: one item a line, or one item a file."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from inkshield.core.data import limits
from inkshield.core.data.columns import ID, Layout
from inkshield.core.data.files import lines_of, read_items_text, read_text, text_files
from inkshield.core.data.sheets import read_delimited
from inkshield.core.data.table import Row, Table, warn_left_out
from inkshield.core.errors import DataError


def read_lines(path: Path, layout: Layout) -> Table:
    text = read_items_text(path)
    top = text.lstrip().partition("\n")[0].split("\t")
    has_header = layout.first.name in layout.find(top)
    if has_header and len(top) > 1:  # spreadsheets save tab-separated tables as .txt
        return read_delimited(path, layout)
    if has_header:
        warn_left_out(path, f"the first line, {top[0]!r}, as a header")

    def rows() -> Iterator[Row]:
        for number, line in enumerate(lines_of(text), 1):
            if line.strip():
                yield Row(f"{path}, line {number}", {layout.bare_header: line.strip()})

    return Table(str(path), [layout.bare_header], itertools.islice(rows(), int(has_header), None))


def read_folder(folder: Path, layout: Layout) -> Table:
    texts, others = text_files(folder)
    if not texts:
        raise DataError(f'{folder} holds no .txt or .md file. Name a file, or a data set as "hf:{folder}".')
    if others:
        warn_left_out(folder, f"{len(others)} hidden or non-text files, such as {others[0].name}")

    def rows() -> Iterator[Row]:
        size = 0
        for path in texts:
            text = read_text(path).strip()
            size += len(text)
            limits.check_size(size, folder)
            yield Row(str(path), {ID.name: path.relative_to(folder).as_posix(), layout.bare_header: text})

    return Table(str(folder), [ID.name, layout.bare_header], rows())
