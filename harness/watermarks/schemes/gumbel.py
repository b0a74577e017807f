"""The Gumbel-max watermark (Aaronson, 2023), detected as in Li et al. (arXiv:2411.13868)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from inkshield.core import Decoding, NotApplicableError
from inkshield.core.defenses import Detection, Step, Tensor, defense
from inkshield.core.fingerprints import digest
from inkshield.core.keys import key_number
from inkshield.core.options import Positive
from inkshield.watermarks.grams import fresh_grams
from inkshield.watermarks.schemes.base import Watermark, Window, fresh_contexts
from inkshield.watermarks.tests import likelihood
from inkshield.watermarks.tests.base import Floats, Integers
from inkshield.watermarks.tests.evidence import Evidence
from inkshield.watermarks.tests.sums import ars_score

VLLM_WINDOW = 4


@defense("gumbel", version=1)
@dataclass(eq=False, repr=False)
class Gumbel(Watermark):
    """Samples with noise made from the key and the last few tokens. Over keys, nothing is distorted."""

    tests: ClassVar[Sequence[str]] = ("trgof", "ars", "log", "indicator", "opt", likelihood.NAME)
    per_token = False

    key: int | str | None = None
    window: Window = 5
    repeat_temperature: Positive | None = None
    """For the unmarked steps whose context was used before, as in the paper. It distorts the model."""
    double_randomized: bool = False
    """Draw in proportion to u^(1/p) rather than take the largest, so that one key gives many texts."""

    def check(self, decoding: Decoding) -> None:
        if decoding.greedy:
            raise NotApplicableError("Greedy decoding cannot carry a Gumbel mark. Set a temperature above 0.")

    def for_candidate(self, index: int) -> Self:
        """One key gives one completion, so each further candidate gets a key of its own."""
        if index == 0 or self.double_randomized or self.key is None:
            return self
        return self.with_key(int(digest("candidate", key_number(self.key), index)[:16], 16))

    def sample(self, step: Step) -> Tensor:
        from inkshield.engine.sampling import gumbel_max, own_seeds, uniforms

        fresh = fresh_contexts(step.rows, self.window)
        logits, seeds, marked = step.logits, own_seeds(step.rows), list(fresh)
        if self.repeat_temperature:
            logits = logits * (step.rows[0].decoding.temperature / self.repeat_temperature)
            logits[marked] = step.logits[marked]
        if marked and self.double_randomized:
            logits = logits.clone()
            keyed = uniforms(self.seeds(list(fresh.values())), logits)
            logits[marked] = keyed.log() / logits[marked].softmax(-1)
        elif marked:
            seeds[marked] = self.seeds(list(fresh.values()))
        return gumbel_max(logits, seeds)

    def pivots(self, token_ids: Sequence[int]) -> tuple[Integers, Floats]:
        """The positions that are scored, and their pivots. A context counts once, at its first use."""
        positions, grams = fresh_grams(token_ids, self.window, self.per_token)
        return positions, self.uniforms(grams).astype(np.float64)

    def evidence(self, token_ids: Sequence[int]) -> Evidence:
        positions, pivots = self.pivots(token_ids)
        return Evidence(positions, ars_score(pivots), np.ones_like(positions))

    def weigh(self, read: likelihood.Readings, alpha: float) -> Detection:
        return likelihood.pivot_test(self.uniforms(read.grams), read).at(alpha, read.n, too_short=not read.n)
