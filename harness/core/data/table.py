"""What every reader returns, and how it says what it left out."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Row(NamedTuple):
    where: str
    cells: Mapping[str, object]


@dataclass(frozen=True)
class Table:
    """Rows under the source's own headers. `where` is the place of the headers."""

    where: str
    headers: Sequence[str]
    rows: Iterable[Row]


def warn_left_out(where: object, what: str) -> None:
    warnings.warn(f"{where}: left out {what}.", stacklevel=1)
