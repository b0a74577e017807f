"""What every reader returns, and how a cell of it becomes text or a list of texts."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from inkshield.core.data import limits
from inkshield.core.data.columns import REFERENCE, Column
from inkshield.core.errors import DataError

UNCALCULATED = "\0formula"  # stands for a formula with no stored value; no workbook holds a null

_QUOTED_LIST = re.compile(r"""\[\s*+(["'].*|[-\d.,\s]*)\]""", re.DOTALL)
_FORMULA_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#ERROR!"}
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class Number(str):
    """A number in JSON, as it was spelled."""


class SourceRow(NamedTuple):
    where: str
    cells: Mapping[str, object]


class Table(NamedTuple):
    """Rows under the source's own headers. `where` is the place of the headers."""

    where: str
    headers: Sequence[str]
    rows: Iterable[SourceRow]


def is_blank(cell: object) -> bool:
    if isinstance(cell, float):
        return math.isnan(cell)
    return cell is None or cell == [] or (isinstance(cell, str) and not cell.strip())


def cell_value(cell: object, column: Column, where: str) -> str | list[str] | None:
    """The cell as `column` wants it, or None if it is blank."""
    if is_blank(cell):
        return None
    if isinstance(cell, dict | list) and column.objects != "refuse":
        return as_text(_json(cell), where) if column.objects == "json" else None
    if column.many:
        return _texts(cell if isinstance(cell, list) else _split(as_text(cell, where), where), where) or None
    if isinstance(cell, list) and column.name == REFERENCE.name:
        return "; ".join(_texts(cell, where)) or None
    return as_text(cell, where)


def _json(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: {_json(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_json, value))}]"
    return value if isinstance(value, Number) else json.dumps(value, default=str)


def _texts(parts: list[object], where: str) -> list[str]:
    return [as_text(part, where).strip() for part in parts if not is_blank(part)]


def _split(text: str, where: str) -> list[object]:
    if not _QUOTED_LIST.fullmatch(text.strip()):
        return list(text.split(";"))
    try:
        return list(json.loads(text, parse_int=str, parse_float=str))
    except (ValueError, RecursionError):
        raise DataError(f'{where} holds a list that is not JSON. Write ["one", "two"] or one; two.') from None


def as_text(cell: object, where: str) -> str:
    if isinstance(cell, list | dict | bytes):
        raise DataError(f"{where} holds a {type(cell).__name__} where text is needed. Use a column of text.")
    text = json.dumps(cell) if isinstance(cell, bool) else str(cell)
    limits.check_length(text, where)
    if text == UNCALCULATED:
        raise DataError(f"{where} holds a formula with no stored value. Open the workbook and save it again.")
    if text in _FORMULA_ERRORS:
        raise DataError(f"{where} holds {text}: a spreadsheet took it for a formula. Enter it again as text.")
    if not text.isascii() and (half := _HALF_CHARACTER.search(text)):
        raise DataError(
            f"{where} holds {half[0]!a}, half of a character, which no tokenizer takes. Remove it."
        )
    return text
