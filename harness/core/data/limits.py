"""Bounds on input, far above what an evaluation needs, so that a wrong file is refused quickly."""

from inkshield.core.errors import DataError

MAX_BYTES = 256 * 2**20
MAX_ROWS = 2_000_000
MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 5_000_000
MAX_NESTING = 64

_USE_A_PART = "Use a part of it."


def check_size(size: int, name: object, remedy: str = _USE_A_PART) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB, unpacked. {remedy}")


def check_length(text: str, name: object) -> None:
    if len(text) > MAX_CELL_CHARACTERS:
        raise DataError(f"{name} is over the limit of {MAX_CELL_CHARACTERS:,} characters. Shorten it.")


def check_rows(count: int, name: object, remedy: str = _USE_A_PART) -> None:
    if count > MAX_ROWS:
        raise DataError(f"{name} is over the limit of {MAX_ROWS:,} rows or lines. {remedy}")
