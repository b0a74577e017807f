"""What the schemes with a secret key have in common."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from inkshield.core import philox
from inkshield.core.defense import Defense, Detection, Row
from inkshield.core.errors import ConfigError, DataError, unknown
from inkshield.core.keys import KEY_VARIABLE, key_fingerprint, key_number
from inkshield.core.options import parameters
from inkshield.watermarks.evidence import Evidence
from inkshield.watermarks.result import Integers, TestResult

MOST_WINDOW = 64
MOST_MARKS_AT_ONCE = 512
"""The rows of the largest default batch. With fewer tables kept, every step would build them all again."""

Texts = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Finding(Detection):
    """A detection that also says whether it could have come out otherwise."""

    too_short: bool
    """No text with so few scored tokens could reach alpha, so "not detected" says nothing."""

    @classmethod
    def of(cls, result: TestResult, n: int, alpha: float, too_short: bool, **more: Any) -> Self:
        return cls(result.pvalue, result.statistic, n, result.pvalue <= alpha, too_short, **more)

    @classmethod
    def of_counts(cls, evidence: Evidence, alpha: float, **more: Any) -> Self:
        """The exact binomial test. Its statistic is the number of successes."""
        result = TestResult(float(evidence.scores.sum()), evidence.pvalue)
        too_short = (evidence.rate or 0.0) ** int(evidence.trials.sum()) > alpha
        return cls.of(result, len(evidence.positions), alpha, too_short, **more)


class Watermark(Defense):
    """A defense with a secret key. A run supplies the key; from Python, pass your own."""

    key: int | str | None
    tests: ClassVar[Sequence[str]] = ()
    """The names that `detect` takes as `test`, the default first."""

    @property
    def secret(self) -> int | str:
        if self.key is None:
            raise ConfigError(
                f"{type(self).__name__} needs a key. Pass key=..., for instance from {KEY_VARIABLE}."
            )
        return self.key

    def with_key(self, key: int | str) -> Self:
        keyed = copy.copy(self)
        keyed.key = key
        return keyed

    def for_candidate(self, index: int) -> Self:
        """The mark under which to draw one of several candidates for the same prompt."""
        return self

    def settings(self) -> Mapping[str, Any]:
        return {**super().settings(), "key": key_fingerprint(self.secret)}

    def __repr__(self) -> str:
        shown = {name: value for name, value in super().settings().items() if name != "key"}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def seeds(self, contexts: ArrayLike) -> Integers:
        return philox.seeds(key_number(self.secret), contexts)

    def uniforms(self, grams: Integers) -> NDArray[np.float32]:
        """The keyed value of each row's last token, given the tokens before it."""
        return philox.uniforms_at(self.seeds(grams[:, :-1]), np.ascontiguousarray(grams[:, -1]))

    def check_test(self, test: str, alpha: float) -> None:
        check_alpha(alpha)
        if test not in self.tests:
            raise ConfigError(f"{type(self).__name__}: {unknown('test', test, self.tests)}")


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ConfigError(f"alpha must be between 0 and 1, got {alpha}.")


def check_options(test: str, options: Mapping[str, Any], function: Callable[..., Any] | None = None) -> None:
    """Refuse what is not an option of `function`, that is, a parameter with a default."""
    declared = parameters(function) if function and options else {}
    known = {name: each for name, each in declared.items() if each.default is not each.empty}
    for name, value in options.items():
        if name not in known:
            raise ConfigError(f"The test {test}: {unknown('option', name, known)}")
        if isinstance(value, str) and not isinstance(known[name].default, str):
            raise ConfigError(f"The test {test}: {name} cannot be a string, got {value!r}.")


def check_window(window: int, least: int) -> None:
    if not least <= window <= MOST_WINDOW:
        raise ConfigError(f"window must be from {least} to {MOST_WINDOW}, got {window}.")


def fresh_contexts(rows: Sequence[Row], window: int) -> dict[int, tuple[int, ...]]:
    """By place, the contexts that their rows use for the first time.

    A context that came again would draw the same noise again, and the text would loop.
    """
    fresh = {}
    for place, row in enumerate(rows):
        context, used = tuple(row.last(window)), row.state.setdefault("marked contexts", set())
        if len(context) == window and context not in used:
            used.add(context)
            fresh[place] = context
    return fresh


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
