"""What the schemes with a keyed function of the last few tokens have in common."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from inkshield.core import philox
from inkshield.core.defense import Defense, Detection
from inkshield.core.errors import ConfigError
from inkshield.core.keys import KEY_VARIABLE, key_fingerprint, key_number
from inkshield.watermarks.result import TestResult

MOST_WINDOW = 64


class Watermark(Defense):
    """A defense with a secret key. A run supplies the key; from Python, pass your own."""

    key: int | str | None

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

    def seeds(self, contexts: Sequence[Sequence[int]] | NDArray[np.int64]) -> NDArray[np.int64]:
        return philox.seeds(key_number(self.secret), contexts)

    def uniforms(self, token_ids: Sequence[int], window: int, per_token: bool) -> NDArray[np.float32]:
        """u at each position that brings fresh randomness: a new context, or a new (context, token)."""
        if len(token_ids) <= window:
            return np.empty(0, np.float32)
        grams = np.lib.stride_tricks.sliding_window_view(np.asarray(token_ids, np.int64), window + 1)
        first = np.sort(np.unique(grams if per_token else grams[:, :-1], axis=0, return_index=True)[1])
        return philox.uniforms_at(self.seeds(grams[first, :-1]), grams[first, -1])


def check_window(window: int, least: int) -> None:
    if not least <= window <= MOST_WINDOW:
        raise ConfigError(f"window must be from {least} to {MOST_WINDOW}, got {window}.")


def verdict(result: TestResult, n: int, alpha: float) -> Detection:
    if not 0 < alpha < 1:
        raise ConfigError(f"alpha must be between 0 and 1, got {alpha}.")
    return Detection(result.pvalue, result.statistic, n, result.pvalue <= alpha)
