"""Reads JSON and JSON Lines. Exporters use either suffix for either, so the content decides."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inkshield.core.data import limits
from inkshield.core.data.columns import Layout
from inkshield.core.data.files import read_items_text
from inkshield.core.data.table import Row, Table
from inkshield.core.errors import DataError

# Numbers keep their spelling, and NaN is how Python writes an empty cell.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda name: None if name == "NaN" else name, strict=False
)
_VISIBLE = re.compile(r"\S")


def read_json(path: Path, layout: Layout) -> Table:
    items = list(_values(path, read_items_text(path)))
    if len(items) == 1 and (array := _array_in(items[0][1], layout, path)) is not None:
        limits.check_rows(len(array), path)
        items = [(f"{path}, item {number}", item) for number, item in enumerate(array, 1)]
    rows = [Row(where, _cells(item, layout, where)) for where, item in items if item is not None]
    return Table(str(path), list(dict.fromkeys(key for row in rows for key in row.cells)), rows)


def _values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Each top-level value, with its place."""
    line, start, end, count = 1, 0, 0, 0
    while following := _VISIBLE.search(text, end):
        line += text.count("\n", start, following.start())
        start, count = following.start(), count + 1
        limits.check_rows(count, path)
        where = f"{path}, line {line}"
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            within = f" in the value that starts on line {line}" if error.lineno != line else ""
            raise DataError(
                f"{path}, line {error.lineno}, column {error.colno}: invalid JSON{within} ({error.msg})."
            ) from error
        except RecursionError:
            raise _too_deep(where) from None
        _check_nesting(value, where)
        yield where, value


def _check_nesting(value: Any, where: str) -> None:
    level = [value]
    for _ in range(limits.MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, list | dict)]
        if not containers:
            return
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise _too_deep(where)


def _too_deep(where: str) -> DataError:
    return DataError(f"{where}: the JSON is nested deeper than the limit of {limits.MAX_NESTING} levels.")


def _array_in(value: Any, layout: Layout, path: Path) -> list[Any] | None:
    """The items of a file that holds one value, or None if that value is itself the only item."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    arrays = {key: item for key, item in value.items() if isinstance(item, list)}
    first = layout.find(list(value)).get(layout.first.name)
    if not arrays or (first is not None and first not in arrays):
        return None
    if len(arrays) > 1:
        raise DataError(
            f"{path} holds several arrays, {list(arrays)}. Keep one, with an object for each item."
        )
    return next(iter(arrays.values()))


def _cells(item: Any, layout: Layout, where: str) -> dict[str, Any]:
    if isinstance(item, str):
        return {layout.bare_header: item}
    if not isinstance(item, dict):
        raise DataError(f"{where}: an item must be an object or a string, not a {type(item).__name__}.")
    return item
