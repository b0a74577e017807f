"""The green-list watermark of Kirchenbauer et al. (arXiv:2301.10226)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from inkshield.core.defenses import Detection, Step, Tensor, defense
from inkshield.core.options import NonNegative, Probability
from inkshield.watermarks.grams import fresh_grams
from inkshield.watermarks.schemes.base import Watermark, Window
from inkshield.watermarks.tests import likelihood
from inkshield.watermarks.tests.evidence import Evidence


@defense("kgw", version=1)
@dataclass(eq=False, repr=False)
class KGW(Watermark):
    """Adds `delta` to the logits of a keyed share `gamma` of the vocabulary, before temperature."""

    tests = ("binomial", likelihood.NAME)
    per_token = True

    key: int | str | None = None
    gamma: Probability = 0.25
    delta: NonNegative = 2.0
    window: Window | Literal[0] = 4
    """0 gives one green list for the whole text: the Unigram scheme."""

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
        positions, grams = fresh_grams(token_ids, self.window, self.per_token)
        green = self.uniforms(grams) < self.gamma
        return Evidence(positions, green.astype(np.float64), np.ones_like(positions), self.gamma)

    def weigh(self, read: likelihood.Readings, alpha: float) -> Detection:
        result = likelihood.green_test(self.uniforms(read.grams) < self.gamma, read, self.gamma, self.delta)
        return result.at(alpha, read.n, too_short=self.gamma ** len(read.grams) > alpha)
