"""The local judge's two models, each loaded when it is first used."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from inkshield.core.hub import ENTAILMENT, MINI_LM, snapshot
from inkshield.metrics.similarity import embed

if TYPE_CHECKING:
    from inkshield.judges.encoders import Classifier

_TOKENS_EMBEDDED = 128


class JudgeModels:
    @cached_property
    def _inference(self) -> "Classifier":
        from inkshield.judges.encoders import Classifier

        return Classifier(snapshot(ENTAILMENT), max_tokens=160)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return embed(snapshot(MINI_LM), texts, _TOKENS_EMBEDDED)

    def similarity(self, pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], float]:
        """The cosine between the meanings of the two texts of each pair."""
        if not pairs:
            return {}
        vectors = self.embed([text for pair in pairs for text in pair])
        return dict(zip(pairs, (vectors[::2] * vectors[1::2]).sum(1).tolist(), strict=True))

    def inference(self, pairs: Sequence[tuple[str, str]], label: str) -> dict[tuple[str, str], float]:
        """For each (premise, hypothesis), the chance of `label`: "entailment" or "contradiction"."""
        return dict(zip(pairs, self._inference(pairs)[label].tolist(), strict=True)) if pairs else {}
