"""The Gumbel-max watermark (Aaronson, 2023), detected as in Li et al. (arXiv:2411.13868)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from inkshield.core.defense import Detection, Row, Step
from inkshield.core.errors import ConfigError, NotApplicableError, unknown
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Decoding
from inkshield.core.keys import key_number
from inkshield.core.registry import defense
from inkshield.watermarks.goodness_of_fit import trgof
from inkshield.watermarks.keyed import Watermark, check_window, verdict
from inkshield.watermarks.sum_tests import ars

if TYPE_CHECKING:
    from torch import Tensor

_TESTS: dict[str, Any] = {"trgof": trgof, "ars": ars}


@defense("gumbel")
@dataclass(eq=False, repr=False)
class Gumbel(Watermark):
    """Samples with noise made from the key and the last few tokens. Over keys, nothing is distorted."""

    key: int | str | None = None
    window: int = 5
    double_randomized: bool = False

    def __post_init__(self) -> None:
        check_window(self.window, least=1)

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

        seeds = own_seeds(step.rows)
        fresh = {
            place: context for place, row in enumerate(step.rows) if (context := self._fresh_context(row))
        }
        logits, places = step.logits, list(fresh)
        if fresh and self.double_randomized:
            logits = logits.clone()
            keyed = uniforms(self.seeds(list(fresh.values())), logits)
            logits[places] = keyed.log() / logits[places].softmax(-1)
        elif fresh:
            seeds[places] = self.seeds(list(fresh.values()))
        return gumbel_max(logits, seeds)

    def _fresh_context(self, row: Row) -> tuple[int, ...] | None:
        """The same context would draw the same noise again and make the text loop, so it is used once."""
        context, used = tuple(row.last(self.window)), row.state.setdefault("gumbel contexts", set())
        if len(context) < self.window or context in used:
            return None
        used.add(context)
        return context

    def detect(
        self, texts: Sequence[Sequence[int]], alpha: float = 0.01, test: str = "trgof", **options: Any
    ) -> list[Detection]:
        if test not in _TESTS:
            raise ConfigError(unknown("test", test, _TESTS))
        pivots = [self.uniforms(text, self.window, per_token=False) for text in texts]
        return [verdict(_TESTS[test](each, **options), len(each), alpha) for each in pivots]
