"""The Gumbel-max watermark (Aaronson, 2023), detected as in Li et al. (arXiv:2411.13868)."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from inkshield.core.defense import Detection, Step
from inkshield.core.errors import NotApplicableError
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Decoding
from inkshield.core.keys import key_number
from inkshield.core.options import require
from inkshield.core.registry import defense
from inkshield.watermarks import likelihood
from inkshield.watermarks.evidence import Evidence
from inkshield.watermarks.goodness_of_fit import trgof
from inkshield.watermarks.keyed import (
    Finding,
    Texts,
    Watermark,
    check_options,
    check_window,
    fresh_contexts,
    fresh_grams,
)
from inkshield.watermarks.result import Floats, Integers, TestResult
from inkshield.watermarks.sum_tests import ars, ars_score, indicator, log_test, opt

if TYPE_CHECKING:
    from torch import Tensor

VLLM_WINDOW = 4

_PIVOT_TESTS: dict[str, Callable[..., TestResult]] = {
    "trgof": trgof,
    "ars": ars,
    "log": log_test,
    "indicator": indicator,
    "opt": opt,
}
_SURELY_ENOUGH = 128  # pivots; even a test of coin flips reaches 1e-38 with so many


@defense("gumbel")
@dataclass(eq=False, repr=False)
class Gumbel(Watermark):
    """Samples with noise made from the key and the last few tokens. Over keys, nothing is distorted."""

    tests = (*_PIVOT_TESTS, likelihood.NAME)

    key: int | str | None = None
    window: int = 5
    repeat_temperature: float | None = None
    """For the unmarked steps whose context was used before, as in the paper. It distorts the model."""
    double_randomized: bool = False
    """Draw in proportion to u^(1/p) rather than take the largest, so that one key gives many texts."""

    def __post_init__(self) -> None:
        check_window(self.window, least=1)
        if self.repeat_temperature is not None:
            require(self, "repeat_temperature", 0 < self.repeat_temperature < math.inf, "above 0")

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
        positions, grams = fresh_grams(token_ids, self.window, per_token=False)
        return positions, self.uniforms(grams).astype(np.float64)

    def evidence(self, token_ids: Sequence[int]) -> Evidence:
        positions, pivots = self.pivots(token_ids)
        return Evidence(positions, ars_score(pivots), np.ones_like(positions))

    def detect(
        self, texts: Texts, alpha: float = 0.01, test: str = "trgof", **options: Any
    ) -> list[Detection]:
        """`options` are those of the test, such as `s=1.5`, or `model=` and `temperature=` for likelihood."""
        self.check_test(test, alpha)
        if test == likelihood.NAME:
            check_options(test, options, likelihood.readings)
            return [
                Finding.of(likelihood.pivot_test(self.uniforms(each.grams), each), each.n, alpha, not each.n)
                for each in likelihood.readings(texts, window=self.window, per_token=False, **options)
            ]
        run = _PIVOT_TESTS[test]
        check_options(test, options, run)
        pivots = (self.pivots(text)[1] for text in texts)
        return [
            Finding.of(run(each, **options), len(each), alpha, _too_few(len(each), alpha, run, options))
            for each in pivots
        ]


def _too_few(n: int, alpha: float, run: Callable[..., TestResult], options: Mapping[str, Any]) -> bool:
    """Whether even the largest pivots would not be detected."""
    if options.get("rule") == "drop":  # it ignores the largest, and just below them has no least p-value
        return n < 2
    return n < _SURELY_ENOUGH and run(np.ones(n), **options).pvalue > alpha
