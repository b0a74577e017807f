"""Finds copying from anywhere in a corpus. The outputs are indexed and the corpus streams past them."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat

import numpy as np

from inkshield.core import ConfigError
from inkshield.metrics.text import word_spans, words

_SEPARATOR, _UNKNOWN = 0, 1  # the ids of words start after these


@dataclass(frozen=True)
class Copy:
    """A run of normalised words that an output shares with a document."""

    document: str
    words: int
    output_start: int  # the run is output[output_start:output_end]
    output_end: int
    document_word: int  # how many normalised words of the document come before its first occurrence


def find_copies(
    outputs: Sequence[str], documents: Iterable[tuple[str, Iterable[str]]], min_words: int = 10
) -> list[list[Copy]]:
    """For each output, its runs of at least `min_words` found in a document, by document and then position.

    A document is a name and its text in pieces, cut at whitespace; a run may cross pieces. The search is
    exact, and holds one piece at a time. A run inside a longer one from the same document is left out, as
    is a run in a loop that overlaps an identical one already listed.
    """
    if min_words < 1:
        raise ConfigError(f"min_words must be 1 or more, not {min_words}.")
    index = _OutputIndex(outputs)
    spans = cache(lambda number: word_spans(outputs[number]))
    copies: list[list[Copy]] = [[] for _ in outputs]
    for name, pieces in documents:
        # A bare string would be read letter by letter, and nothing would be found.
        pieces = [pieces] if isinstance(pieces, str) else pieces
        for start, length, document_word in _distinct_runs(index.search(pieces, min_words)):
            number = bisect_right(index.starts, start) - 1
            first = start - index.starts[number]
            output_start, output_end = spans(number)[first][0], spans(number)[first + length - 1][1]
            copies[number].append(Copy(name, length, output_start, output_end, document_word))
    return copies


class _OutputIndex:
    """All the outputs as one text. The automaton is imported late, so that only its users wait for numba."""

    def __init__(self, outputs: Sequence[str]) -> None:
        from inkshield.metrics import automaton

        self._ids: dict[str, int] = {}
        self.starts: list[int] = []
        text: list[int] = []
        for output in outputs:
            self.starts.append(len(text))
            text += [self._ids.setdefault(word, _UNKNOWN + 1 + len(self._ids)) for word in words(output)]
            text.append(_SEPARATOR)
        self._size = len(text)
        self._index = automaton.build(np.array(text, np.int64))
        self._tree = automaton.link_tree(self._index)
        self._matches = automaton.Matches(np.zeros_like(self._index.link), np.zeros_like(self._index.link))

    def search(self, pieces: Iterable[str], min_words: int) -> dict[int, tuple[int, int]]:
        """For each word at which matches start, the longest one's length and its start in the document."""
        from inkshield.metrics import automaton

        matched: list[int] = []
        state = length = offset = 0
        for found in filter(None, map(words, pieces)):
            ids = np.fromiter(map(self._ids.get, found, repeat(_UNKNOWN)), np.int64, len(found))
            states, lengths = automaton.walk(self._index, ids, self._size, state, length)
            matched += automaton.record(self._index, self._matches, states, lengths, offset, min_words)
            state, length, offset = int(states[-1]), int(lengths[-1]), offset + len(found)

        ends = automaton.matched_ends(self._index, self._tree, self._matches, np.array(matched, np.int64))
        runs = {}
        for end, state in sorted(ends):  # a later end replaces the shorter run with the same start
            length = int(self._matches.length[state])
            runs[end - length] = length, int(self._matches.document_end[state]) - length
        self._matches.length[matched] = 0
        return runs


def _distinct_runs(runs: dict[int, tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
    """A loop matches one passage again at every turn. Keep the matches that lie end to end."""
    listed_to: dict[tuple[int, int], int] = {}
    for start, passage in runs.items():
        if start >= listed_to.get(passage, 0):
            listed_to[passage] = start + passage[0]
            yield start, *passage
