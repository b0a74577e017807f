"""Several defenses applied together."""

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from inkshield.core.defenses import Defense, Detection
from inkshield.core.errors import ConfigError, NotApplicableError
from inkshield.core.generation import Decoding
from inkshield.core.protocols import Model

_ONE_AT_MOST: dict[str, Callable[..., Any]] = {
    "watermark": Defense.detect,
    "sampler": Defense.sample,
    "defense with a guide model": Defense.guide,
    "defense that chooses among candidates": Defense.choose,
}


@dataclass(frozen=True, eq=False)
class Stack:
    """Defenses in the order given. Every part acts at one point before any acts at the next."""

    parts: tuple[Defense, ...] = ()

    def __post_init__(self) -> None:
        for role, point in _ONE_AT_MOST.items():
            names = [type(part).__name__ for part in self.parts if part.overrides(point)]
            if len(names) > 1:
                raise ConfigError(
                    f"A stack holds at most one {role}, but this one has {' and '.join(names)}. "
                    "List them as separate defenses."
                )

    @classmethod
    def of(cls, defense: "Stack | Defense | Sequence[Defense] | None") -> "Stack":
        if isinstance(defense, Stack):
            return defense
        return cls((defense,) if isinstance(defense, Defense) else tuple(defense or ()))

    def check(self, decoding: Decoding) -> None:
        for part in self.parts:
            part.check(decoding)

    def with_key(self, key: int | str) -> "Stack":
        """Itself if no part has a key, so that its requests stay in one batch."""
        parts = tuple(part.with_key(key) for part in self.parts)
        for keyed, part in zip(parts, self.parts, strict=True):
            if keyed is not part:  # for its identity, wherever a defense of one's own keeps the key
                vars(keyed)["_keyed_with"] = key
        return self if all(map(operator.is_, parts, self.parts)) else Stack(parts)

    def weights(self, model: Model) -> Model:
        """The model to generate with."""
        return reduce(lambda inner, part: part.weights(inner), self.parts, model)

    @property
    def needs_weights(self) -> bool:
        """Whether it can act only on a model in this process."""
        points = (Defense.weights, Defense.edit_logits, Defense.sample)
        return any(part.needs_weights or part.overrides(*points) for part in self.parts)

    @cached_property
    def chooser(self) -> Defense:
        """The part that picks among candidates, or one that takes the only candidate."""
        return next((part for part in self.parts if part.overrides(Defense.choose)), Defense())

    @cached_property
    def candidates(self) -> list[tuple[Defense, ...]]:
        """For each candidate, the parts that act on its tokens. Nothing else is in its cache key."""
        inner = [part for part in self.parts if part.overrides(Defense.edit_logits, Defense.sample)]
        return [tuple(parts) for parts in self.chooser.candidates(inner)]

    @cached_property
    def watermarks(self) -> list[Defense]:
        """The watermark, once for each key that a returned text may carry."""
        drawn = [part for parts in self.candidates for part in parts if part.overrides(Defense.detect)]
        return list({id(part): part for part in drawn}.values()) or [
            part for part in self.parts if part.overrides(Defense.detect)
        ]

    def detect(self, texts: Sequence[Sequence[int]], alpha: float = 0.01, **options: Any) -> list[Detection]:
        """Test under every key in use, and correct the smallest p-value for having tried them all."""
        if not self.watermarks:
            raise NotApplicableError("There is no watermark to detect.")
        by_key = [mark.detect(texts, alpha, **options) for mark in self.watermarks]
        if len(by_key) == 1:
            return by_key[0]
        return [_best_of(found, alpha) for found in zip(*by_key, strict=True)]


def _best_of(found: Sequence[Detection], alpha: float) -> Detection:
    best = min(found, key=lambda detection: detection.pvalue)
    pvalue = -math.expm1(len(found) * math.log1p(-best.pvalue)) if best.pvalue < 1 else 1.0
    return dataclasses.replace(best, pvalue=pvalue, detected=pvalue <= alpha)
