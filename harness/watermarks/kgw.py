"""The green-list watermark of Kirchenbauer et al. (arXiv:2301.10226)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from inkshield.core.defense import Detection, Step
from inkshield.core.options import require
from inkshield.core.registry import defense
from inkshield.watermarks import likelihood
from inkshield.watermarks.evidence import Evidence
from inkshield.watermarks.keyed import Finding, Texts, Watermark, check_options, check_window, fresh_grams

if TYPE_CHECKING:
    from torch import Tensor


@defense("kgw")
@dataclass(eq=False, repr=False)
class KGW(Watermark):
    """Adds `delta` to the logits of a keyed share `gamma` of the vocabulary, before temperature."""

    tests = ("binomial", likelihood.NAME)

    key: int | str | None = None
    gamma: float = 0.25
    delta: float = 2.0
    window: int = 4
    """0 gives one green list for the whole text: the Unigram scheme."""

    def __post_init__(self) -> None:
        check_window(self.window, least=0)
        require(self, "gamma", 0 < self.gamma < 1, "between 0 and 1")
        require(self, "delta", 0 <= self.delta < math.inf, "0 or more")

    def edit_logits(self, step: Step) -> Tensor:
        from inkshield.engine.sampling import uniforms

        # Only a prompt shorter than the window needs the padding, and those tokens are never scored.
        contexts = [
            [0] * (self.window - len(last)) + last for last in (row.last(self.window) for row in step.rows)
        ]
        green = uniforms(self.seeds(contexts), step.logits).lt_(self.gamma)
        return step.logits.add(green, alpha=self.delta)

    def evidence(self, token_ids: Sequence[int]) -> Evidence:
        """Whether each token is green. A pair of context and token counts once."""
        positions, grams = fresh_grams(token_ids, self.window, per_token=True)
        green = self.uniforms(grams) < self.gamma
        return Evidence(positions, green.astype(np.float64), np.ones_like(positions), self.gamma)

    def detect(
        self, texts: Texts, alpha: float = 0.01, test: str = "binomial", **options: Any
    ) -> list[Detection]:
        """The likelihood test takes `model=` and `temperature=`."""
        self.check_test(test, alpha)
        if test != likelihood.NAME:
            check_options(test, options)
            return [Finding.of_counts(self.evidence(text), alpha) for text in texts]
        check_options(test, options, likelihood.readings)
        return [
            Finding.of(
                likelihood.green_test(self.uniforms(each.grams) < self.gamma, each, self.gamma, self.delta),
                each.n,
                alpha,
                self.gamma ** len(each.grams) > alpha,
            )
            for each in likelihood.readings(texts, window=self.window, per_token=True, **options)
        ]
