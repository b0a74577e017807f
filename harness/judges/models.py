"""The local judge's two models, each loaded when it is first used."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from inkshield.core.hub import Snapshot, snapshot

if TYPE_CHECKING:
    from inkshield.judges.encoders import Classifier, Embedder

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
ENTAILMENT = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"


class Models:
    @cached_property
    def snapshots(self) -> dict[str, Snapshot]:
        return {name: snapshot(name) for name in (EMBEDDER, ENTAILMENT)}

    @cached_property
    def embed(self) -> "Embedder":
        from inkshield.judges.encoders import Embedder

        return Embedder(self.snapshots[EMBEDDER])

    @cached_property
    def _inference(self) -> "Classifier":
        from inkshield.judges.encoders import Classifier

        return Classifier(self.snapshots[ENTAILMENT], max_tokens=160)

    def similarity(self, pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], float]:
        """The cosine between the meanings of the two texts of each pair."""
        if not pairs:
            return {}
        vectors = self.embed([text for pair in pairs for text in pair])
        return dict(zip(pairs, (vectors[::2] * vectors[1::2]).sum(1).tolist(), strict=True))

    def inference(self, pairs: Sequence[tuple[str, str]], label: str) -> dict[tuple[str, str], float]:
        """For each (premise, hypothesis), the chance of `label`: "entailment" or "contradiction"."""
        return dict(zip(pairs, self._inference(pairs)[label].tolist(), strict=True)) if pairs else {}
