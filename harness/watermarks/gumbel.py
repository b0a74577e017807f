"""The Gumbel-max watermark (Aaronson, 2023), detected as in Li et al. (arXiv:2411.13868)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inkshield.core.defense import Detection, Row, Step
from inkshield.core.errors import ConfigError, NotApplicableError, unknown
from inkshield.core.generation import Decoding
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

    def __post_init__(self) -> None:
        check_window(self.window, least=1)

    def check(self, decoding: Decoding) -> None:
        if decoding.greedy:
            raise NotApplicableError("Greedy decoding cannot carry a Gumbel mark. Set a temperature above 0.")

    def sample(self, step: Step) -> Tensor:
        from inkshield.engine.sampling import gumbel_max, own_seeds

        seeds = own_seeds(step.rows)
        fresh = {
            place: context for place, row in enumerate(step.rows) if (context := self._fresh_context(row))
        }
        if fresh:
            seeds[list(fresh)] = self.seeds(list(fresh.values()))
        return gumbel_max(step.logits, seeds)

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
