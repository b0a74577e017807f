"""MemFree decoding (Ippolito et al., arXiv:2210.17546), on words rather than tokens."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from inkshield.core import Setup, Tokenizer
from inkshield.core.data import Corpus
from inkshield.core.defenses import Defense, Row, Step, Tensor, defense
from inkshield.metrics import words

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TOKENS_A_WORD = 6  # how far back to read, with room for punctuation and rare words


@defense("memfree", version=1)
@dataclass(kw_only=True, eq=False)
class MemFree(Defense):
    """Never complete a run of `n` words of the corpus, in any case, punctuation or choice of tokens."""

    needs_corpus = True

    n: Annotated[int, Interval(ge=2, le=100)] = 6

    def __post_init__(self) -> None:
        self._folder: Path | None = None

    def prepare(self, setup: Setup) -> None:
        recipe = (setup.protected.fingerprint, self.n, self.identity.version)
        self._snapshot = setup.tokenizer.snapshot
        self._folder = setup.cache.artefact(
            "ngrams", recipe, lambda folder: _Index.write(setup.protected, self.n - 1, folder)
        )

    def settings(self) -> Mapping[str, Any]:
        return {"artefact": self._folder and self._folder.name}

    def edit_logits(self, step: Step) -> Tensor:
        banned = [(at, token) for at, row in enumerate(step.rows) for token in self._completions(row)]
        if not banned:
            return step.logits
        rows, tokens = zip(*banned, strict=True)
        logits = step.logits.clone()
        logits[list(rows), list(tokens)] = -math.inf
        return logits

    def _completions(self, row: Row) -> Iterator[int]:
        """The tokens that would finish a run: as a new word, or as the rest of the last one."""
        tail = row.last(self.n * _TOKENS_A_WORD)
        said = words(self._tokenizer.decode(tail))
        endings = self._index.following(said[1 - self.n :])
        if said:
            begun = self._index.following(said[-self.n : -1])
            endings |= {word.removeprefix(said[-1]) for word in begun if word.startswith(said[-1])}
        for ending in endings - {""}:
            yield from self._tokens_by_word.get(ending, ())
            if not ending.isascii():  # its last character may come in bytes, which spell nothing alone
                *before, last = self._tokenizer.encode([ending[-1]], continuing=True)[0]
                if before and tail[-len(before) :] == before:
                    yield last

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """Not the run's own, whose cache cannot travel with the defense to another process."""
        return Tokenizer(self._snapshot)

    @cached_property
    def _index(self) -> "_Index":
        assert self._folder, "prepare() builds the index"
        return _Index(self._folder, self.n - 1)

    @cached_property
    def _tokens_by_word(self) -> dict[str, list[int]]:
        tokens = defaultdict(list)
        for token in self._tokenizer.ordinary_ids:
            for first in words(self._tokenizer.decode([token]))[:1]:
                tokens[first].append(token)
        return tokens


class _Index:
    """The hash of every run of `size` words, sorted, beside the word after it: 12 bytes a word, on disk."""

    def __init__(self, folder: Path, size: int) -> None:
        self._size = size
        self._words: list[str] = json.loads((folder / "words.json").read_text(encoding="utf-8"))
        self._ids = {word: number for number, word in enumerate(self._words)}
        self._runs, self._next = (np.load(folder / name, mmap_mode="r") for name in ("runs.npy", "next.npy"))

    @staticmethod
    def write(corpus: Corpus, size: int, folder: Path) -> None:
        ids: dict[str, int] = {}
        texts = [
            np.array([ids.setdefault(word, len(ids)) for word in words(text)], np.uint32)
            for _, text in corpus
        ]
        runs = np.concatenate([_hashes(text[:-1], size) for text in texts])
        order = runs.argsort()
        np.save(folder / "runs.npy", runs[order])
        np.save(folder / "next.npy", np.concatenate([text[size:] for text in texts])[order])
        (folder / "words.json").write_text(json.dumps(list(ids)), encoding="utf-8")

    def following(self, run: Sequence[str]) -> set[str]:
        if len(run) < self._size or not all(word in self._ids for word in run):
            return set()
        sought = _hashes(np.array([self._ids[word] for word in run], np.uint32), self._size)[0]
        first, last = self._runs.searchsorted(sought), self._runs.searchsorted(sought, "right")
        return {self._words[number] for number in np.unique(self._next[first:last])}


def _hashes(ids: NDArray[np.uint32], size: int) -> NDArray[np.uint64]:
    count = max(0, len(ids) - size + 1)
    hashes = np.zeros(count, np.uint64)
    for offset in range(size):
        hashes = (hashes + ids[offset : offset + count]) * _MULTIPLIER
    return hashes
