"""What the schemes with a secret key have in common."""

import copy
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from annotated_types import Interval
from numpy.typing import ArrayLike, NDArray

from inkshield.core import Defense, Detection, Row, philox
from inkshield.core.errors import ConfigError, located, unknown
from inkshield.core.keys import KEY_VARIABLE, key_number
from inkshield.watermarks.tests.base import Integers, Texts, check_alpha, detection_test

Window = Annotated[int, Interval(ge=1, le=64)]
MOST_MARKS_AT_ONCE = 512
"""The rows of the largest default batch. With fewer tables kept, every step would build them all again."""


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

    def seeds(self, contexts: ArrayLike) -> Integers:
        return philox.seeds(key_number(self.secret), contexts)

    def uniforms(self, grams: Integers) -> NDArray[np.float32]:
        """The keyed value of each row's last token, given the tokens before it."""
        return philox.uniforms_at(self.seeds(grams[:, :-1]), np.ascontiguousarray(grams[:, -1]))

    def detect(self, texts: Texts, alpha: float = 0.01, test: str = "", **options: Any) -> list[Detection]:
        """`test` is one of `tests`, by default the first. `options` are its own, such as `s=1.5`."""
        check_alpha(alpha)
        test = test or next(iter(self.tests), "")
        if test not in self.tests:
            raise ConfigError(f"{type(self).__name__}: {unknown('test', test, self.tests)}")
        with located(f"The test {test}"):
            return detection_test.recipe(test, options).build().run(self, texts, alpha)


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
