"""What an edit is."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from inkshield.core import Component, Context, Item
from inkshield.core.registry import Registry
from inkshield.watermarks.detector import Detector

Edited = str | list[int] | None
"""Text, which is tokenised afresh; token ids, which are scored as they are; or `None` for a failure."""

Extent = tuple[int, int]


@dataclass(frozen=True)
class Original:
    """A marked text, before any edit."""

    item: Item
    text: str
    token_ids: list[int]
    seed: int
    detector: Detector
    """Under the text's own key, for an editor who knows it."""
    unmarked: list[int]
    """The tokens of a text that a person wrote, if the run has one."""

    def random(self) -> np.random.Generator:
        """The same stream on every call, so that all fractions make the same choices."""
        return np.random.default_rng(self.seed)


class Edit(Component):
    """The base of all edits. Register one with `@inkshield.edit("name")`; its fields are its options."""

    _kind = "edit"

    graded: ClassVar[bool] = True
    """Whether it takes a fraction. If not, it is applied once and shown at fraction 1."""

    def apply(self, originals: Sequence[Original], fraction: float, context: Context) -> Sequence[Edited]:
        raise NotImplementedError


edit = Registry(Edit)


def share(fraction: float, count: int) -> int:
    return math.floor(fraction * count + 1e-9)  # 0.35 * 180 is just under 63


def replace_spans(text: str, replacements: Iterable[tuple[Extent, str]]) -> str:
    pieces, done = [], 0
    for (start, end), new in sorted(replacements):
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])
