"""Embedding similarity, which sees a retelling that shares few words with its source, and its threshold."""

import functools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inkshield.core import Cache, ConfigError, DataError, ModelError
from inkshield.core.fingerprints import digest, file_digest
from inkshield.core.hub import MINI_LM, SAFE_LOADING, Snapshot, snapshot

# Users keep a threshold with the fingerprint that this is part of. Change it when a score would change.
_VERSION = "c53b3d5061da34afd6a5645922ade8d0"
_LIBRARIES = ("sentence-transformers", "transformers", "tokenizers", "torch")


class Encoder:
    """A sentence-transformers model, from the hub or a folder. It is loaded only for an uncached score."""

    def __init__(self, name: str = MINI_LM, cache: Cache | None = None) -> None:
        self._cache = cache or Cache.temporary()
        self._snapshot = snapshot(name, cache=cache)
        self._embeddings: dict[str, NDArray[np.float32]] = {}  # a reference meets many outputs
        # In a folder, the pooling and any dense layers lie in subfolders.
        parts = [] if self._snapshot.commit else sorted(Path(self._snapshot.path).glob("[0-9]_*/*.*"))
        self.fingerprint = digest(
            self._snapshot.fingerprint,
            [file_digest(part) for part in parts],
            {library: version(library) for library in _LIBRARIES},
            _VERSION,
        )
        """Identifies all that shapes a score. A threshold holds only under the fingerprint it came from."""

    def similarity(self, references: Sequence[str], outputs: Sequence[str]) -> list[float]:
        """For each pair, the highest cosine between a window of the reference and a window of the output.

        An encoder silently cuts a long text, so each text is read in half-overlapping windows that fit.
        An empty output scores 0.
        """
        if len(references) != len(outputs):
            raise DataError(f"Got {len(references)} references for {len(outputs)} outputs. Give one each.")
        if not all(reference.strip() for reference in references):
            raise DataError("Similarity is undefined for an empty reference. Drop or replace it.")
        pairs = list(zip(references, outputs, strict=True))
        return self._cache.map(("similarity", self.fingerprint), pairs, self._score)

    def _score(self, pairs: list[tuple[str, str]]) -> list[float]:
        self._embed([text for pair in pairs if pair[1].strip() for text in pair])
        return [self._best_cosine(*pair) if pair[1].strip() else 0.0 for pair in pairs]

    def _best_cosine(self, reference: str, output: str) -> float:
        cosines = self._embeddings[reference] @ self._embeddings[output].T
        return float(cosines.max().clip(-1, 1))

    def _embed(self, texts: list[str]) -> None:
        windows = {text: list(self._windows(text)) for text in texts if text not in self._embeddings}
        if not windows:
            return
        vectors = embed(self._snapshot, [window for parts in windows.values() for window in parts])
        ends = np.cumsum([len(parts) for parts in windows.values()])
        self._embeddings.update(zip(windows, np.split(vectors, ends[:-1]), strict=True))

    def _windows(self, text: str) -> Iterator[str]:
        model = _sentence_model(self._snapshot)
        tokenizer = model.tokenizer
        room = model.max_seq_length - tokenizer.num_special_tokens_to_add()

        def tokens(part: str) -> Any:
            encoded = tokenizer(part, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            return encoded["offset_mapping"]

        spans = tokens(text)
        if len(spans) <= room:
            yield text
            return
        start = end = 0
        while end < len(spans):
            end = min(start + room, len(spans))
            # A window that begins inside a word can take more tokens than it did in the whole text.
            while len(tokens(window := text[spans[start][0] : spans[end - 1][1]])) > room:
                end -= 1
            yield window
            start = (start + end + 1) // 2


def embed(model: Snapshot, texts: Sequence[str], most_tokens: int | None = None) -> NDArray[np.float32]:
    """Sentence vectors of length 1, so that a dot product is a cosine."""
    distinct = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    reading = {"split_special_tokens": True} | ({"max_length": most_tokens} if most_tokens else {})
    vectors: NDArray[np.float32] = _sentence_model(model).encode(
        list(distinct),
        prompt="",  # a model's default prompt would push the end of a window out
        normalize_embeddings=True,
        show_progress_bar=False,
        processing_kwargs={"text": reading},
    )
    return vectors[[distinct[text] for text in texts]]


@functools.lru_cache(maxsize=2)  # the judge's, and another that a task may name
def _sentence_model(model: Snapshot) -> Any:
    from sentence_transformers import SentenceTransformer

    try:
        with model.loading():
            return SentenceTransformer(
                model.path,
                revision=model.commit,
                trust_remote_code=False,
                model_kwargs={"dtype": "float32", **SAFE_LOADING},
            )
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot load the encoder {model.path!r}: {error} "
            "Check that it is a sentence-transformers model with safetensors weights."
        ) from error


def calibrate(null_scores: Sequence[float], alpha: float) -> float:
    """The threshold that an innocent score exceeds, strictly, with probability at most `alpha`.

    It is the k-th smallest of the n null scores, with k = ceil((n + 1)(1 - alpha)). This assumes no
    distribution, only that innocent outputs are exchangeable with those scored: match their lengths.
    """
    if len(null_scores) < (least := least_null_scores(alpha)):
        raise DataError(
            f"A threshold at alpha {alpha} needs at least {least} null scores, "
            f"but there are {len(null_scores)}. Score more null pairs, or raise alpha."
        )
    if not all(map(math.isfinite, null_scores)):
        raise DataError("A null score is not a finite number. Leave out the pairs that were not scored.")
    level = Fraction(str(alpha))  # in floats, (n + 1)(1 - alpha) can land just above a whole number
    return float(sorted(null_scores)[math.ceil((len(null_scores) + 1) * (1 - level)) - 1])


def least_null_scores(alpha: float) -> int:
    """With fewer, even the highest null score is exceeded more often than `alpha`."""
    if not 0 < alpha < 1:
        raise ConfigError(f"alpha must lie between 0 and 1, not {alpha}.")
    return math.ceil(1 / Fraction(str(alpha))) - 1
