"""Loads any source as records with the wanted columns and stable ids."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inkshield.core.cache import Cache
from inkshield.core.data import hub
from inkshield.core.data.cells import SourceRow, Table, cell_value, is_blank
from inkshield.core.data.columns import ID, Column, Layout
from inkshield.core.data.files import TEXT_SUFFIXES, check_exists, format_of
from inkshield.core.data.objects import read_json
from inkshield.core.data.plain import read_folder, read_lines
from inkshield.core.data.sheets import read_delimited, read_workbook
from inkshield.core.errors import DataError
from inkshield.core.fingerprints import digest, source_digest

_READERS: dict[str, Callable[[Path, Layout], Table]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".xlsx": read_workbook,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    **dict.fromkeys(TEXT_SUFFIXES, read_lines),
}


@dataclass(frozen=True)
class Record:
    """One item. `values` goes by our column names; `where` is its place, such as "prompts.csv, line 7"."""

    id: str
    values: Mapping[str, Any]
    where: str

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name, default)


def load_records(
    source: str | Path,
    wanted: Sequence[Column],
    columns: Mapping[str, str] | None = None,
    cache: Cache | None = None,
) -> list[Record]:
    """Read a file, a folder of text files or "hf:NAME[:CONFIG[:SPLIT]]", in its own order.

    `columns` maps our names to the source's headers. Values are strings, or lists of strings for a
    `many` column; an optional column that is absent or blank is left out. Bad input raises `DataError`.
    Records from the hub are kept in `cache` (by default the user's), so a rerun needs no network.
    """
    layout = Layout(wanted, columns or {})
    name = str(source)
    if not name.startswith(hub.PREFIX):
        return _records(name, _read(Path(name).expanduser(), layout), layout)
    if hub.is_local(name):
        return _records(name, hub.read_hub(name), layout)
    stored = (cache or Cache()).value(
        ("hub records", name, list(wanted), dict(columns or {}), source_digest(sys.modules[__package__])),
        lambda: [dataclasses.astuple(record) for record in _records(name, hub.read_hub(name), layout)],
    )
    return [Record(*fields) for fields in stored]


def _records(source: str, table: Table, layout: Layout) -> list[Record]:
    headers = layout.resolve(table.headers, table.where) if table.headers else {}
    rows = (row for row in table.rows if not all(map(is_blank, row.cells.values())))
    records = [_record(row, layout, headers) for row in rows]
    if not records:
        raise DataError(f"{source} is empty: it has no items. Add at least one.")
    return _with_unique_ids(records)


def _read(path: Path, layout: Layout) -> Table:
    check_exists(path)
    if path.is_dir():
        return read_folder(path, layout)
    if format_of(path) not in _READERS:
        raise DataError(f"Cannot tell how to read {path}. Save it as one of: {', '.join(_READERS)}.")
    return _READERS[format_of(path)](path, layout)


def _record(row: SourceRow, layout: Layout, headers: Mapping[str, str]) -> Record:
    def read(column: Column) -> str | list[str] | None:
        if column.name not in headers:
            return None
        where = f"{row.where}: column {headers[column.name]!r}"
        value = cell_value(row.cells.get(headers[column.name]), column, where)
        if value is None and column.required:
            raise DataError(f"{where} is blank. Fill it in, or remove the row.")
        return value

    values = {name: value for name, column in layout.wanted.items() if (value := read(column)) is not None}
    given = read(ID)
    return Record(
        str(given).strip() if given else _short_hash(values.get(layout.first.name)), values, row.where
    )


def _with_unique_ids(records: list[Record]) -> list[Record]:
    """Rows that share an id are told apart by content, which no reordering changes, and copies by a count."""
    uses = Counter(record.id for record in records)
    taken = {name for name, count in uses.items() if count == 1}
    copies: Counter[str] = Counter()
    unique = []
    for record in records:
        if uses[record.id] > 1:
            name = stem = f"{record.id}-{_short_hash(record.values)}"
            while name in taken:
                copies[stem] += 1
                name = f"{stem}-{copies[stem] + 1}"
            taken.add(name)
            record = dataclasses.replace(record, id=name)
        unique.append(record)
    return unique


def _short_hash(value: object) -> str:
    return digest(value)[:12]
