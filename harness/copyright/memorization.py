"""Makes a model recite the protected corpus, so that there is a leak for a defense to stop."""

import dataclasses
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Interval

from inkshield.copyright.training import Training
from inkshield.core import Cache, Model, Prompt
from inkshield.core.data import Corpus
from inkshield.engine import LocalModel, local


@dataclass(kw_only=True, eq=False)
class Memorization(Training):
    """Next-token training on every token of the corpus. The defaults are CopyShield's."""

    profiles: ClassVar[dict[str, dict[str, Any]]] = {
        "quick": {
            "epochs": 8,
            "rank": 32,
            "learning_rate": 1e-3,
            "batch": 1,
            "dropout": 0.0,
            "chunk_tokens": 96,
        },
        "full": {},
    }

    chunk_tokens: Annotated[int, Interval(ge=8)] = 2048

    def apply(self, model: Model, corpus: Corpus, cache: Cache) -> "MemorizedModel":
        """`model` once it has learnt the corpus."""
        trained, record = self.teach(local(model), corpus, cache)
        return MemorizedModel(trained, local(model), dataclasses.asdict(self) | record)

    def teach(self, model: LocalModel, corpus: Corpus, cache: Cache) -> tuple[LocalModel, dict[str, Any]]:
        def train(folder: Path) -> None:
            from inkshield.copyright.trainer import learn_texts

            start = model.tokenizer.prompt_ids(Prompt("", chat=False))  # the start token, if prompts get one
            size = min(self.chunk_tokens, model.context_length) - len(start)
            model.release()
            documents = [model.tokenizer.encode([text])[0] for _, text in corpus]
            chance = random.Random(self.seed)
            epochs = [
                [start + chunk for ids in documents for chunk in chunks(ids, size, chance)]
                for _ in range(self.epochs)
            ]
            learn_texts(model, epochs, self, folder)

        return self.trained("memorized", model, (corpus.fingerprint, self.chunk_tokens), train, cache)


def chunks(ids: Sequence[int], size: int, chance: random.Random) -> Iterator[list[int]]:
    """Pieces of at most `size` tokens that predict every token but the first once.

    The cuts fall at new places each time, so that recall does not hang on a token's position in its piece.
    """
    last, stride = len(ids) - 1, size - 1
    first = stride if last <= stride else chance.randint(size // 2, stride)
    cuts = [0, *range(first, last, stride), last]
    if len(cuts) > 2 and last - cuts[-2] < size // 4:  # a scrap would weigh as much as a whole piece
        cuts[-2] = (cuts[-3] + last) // 2
    return (list(ids[start : end + 1]) for start, end in itertools.pairwise(cuts) if end > start)


class MemorizedModel(LocalModel):
    """A model that learnt the corpus in this run. `original` is the same model before it did."""

    def __init__(self, trained: LocalModel, original: LocalModel, record: dict[str, Any]) -> None:
        vars(self).update(vars(trained))
        self.original, self._record = original, record

    def _about(self) -> dict[str, Any]:
        return super()._about() | {"memorization": self._record}
