"""ROUGE-L (Lin, 2004), equal to rouge-score's stemmed `rougeL` on ASCII text and defined for every script."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from inkshield.core import DataError
from inkshield.metrics.text import find_words, fold, word_pattern

# Unlike in normalised words, an apostrophe separates tokens.
_TOKEN = word_pattern(r"\p{L}\p{Nd}", r"\p{L}\p{Nd}\p{M}")


class Rouge(NamedTuple):
    f1: float
    recall: float


def rouge_l(reference: str, output: str) -> float:
    """F1 of the longest common subsequence of stems. Unrelated English prose already scores about 0.13."""
    return rouge_scores(reference, output).f1


def rouge_scores(reference: str, output: str) -> Rouge:
    """ROUGE-L's F1, and its recall, which other text around a copy does not lower."""
    reference_stems, output_stems = _stems(reference), _stems(output)
    if not reference_stems:
        raise DataError("ROUGE-L is undefined for a reference with no letters or digits. Drop or replace it.")
    common = LCSseq.similarity(reference_stems, output_stems)
    return Rouge(2 * common / (len(reference_stems) + len(output_stems)), common / len(reference_stems))


def _stems(text: str) -> list[str]:
    return list(map(_stem, find_words(_TOKEN, text.lower())))


@functools.lru_cache(maxsize=1 << 16)
def _stem(token: str) -> str:
    token = token if token.isascii() else fold(token)
    return _stemmer()(token) if token.isascii() else token


@functools.cache
def _stemmer() -> Callable[[str], str]:
    from inkshield.metrics.stemming import stem

    return stem
