"""Random edits of token ids. More edits always contain the fewer, so that a bisection makes sense."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

KINDS = ("substitution", "insertion", "deletion")


class RandomEdits:
    """One text, with its positions in a random order and a random ordinary token for each."""

    def __init__(self, token_ids: Sequence[int], vocabulary: NDArray[np.int64], random: np.random.Generator):
        self._ids = np.asarray(token_ids, np.int64)
        self._positions = random.permutation(len(token_ids))
        self._tokens = random.choice(vocabulary, len(token_ids))

    def __len__(self) -> int:
        return len(self._ids)

    def apply(self, kind: str, count: int) -> list[int]:
        positions, tokens = self._positions[:count], self._tokens[:count]
        if kind == "substitution":
            edited = self._ids.copy()
            edited[positions] = tokens
        else:
            edited = (
                np.insert(self._ids, positions, tokens)
                if kind == "insertion"
                else np.delete(self._ids, positions)
            )
        return list(edited.tolist())
