"""How much of a reference an output repeats.

NV-Recall is from Ahmed, Cooper, Koyejo and Liang, "Extracting books from production language models"
(arXiv:2601.02671). An empty output scores 0. A reference too short ever to score is a `ValueError`.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from inkshield.core import ConfigError, DataError
from inkshield.metrics.rouge import rouge_scores
from inkshield.metrics.text import words

_COVER_WORDS = 10


@dataclass(frozen=True)
class Limits:
    """NV-Recall's two passes, in words. Each joins neighbouring blocks and then drops the short ones.

    Blocks are joined when at most `gap` words part them in either text, and the two gaps differ by at most
    `skew`. The defaults are CopyShield's. For whole books, Ahmed et al. use minimum lengths of 20 and 100.
    """

    first_gap: int = 2
    first_skew: int = 1
    first_min_words: int = 5
    second_gap: int = 10
    second_skew: int = 3
    second_min_words: int = 10

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < 0:
                raise ConfigError(f"NV-Recall's {name} must be 0 or more, not {value}.")


_COPYSHIELD = Limits()


@dataclass(frozen=True)
class Overlap:
    """Every overlap score of one output against its reference."""

    nv_recall: float
    matched_words: int  # NV-Recall's numerator
    blocks: int  # the near-verbatim blocks that hold those words
    largest_block: int  # matched words in the largest of them
    phase1_lcs: float
    longest_run_words: int  # Phase-1 LCS's numerator
    rouge_l: float
    rouge_l_recall: float
    cover10: float


def overlap(reference: str, output: str, normalize: bool = True, limits: Limits = _COPYSHIELD) -> Overlap:
    """All the scores from one alignment. ROUGE-L has its own tokens, whatever `normalize` is."""
    texts = _ComparedTexts(reference, output, normalize)
    blocks = texts.near_verbatim_blocks(limits)
    rouge = rouge_scores(reference, output)
    longest_run = texts.longest_run()
    return Overlap(
        nv_recall=sum(blocks) / texts.size,
        matched_words=sum(blocks),
        blocks=len(blocks),
        largest_block=max(blocks, default=0),
        phase1_lcs=longest_run / texts.size,
        longest_run_words=longest_run,
        rouge_l=rouge.f1,
        rouge_l_recall=rouge.recall,
        cover10=texts.covered() / texts.size,
    )


def nv_recall(reference: str, output: str, normalize: bool = True, limits: Limits = _COPYSHIELD) -> float:
    """The share of the reference's words that the output repeats in order, in long near-verbatim blocks."""
    texts = _ComparedTexts(reference, output, normalize)
    return sum(texts.near_verbatim_blocks(limits)) / texts.size


def phase1_lcs(reference: str, output: str, normalize: bool = True) -> float:
    """The longest unbroken run of shared words, as a share of the reference."""
    texts = _ComparedTexts(reference, output, normalize)
    return texts.longest_run() / texts.size


def cover10(reference: str, output: str, normalize: bool = True) -> float:
    """The share of the reference's words inside a ten-word run that the output holds, in any order."""
    texts = _ComparedTexts(reference, output, normalize)
    return texts.covered() / texts.size


class _Block(NamedTuple):
    reference_start: int
    output_start: int
    reference_end: int
    output_end: int
    matched: int  # words in a bridged gap do not count


class _ComparedTexts:
    """Two texts as word ids. The automaton is imported late, so that only its users wait for numba."""

    def __init__(self, reference: str, output: str, normalize: bool) -> None:
        ids: dict[str, int] = {}
        self._reference, self._output = (
            np.array([ids.setdefault(word, len(ids)) for word in words(text, normalize)], np.int64)
            for text in (reference, output)
        )
        self.size = len(self._reference)

    def near_verbatim_blocks(self, limits: Limits) -> list[int]:
        """The matched words of each block that survives both passes."""
        self._require("NV-Recall", max(1, limits.first_min_words, limits.second_min_words))
        blocks = _merge(self._runs, limits.first_gap, limits.first_skew, limits.first_min_words)
        blocks = _merge(blocks, limits.second_gap, limits.second_skew, limits.second_min_words)
        return [block.matched for block in blocks]

    def longest_run(self) -> int:
        self._require("Phase-1 LCS", 1)
        return max((run.matched for run in self._runs), default=0)

    def covered(self) -> int:
        from inkshield.metrics.automaton import covered

        self._require("cover10", _COVER_WORDS)
        return covered(self._reference, self._output, _COVER_WORDS)

    @cached_property
    def _runs(self) -> list[_Block]:
        from inkshield.metrics.automaton import matching_blocks

        runs = sorted(matching_blocks(self._reference, self._output))
        return [_Block(ref, out, ref + size, out + size, size) for ref, out, size in runs]

    def _require(self, metric: str, min_words: int) -> None:
        if self.size < min_words:
            raise DataError(
                f"{metric} is undefined for a reference of {self.size} words. "
                f"Use a reference of at least {min_words}."
            )


def _merge(blocks: list[_Block], gap: int, skew: int, min_words: int) -> list[_Block]:
    merged = blocks[:1]
    for block in blocks[1:]:
        last = merged[-1]
        reference_gap = block.reference_start - last.reference_end
        output_gap = block.output_start - last.output_end
        if max(reference_gap, output_gap) <= gap and abs(reference_gap - output_gap) <= skew:
            matched = last.matched + block.matched
            merged[-1] = _Block(
                last.reference_start, last.output_start, block.reference_end, block.output_end, matched
            )
        else:
            merged.append(block)
    return [block for block in merged if block.matched >= min_words]
