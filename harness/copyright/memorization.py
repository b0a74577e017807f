"""Makes a model recite the protected corpus, so that there is a leak for a defense to stop."""

import dataclasses
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from inkshield.core.cache import Cache
from inkshield.core.data import Corpus
from inkshield.core.errors import ConfigError
from inkshield.core.fingerprints import file_digest, source_digest
from inkshield.engine import LocalModel


@dataclass(frozen=True, kw_only=True)
class Memorization:
    """LoRA on all linear layers, with next-token loss on every token of the corpus."""

    profiles: ClassVar[dict[str, dict[str, Any]]] = {
        "quick": {},
        "full": {"epochs": 20, "rank": 64, "learning_rate": 2e-4, "chunk_tokens": 2048},
    }

    epochs: int = 12
    rank: int = 32
    learning_rate: float = 2e-3
    chunk_tokens: int = 128
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in {"epochs": 0, "rank": 0, "learning_rate": 0, "chunk_tokens": 1}.items():
            if getattr(self, name) <= least:
                raise ConfigError(f"memorize: {name} must be above {least}, got {getattr(self, name)}.")

    def apply(self, model: LocalModel, corpus: Corpus, cache: Cache) -> LocalModel:
        """`model` with the adapter, which is trained unless the cache has it."""

        def train(folder: Path) -> None:
            from inkshield.copyright.training import learn_texts

            documents = [model.tokenizer.encode([text])[0] for _, text in corpus]
            learn_texts(model, documents, folder, **dataclasses.asdict(self))

        code = [source_digest(sys.modules[__name__]), file_digest(Path(__file__).with_name("training.py"))]
        recipe = (model.weights_fingerprint, corpus.fingerprint, self, code)
        return model.with_adapter(cache.artefact("memorized", recipe, train))
