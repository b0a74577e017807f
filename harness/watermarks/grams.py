"""The contexts of a text that bring fresh randomness. Only those are evidence."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from inkshield.core import DataError
from inkshield.watermarks.tests.base import Integers


def as_ids(text: Sequence[int]) -> Integers:
    ids = np.asarray(text)
    if ids.ndim != 1 or (ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0)):
        raise DataError(
            "Detection takes a list of texts, each a list of token ids: model.tokenizer.encode(texts)."
        )
    return ids.astype(np.int64, copy=False)


def fresh_grams(text: Sequence[int], window: int, per_token: bool) -> tuple[Integers, Integers]:
    """The positions that bring fresh randomness, and for each a row of its context and its token.

    Fresh means a new context, or with `per_token` a new pair of context and token.
    """
    return _fresh_grams(as_ids(text), window, window + per_token)


@njit(cache=True, nogil=True)
def _fresh_grams(ids: Integers, window: int, compared: int) -> tuple[Integers, Integers]:
    grams = np.empty((max(len(ids) - window, 0), window + 1), np.int64)
    for row in range(len(grams)):
        for column in range(window + 1):
            grams[row, column] = ids[row + column]
    first = first_rows(grams, compared)
    return first + window, grams[first]


@njit(cache=True, nogil=True)
def first_rows(rows: Integers, compared: int) -> Integers:
    """The indices of the rows whose first `compared` values no earlier row has."""
    size = 4
    while size < 2 * len(rows):
        size *= 2
    table, first, count = np.full(size, -1), np.empty(len(rows), np.int64), 0
    for row in range(len(rows)):
        mixed = 0
        for column in range(compared):
            mixed = (mixed + rows[row, column] + 1) * 0x2545F4914F6CDD1D
            mixed ^= mixed >> 32
        slot = mixed & (size - 1)
        while table[slot] >= 0 and not _same(rows, table[slot], row, compared):
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot] = first[count] = row
            count += 1
    return first[:count]


@njit(cache=True, inline="always")
def _same(rows: Integers, one: int, other: int, compared: int) -> bool:
    column = 0
    while column < compared and rows[one, column] == rows[other, column]:
        column += 1
    return column == compared
