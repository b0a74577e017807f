"""The green-list watermark of Kirchenbauer et al. (arXiv:2301.10226)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inkshield.core.defense import Detection, Step
from inkshield.core.errors import ConfigError
from inkshield.core.registry import defense
from inkshield.watermarks.keyed import Watermark, check_window, verdict
from inkshield.watermarks.sum_tests import binomial_test

if TYPE_CHECKING:
    from torch import Tensor


@defense("kgw")
@dataclass(eq=False, repr=False)
class KGW(Watermark):
    """Adds `delta` to the logits of a keyed share `gamma` of the vocabulary, before temperature."""

    key: int | str | None = None
    gamma: float = 0.25
    delta: float = 2.0
    window: int = 4

    def __post_init__(self) -> None:
        check_window(self.window, least=0)
        if not 0 < self.gamma < 1:
            raise ConfigError(f"gamma must be between 0 and 1, got {self.gamma}.")
        if not 0 <= self.delta < math.inf:
            raise ConfigError(f"delta must be 0 or more, got {self.delta}.")

    def edit_logits(self, step: Step) -> Tensor:
        from inkshield.engine.sampling import uniforms

        # Only a prompt shorter than the window needs the padding, and those tokens are never scored.
        contexts = [
            [0] * (self.window - len(last)) + last for last in (row.last(self.window) for row in step.rows)
        ]
        green = uniforms(self.seeds(contexts), step.logits).lt_(self.gamma)
        return step.logits.add(green, alpha=self.delta)

    def detect(self, texts: Sequence[Sequence[int]], alpha: float = 0.01, **options: Any) -> list[Detection]:
        greens = [self.uniforms(text, self.window, per_token=True) < self.gamma for text in texts]
        return [
            verdict(binomial_test(int(g.sum()), len(g), self.gamma, **options), len(g), alpha) for g in greens
        ]
