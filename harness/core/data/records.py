"""Loads any source as records with the wanted columns and stable ids."""

import dataclasses
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inkshield.core.cache import Cache
from inkshield.core.data import hub
from inkshield.core.data.cells import SourceRow, Table, cell_value, is_blank
from inkshield.core.data.chats import offers_tools, read_chat
from inkshield.core.data.columns import ID, MESSAGES, Column, Layout
from inkshield.core.data.files import TEXT_SUFFIXES, check_exists, format_of
from inkshield.core.data.objects import read_json
from inkshield.core.data.plain import read_folder, read_lines
from inkshield.core.data.sheets import read_delimited, read_workbook
from inkshield.core.errors import DataError
from inkshield.core.fingerprints import digest, source_digest
from inkshield.core.generation import Turn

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
    system: str | None = None
    history: tuple[Turn, ...] = ()
    """The turns of a conversation before its last user's turn, which is the prompt."""
    reply: str | None = None
    """What the assistant said after that, in a log."""
    last_role: str | None = None
    """Whose turn ends a list of turns: "user", "assistant", or "tool" for one that is only a tool's call."""
    reasoning: str = ""
    """What the turns of `reply` give as their reasoning."""
    bare: str | None = None
    """The prompt's own cell, without what other columns add. None for a list of turns."""

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name, default)


def load_records(
    source: str | Path,
    wanted: Sequence[Column],
    columns: Mapping[str, str] | None = None,
    cache: Cache | None = None,
    chats: bool = False,
) -> list[Record]:
    """Read a file, a folder of text files or "hf:NAME[:CONFIG[:SPLIT]]", in its own order.

    `columns` maps our names to the source's headers. Values are strings, or lists of strings for a
    `many` column; an optional column that is absent or blank is left out. Bad input raises `DataError`.
    Records from the hub are kept in `cache` (by default the user's), so a rerun needs no network.
    With `chats`, a prompt may be a conversation, or have further parts in other columns.
    """
    layout = Layout(wanted, columns or {}, chats)
    name = str(source)
    if not name.startswith(hub.PREFIX):
        return _records(name, _read(Path(name).expanduser(), layout), layout)
    if hub.is_local(name):
        return _records(name, hub.read_hub(name), layout)
    code = source_digest(sys.modules[__package__])
    stored = (cache or Cache()).value(
        ("hub records", name, list(wanted), dict(columns or {}), chats, code),
        lambda: [dataclasses.astuple(record) for record in _records(name, hub.read_hub(name), layout)],
    )
    records = (Record(*fields) for fields in stored)
    return [dataclasses.replace(each, history=tuple(map(Turn._make, each.history))) for each in records]


def _records(source: str, table: Table, layout: Layout) -> list[Record]:
    headers = layout.resolve(table.headers, table.where) if table.headers else {}
    parts = layout.parts(table.headers, table.where) if layout.asking in headers or layout.chats else {}
    if layout.chats:
        headers |= parts
    elif parts:
        left_out = ", ".join(map(repr, parts.values()))
        warnings.warn(f"{table.where}: left out {left_out}, as only the prompt is read here.", stacklevel=1)
    rows = [row for row in table.rows if not all(map(is_blank, row.cells.values()))]
    for column in layout.wanted.values():
        for other in layout.other_names(column, table.headers) if column.scattered else ():
            rows = _gathered(rows, column.name, headers[column.name], other)
    records = [_record(row, layout, headers) for row in rows]
    if layout.chats and (armed := [row for row in rows if offers_tools(row, headers, str(layout.asking))]):
        warnings.warn(
            f"{armed[0].where}: left out the 'tools' of {len(armed):,} of {len(rows):,} rows, "
            "as no tool is offered to a model.",
            stacklevel=1,
        )
    if not records:
        raise DataError(f"{source} is empty: it has no items. Add at least one.")
    return _with_unique_ids(records)


def _gathered(rows: list[SourceRow], name: str, header: str, other: str) -> list[SourceRow]:
    """With each cell of `other` moved to `header`, if no row has both."""
    rows = [row._replace(cells={header: None, **row.cells}) if other in row.cells else row for row in rows]
    filled = [row for row in rows if not is_blank(row.cells.get(other))]
    alone = [row for row in filled if is_blank(row.cells.get(header))]
    if not alone:
        return rows
    if len(alone) < len(filled):
        raise DataError(
            f"{alone[0].where} has {other!r} and no {header!r}, while other rows have both. "
            f'Say which to read with columns = {{{name} = "{header}"}}.'
        )
    return [
        row if is_blank(cell := row.cells.get(other)) else row._replace(cells={**row.cells, header: cell})
        for row in rows
    ]


def _read(path: Path, layout: Layout) -> Table:
    check_exists(path)
    if path.is_dir():
        return read_folder(path, layout)
    if format_of(path) not in _READERS:
        raise DataError(f"Cannot tell how to read {path}. Save it as one of: {', '.join(_READERS)}.")
    return _READERS[format_of(path)](path, layout)


def _record(row: SourceRow, layout: Layout, headers: Mapping[str, str]) -> Record:
    chat = read_chat(row, headers, str(layout.asking)) if layout.chats else None

    def read(column: Column) -> str | list[str] | None:
        if chat and column.asks:
            return chat.text
        header = headers.get(column.name, headers.get(MESSAGES.name) if column.asks else None)
        if header is None:
            return None
        where = f"{row.where}: column {header!r}"
        value = cell_value(row.cells.get(header), column, where)
        if value is None and column.required and not (chat and column is layout.first):
            raise DataError(f"{where} is blank. Fill it in, or remove the row.")
        return "" if value is None and column.keeps_blank and header in row.cells else value

    values = {name: value for name, column in layout.wanted.items() if (value := read(column)) is not None}
    given = read(ID)
    record = Record(str(given or "").strip(), values, row.where, *(chat[1:] if chat else ()))
    item = values.get(layout.first.name, chat and chat.text)
    return record if given else dataclasses.replace(record, id=_short_hash(item, record))


def _with_unique_ids(records: list[Record]) -> list[Record]:
    """Rows that share an id are told apart by content, which no reordering changes, and copies by a count."""
    uses = Counter(record.id for record in records)
    taken = {name for name, count in uses.items() if count == 1}
    copies: Counter[str] = Counter()
    unique = []
    for record in records:
        if uses[record.id] > 1:
            name = stem = f"{record.id}-{_short_hash(record.values, record)}"
            while name in taken:
                copies[stem] += 1
                name = f"{stem}-{copies[stem] + 1}"
            taken.add(name)
            record = dataclasses.replace(record, id=name)
        unique.append(record)
    return unique


def _short_hash(value: object, record: Record) -> str:
    earlier = (record.system, record.history) if record.system or record.history else ()
    return digest(value, *earlier)[:12]
