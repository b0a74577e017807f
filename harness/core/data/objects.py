"""Reads JSON and JSON Lines. Exporters use either suffix for either, so the content decides."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inkshield.core.data import limits
from inkshield.core.data.cells import Number, SourceRow, Table
from inkshield.core.data.chats import is_turns
from inkshield.core.data.columns import MESSAGES, Layout
from inkshield.core.data.files import read_unfenced
from inkshield.core.errors import DataError

_VISIBLE = re.compile(r"\S")
_ARRAY_NAMES = ("data", "items", "rows", "records", "examples")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):  # `json` would keep only the last
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return found


# Numbers keep their spelling, and NaN is how Python writes an empty cell.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)


def read_json(path: Path, layout: Layout) -> Table:
    items = list(_values(path, read_unfenced(path)))
    whole = len(items) == 1 and not (layout.chats and _is_one_chat(items[0][1]))
    if whole and isinstance(array := _unwrapped(items[0][1], layout, path), list):
        limits.check_rows(len(array), path)
        items = [(f"{path}, item {number}", item) for number, item in enumerate(array, 1)]
    rows = []
    for where, given in items:
        item = {MESSAGES.name: given} if layout.chats and is_turns(given) else given
        if not isinstance(item, dict | str | None):
            raise DataError(f"{where}: an item must be an object or a string, not a {type(item).__name__}.")
        if item is not None:
            rows.append(SourceRow(where, item if isinstance(item, dict) else {layout.bare_header: item}))
    return Table(str(path), list(dict.fromkeys(key for row in rows for key in row.cells)), rows)


def _is_one_chat(value: Any) -> bool:
    """Its array holds turns, which are not items."""
    cells = value.values() if isinstance(value, dict) else [value]
    return any(is_turns(cell) and {"content", "value"} & _keys(cell) for cell in cells)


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
            _keys(value)
        except ValueError as error:
            raise DataError(f"{where}: invalid JSON ({error}).") from error
        except RecursionError:
            raise DataError(f"{where}: nested past the limit of {limits.MAX_NESTING} levels.") from None
        yield where, value


def _keys(value: Any, depth: int = 0) -> set[str]:
    """The keys at any depth, which is where the limit on nesting is checked."""
    if not isinstance(value, list | dict):
        return set()
    if depth == limits.MAX_NESTING:
        raise RecursionError
    keys, children = (set(value), value.values()) if isinstance(value, dict) else (set(), value)
    for child in children:
        keys |= _keys(child, depth + 1)
    return keys


def _unwrapped(value: Any, layout: Layout, path: Path) -> Any:
    """The array of items in an object, or else the value as it is."""
    if not isinstance(value, dict):
        return value
    arrays = [key for key, child in value.items() if isinstance(child, list)]
    holders = [key for key, child in value.items() if layout.first_in([key, *_keys(child)])]
    # A schema names fields, such as `text`, and holds no item.
    holders = [key for key in holders if key in arrays or not key.lower().endswith("schema")]
    if len(holders) == 1 and holders[0] not in arrays and layout.first_in(holders):
        return value  # one item, whose arrays are cells
    if holders and not any(isinstance(value[key], list | dict) for key in holders):
        return value  # one item, whose prompt has several parts
    if len(places := list(dict.fromkeys(arrays + holders))) > 1:
        raise DataError(f"{path} has several arrays or places for items, {places}. Put all in one array.")
    for key in arrays:
        # Strings under any other name may be one item's answers or tags.
        if holders or len(value) == 1 or key.lower() in _ARRAY_NAMES or _keys(value[key]):
            return value[key]
    return value
